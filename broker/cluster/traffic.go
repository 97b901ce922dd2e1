package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/coordinator/tagged"
)

// Traffic is the bytes a second that clients write to a partition and read from it.
type Traffic struct{ In, Out int64 }

// reading is one broker's counters at one time.
type reading struct {
	at      time.Time
	carried map[status.ID]status.Carried
	// counted is false for a broker that has no counters.
	counted bool
}

// MeasureTraffic reads the live brokers' counters twice, that far apart. A Java broker has none, so there
// the growth of the logs that it leads stands for the writes, and the reads stay unknown.
func MeasureTraffic(ctx context.Context, client *kgo.Client, snapshot Snapshot, period time.Duration) (map[status.ID]Traffic, error) {
	first, err := readCounters(ctx, client, snapshot)
	if err != nil {
		return nil, err
	}
	if !sched.Sleep(ctx, period) {
		return nil, ctx.Err()
	}
	second, err := readCounters(ctx, client, snapshot)
	all := map[status.ID]Traffic{}
	for broker, now := range second {
		seconds := now.at.Sub(first[broker].at).Seconds()
		for id, c := range now.carried {
			earlier, existed := first[broker].carried[id]
			if existed || now.counted { // a counter that is zero is left out
				// A counter falls when its broker restarts, and a size through retention.
				in, out := max(0, c.Produced-earlier.Produced), max(0, c.Consumed-earlier.Consumed)
				all[id] = Traffic{all[id].In + int64(float64(in)/seconds), all[id].Out + int64(float64(out)/seconds)}
			}
		}
	}
	return all, err
}

func readCounters(ctx context.Context, client *kgo.Client, snapshot Snapshot) (map[int32]reading, error) {
	readings, failures := AskEach(client, snapshot.BrokerIDs(), func(self int32, broker kmsg.Requestor) (reading, error) {
		request := kmsg.NewPtrDescribeLogDirsRequest()
		tagged.Carried.Set(&request.UnknownTags)
		response, err := request.RequestWith(ctx, broker)
		if err != nil {
			return reading{}, err
		}
		counters := tagged.JSON[[]status.Carried](tagged.Carried, &response.UnknownTags)
		r := reading{time.Now(), map[status.ID]status.Carried{}, counters != nil}
		if counters == nil {
			counters = new(sizesLedBy(self, snapshot, response))
		}
		for _, c := range *counters {
			r.carried[c.ID] = c
		}
		return r, kerr.ErrorForCode(response.ErrorCode)
	})
	for _, id := range snapshot.BrokerIDs() {
		if failures[id] != nil {
			return nil, fmt.Errorf("broker %d does not tell its traffic: %w", id, failures[id])
		}
	}
	return readings, nil
}

func sizesLedBy(leader int32, snapshot Snapshot, response *kmsg.DescribeLogDirsResponse) (sizes []status.Carried) {
	for _, dir := range response.Dirs {
		for _, t := range dir.Topics {
			for _, replica := range t.Partitions {
				if p, exists := snapshot.Partition(status.ID{Topic: t.Topic, Index: replica.Partition}); exists && p.Leader == leader && !replica.IsFuture {
					sizes = append(sizes, status.Carried{ID: p.ID, Produced: replica.Size})
				}
			}
		}
	}
	return sizes
}
