package monitor

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/log"
)

// lookUpTimeout fits, after the two rounds of Groups, into Prometheus's default scrape timeout.
const lookUpTimeout = status.TimeLookUpBudget * 3 / 2

// TimeCache remembers the times at the groups' positions from one round to the next, so that a group that
// stands still, on old segments, is looked up once. It holds only those of the last round.
type TimeCache struct {
	mu    sync.Mutex
	times map[cachedPosition]int64
}

// cachedPosition names one record for good: a new topic or a new leader may have another at the same offset.
type cachedPosition struct {
	status.Position
	topicID     [16]byte
	leaderEpoch int32
}

func eachPosition(image *metadata.Image, groups []status.Group, visit func(cachedPosition)) {
	for _, g := range groups {
		for _, p := range g.Partitions {
			if state := image.Partition(p.Topic, p.Index); p.Lag > 0 && state != nil {
				visit(cachedPosition{p.Next(), image.Topic(p.Topic).ID, state.LeaderEpoch})
			}
		}
	}
}

// AddLagSeconds sets the lag in seconds of groups that came from Groups. What it cannot find stays unknown.
func (m *Monitor) AddLagSeconds(ctx context.Context, groups []status.Group, cache *TimeCache) {
	cache.mu.Lock()
	cached := cache.times
	cache.mu.Unlock()
	image, times := m.Metadata.Image(), status.Times{}
	eachPosition(image, groups, func(at cachedPosition) {
		if timestamp, found := cached[at]; found {
			times[at.Position] = timestamp
		}
	})

	byLeader := map[int32]status.TimeQuery{}
	for id, offsets := range status.WantedTimes(groups, times) {
		if state := image.Partition(id.Topic, id.Index); state != nil {
			if byLeader[state.Leader] == nil {
				byLeader[state.Leader] = status.TimeQuery{}
			}
			byLeader[state.Leader][id] = offsets
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	answers, _ := fromEach(ctx, slices.Collect(maps.Keys(byLeader)), func(ctx context.Context, leader int32) (status.Times, error) {
		return m.recordTimes(ctx, leader, byLeader[leader])
	})
	for _, found := range answers {
		maps.Copy(times, found)
	}

	kept, now := map[cachedPosition]int64{}, time.Now()
	eachPosition(image, groups, func(at cachedPosition) {
		if timestamp, found := times[at.Position]; found && timestamp != status.NothingToRead {
			kept[at] = timestamp
		}
	})
	for i := range groups {
		groups[i].SetLagSeconds(times, now)
	}
	cache.mu.Lock()
	defer cache.mu.Unlock()
	cache.times = kept
}

func (m *Monitor) recordTimes(ctx context.Context, leader int32, query status.TimeQuery) (status.Times, error) {
	times := status.Times{}
	if leader != m.BrokerID {
		response, err := send[*kmsg.ListOffsetsResponse](ctx, m, leader, query.Request())
		if err == nil {
			times.ReadResponse(query, response)
		}
		return times, err
	}
	done, began := make(chan struct{}), time.Now()
	go func() { // which a disk that hangs may hold for longer than the caller waits
		defer close(done)
		for id, offsets := range query {
			if p, err := m.Replicas.Get(log.TopicPartition{Topic: id.Topic, Partition: id.Index}); err == nil {
				times.Add(query, id, p.RecordTimes(offsets, func() bool { return time.Since(began) < status.TimeLookUpBudget }))
			}
		}
	}()
	select {
	case <-done:
		return times, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
