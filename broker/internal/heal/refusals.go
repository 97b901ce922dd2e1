package heal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/incident"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/appeal"
	"github.com/klamm/klamm/coordinator/pause"
	"github.com/klamm/klamm/log"
)

// settleRefusals asks the controller to depose the leaders that followers have refused.
// It need not retry: while a refusal stands, each fetch rings the alarm again.
func (h *Healer) settleRefusals(ctx context.Context) time.Duration {
	var appeals []appeal.Appeal
	var appellants, yielding []*partition.Partition
	refusals := map[*partition.Partition]*partition.Refusal{}
	for _, p := range h.Replicas.All() {
		if refusal := p.Refusal(); refusal == nil {
			continue
		} else if refusals[p] = refusal; refusal.TooLate {
			yielding = append(yielding, p)
		} else {
			appeals, appellants = append(appeals, AppealOf(p, refusal)), append(appellants, p)
		}
	}
	rulings, _ := h.appeals.Send(ctx, appeals)
	for i, ruling := range rulings {
		switch p := appellants[i]; ruling {
		case appeal.Granted:
			h.logger.Warn().Stringer("partition", p.ID()).Int64("from", refusals[p].From).Msg("kept committed records that the leader lacked; it has stepped down")
		case appeal.Denied:
			yielding = append(yielding, p)
		case appeal.Outdated:
		}
	}
	for _, p := range yielding {
		if err := Yield(h.Logs, h.Incidents, p, refusals[p]); err != nil && ctx.Err() == nil {
			h.logger.Error().Err(err).Stringer("partition", p.ID()).Msg("cannot set aside the records that the leader lacks, so this replica does not follow it")
			pause.For(ctx, lastProbe)
		}
	}
	return idle
}

// AppealOf words a refusal for the controller.
func AppealOf(p *partition.Partition, refusal *partition.Refusal) appeal.Appeal {
	return appeal.Appeal{TopicID: p.Log().TopicID(), Partition: p.ID().Partition, LeaderEpoch: refusal.Asked.LeaderEpoch, RecordEpoch: refusal.RecordEpoch}
}

// Yield copies aside the records that a follower has refused to drop, and lets it follow.
func Yield(logs *log.Manager, incidents *incident.Store, p *partition.Partition, refusal *partition.Refusal) error {
	if now := p.Refusal(); now == nil || now.Asked != refusal.Asked {
		return nil
	}
	leader, _ := p.Leader()
	folder, err := logs.CopyTail(p.ID(), refusal.From)
	if err != nil {
		return err
	}
	incidents.SetAside(p.Log(), refusal.From, folder, fmt.Sprintf("broker %d leads without them", leader))
	if err := p.Yield(refusal); !errors.Is(err, kerr.FencedLeaderEpoch) {
		return err
	}
	return nil
}
