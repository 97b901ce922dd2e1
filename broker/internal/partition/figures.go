package partition

import (
	"slices"
	"sync/atomic"

	"github.com/klamm/klamm/broker/internal/isr"
	"github.com/klamm/klamm/broker/status"
)

// Events counts what happens to all of a broker's partitions, for the metrics.
type Events struct {
	// ISRShrinks and ISRExpands count changes under this leader, whether it asked for them or the controller did.
	ISRShrinks, ISRExpands atomic.Int64
	FailedISRUpdates       atomic.Int64
	// Elections counts the times that a replica here took over as leader, other than as a new partition's first.
	Elections atomic.Int64
}

func (e *Events) countISRChange(before, after []int32) {
	lacksOneOf := func(isr, other []int32) bool {
		return slices.ContainsFunc(other, func(id int32) bool { return !slices.Contains(isr, id) })
	}
	if lacksOneOf(after, before) {
		e.ISRShrinks.Add(1)
	}
	if lacksOneOf(before, after) {
		e.ISRExpands.Add(1)
	}
}

// FollowerLags returns how far each follower is behind, and nil on a follower.
func (p *Partition) FollowerLags() []isr.Lag {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tracker == nil {
		return nil
	}
	return p.tracker.Lags(p.broker.Now(), p.log.EndOffset())
}

// BehindLeader returns how far this log ended below the leader's high watermark at the last fetch in this
// leader epoch. It reports false before the first.
func (p *Partition) BehindLeader() (offsets int64, known bool) {
	plusOne := p.behindLeader.Load()
	return plusOne - 1, plusOne > 0
}

// RecordTimes returns, as status.Times has them, the times of the first committed records at or after the offsets.
// It stops early once more returns false.
func (p *Partition) RecordTimes(offsets []int64, more func() bool) []int64 {
	times, r := []int64{}, p.role.Load()
	for _, offset := range offsets {
		end, behind := p.readableEnd(FetchParams{Replica: Consumer}, r)
		if !r.leading || behind || !more() {
			break
		}
		timestamp, found, err := p.log.FirstRecordTime(offset, end)
		switch {
		case err != nil, found && timestamp < 0:
			timestamp = status.Unknown
		case !found:
			timestamp = status.NothingToRead
		}
		times = append(times, timestamp)
	}
	if p.role.Load() != r {
		return []int64{}
	}
	return times
}
