package heal

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/leaderchange"
	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

const (
	// handOverAfter is how long a repair may keep a leader's consumers waiting. Most are over by then.
	handOverAfter = 250 * time.Millisecond
	// handOverRetry paces a leader that has found nobody to take over.
	handOverRetry = time.Second
)

// handOverAll passes the leadership of damaged replicas to in-sync ones that know of no damage of their own.
func (h *Healer) handOverAll(ctx context.Context) time.Duration {
	if len(h.Logs.Damaged()) == 0 {
		return idle
	}
	sched.Sleep(ctx, handOverAfter)
	reports := map[int32]*damage.Report{}
	var requests []leaderchange.Request
	for _, p := range h.damagedLeaders() {
		_, leaderEpoch := p.Leader()
		healthy := slices.DeleteFunc(slices.Clone(p.ISR()), func(broker int32) bool {
			if _, asked := reports[broker]; !asked && broker != h.Link.BrokerID {
				reports[broker] = h.reportOf(ctx, broker)
			}
			return reports[broker] == nil || hasDamage(*reports[broker], p.ID())
		})
		if len(healthy) > 0 {
			requests = append(requests, leaderchange.Request{Topic: p.ID().Topic, TopicID: p.Log().TopicID(), Partition: p.ID().Partition, LeaderEpoch: leaderEpoch, Successors: healthy})
		}
	}
	if results, err := h.leaderChanges.Send(ctx, requests); err == nil && slices.Contains(results, leaderchange.Granted) {
		h.logger.Warn().Msg("handed over the leadership of damaged replicas while they are repaired")
	}
	return handOverRetry
}

func (h *Healer) damagedLeaders() (leaders []*partition.Partition) {
	for _, d := range h.Logs.Damaged() {
		if p, err := h.Replicas.Get(d.TopicPartition); err == nil && p.Leading() {
			leaders = append(leaders, p)
		}
	}
	return slices.Compact(leaders)
}

// reportOf returns nil for a broker that does not answer, and an empty report for one that keeps none.
func (h *Healer) reportOf(ctx context.Context, broker int32) *damage.Report {
	client := h.dial(broker)
	if client == nil {
		return nil
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, handOverRetry)
	defer cancel()
	request := &kmsg.DescribeLogDirsRequest{Version: 4, Topics: []kmsg.DescribeLogDirsRequestTopic{}}
	tagged.DamageReport.Set(&request.UnknownTags)
	reply, err := client.Request(ctx, request)
	if err != nil {
		return nil
	}
	return cmp.Or(tagged.JSON[damage.Report](tagged.DamageReport, &reply.(*kmsg.DescribeLogDirsResponse).UnknownTags), &damage.Report{})
}

func hasDamage(report damage.Report, id log.TopicPartition) bool {
	return report.Omitted[damage.Damaged]+report.Omitted[damage.NoCopy] > 0 || slices.ContainsFunc(report.Incidents, func(i damage.Incident) bool {
		return i.Topic == id.Topic && i.Partition == id.Partition && (i.Kind == damage.Damaged || i.Kind == damage.NoCopy)
	})
}
