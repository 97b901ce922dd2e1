// Package isr decides, for one partition in one leader epoch, which replicas are
// in sync and how far the high watermark may go. It is pure: time and liveness
// are passed in, and proposals are values for the caller to send.
//
// The high watermark never passes a replica that the controller may believe to be
// in sync. A Tracker belongs to one partition and is used under its lock.
package isr

import (
	"slices"
	"time"
)

// Unknown stands for an offset or a broker epoch that no fetch has told us yet.
const Unknown = -1

// never is before any instant, and far from overflowing a subtraction.
const never = time.Duration(-1 << 62)

// Member is a replica in a proposal, with the broker epoch under which it last
// fetched. The controller refuses a member that has restarted since.
type Member struct {
	ID          int32
	BrokerEpoch int64
}

// Proposal asks the controller to replace the ISR of the given epochs.
type Proposal struct {
	LeaderEpoch    int32
	PartitionEpoch int32
	Members        []Member
}

// LeaderState is what the controller said when it began a leader epoch.
type LeaderState struct {
	Leader         int32
	LeaderEpoch    int32
	PartitionEpoch int32
	Replicas, ISR  []int32
	// Adding counts the replicas that a reassignment is filling.
	Adding int
	// StartOffset is the leader's log end when the epoch began.
	StartOffset int64
}

// Fetch is what one fetch of a follower tells.
type Fetch struct {
	Replica     int32
	BrokerEpoch int64
	// EndOffset and StartOffset bound the follower's log.
	EndOffset, StartOffset int64
}

type follower struct {
	Fetch
	// lastCaughtUp is the last instant at which it held all that the leader held.
	lastCaughtUp time.Duration
	// fetchedAt and leaderEnd are the instant and the leader's log end at its last fetch.
	fetchedAt time.Duration
	leaderEnd int64
}

// Tracker is a leader's view of its followers. Instants are readings of a monotonic clock.
type Tracker struct {
	state     LeaderState
	maxLag    time.Duration
	followers []follower
	// proposal is the one change that the controller may or may not have applied.
	proposal *Proposal
}

// New starts a leader epoch. What followers held in earlier epochs counts for
// nothing, since they may have truncated for a leader that we never heard of.
func New(now time.Duration, state LeaderState, maxLag time.Duration) *Tracker {
	t := &Tracker{state: state, maxLag: maxLag}
	for _, id := range state.Replicas {
		if id == state.Leader {
			continue
		}
		f := follower{Fetch: Fetch{id, Unknown, Unknown, Unknown}, lastCaughtUp: never, fetchedAt: never}
		if slices.Contains(state.ISR, id) {
			f.lastCaughtUp = now
		}
		t.followers = append(t.followers, f)
	}
	return t
}

// ISR returns the last ISR known to be committed. The caller must not change it.
func (t *Tracker) ISR() []int32 { return t.state.ISR }

// PartitionEpoch returns the partition epoch of that ISR.
func (t *Tracker) PartitionEpoch() int32 { return t.state.PartitionEpoch }

// Proposal returns the change that awaits the controller's answer, or nil.
func (t *Tracker) Proposal() *Proposal { return t.proposal }

// HasFollowers reports whether the partition has other replicas.
func (t *Tracker) HasFollowers() bool { return len(t.followers) > 0 }

// StartOffset returns where a follower's log starts, or Unknown.
func (t *Tracker) StartOffset(id int32) int64 {
	if f := t.follower(id); f != nil {
		return f.StartOffset
	}
	return Unknown
}

func (t *Tracker) follower(id int32) *follower {
	for i := range t.followers {
		if t.followers[i].Replica == id {
			return &t.followers[i]
		}
	}
	return nil
}

// OnAppend notes that the leader's log is about to grow past leaderEnd. A
// follower that stood there lags from now, so an idle partition needs no fetches.
func (t *Tracker) OnAppend(now time.Duration, leaderEnd int64) {
	for i := range t.followers {
		if t.followers[i].EndOffset == leaderEnd {
			t.followers[i].lastCaughtUp = now
		}
	}
}

// OnFetch records a fetch from a log known to be a prefix of the leader's. It
// reports false for a stranger, and for a late fetch of a restarted broker.
func (t *Tracker) OnFetch(now time.Duration, fetch Fetch, leaderEnd int64) bool {
	f := t.follower(fetch.Replica)
	if f == nil || (fetch.BrokerEpoch != Unknown && fetch.BrokerEpoch < f.BrokerEpoch) {
		return false
	}
	switch {
	case fetch.EndOffset >= leaderEnd:
		f.lastCaughtUp = now
	case fetch.EndOffset >= f.leaderEnd:
		f.lastCaughtUp = max(f.lastCaughtUp, f.fetchedAt)
	}
	f.Fetch, f.fetchedAt, f.leaderEnd = fetch, now, leaderEnd
	return true
}

// Minimum returns what min.insync.replicas comes to for this partition.
func (t *Tracker) Minimum(minISR Minimum) int {
	return minISR.For(len(t.state.Replicas), t.state.Adding)
}

// UnderMinimum reports whether the ISR is smaller than that.
func (t *Tracker) UnderMinimum(minISR Minimum) bool { return len(t.state.ISR) < t.Minimum(minISR) }

// HighWatermark returns the offset below which everything is committed, or Unknown
// if it must stay. It also waits for live followers that are about to join, or they
// could chase it for ever.
func (t *Tracker) HighWatermark(now time.Duration, leaderEnd int64, minISR Minimum, alive func(int32) bool) int64 {
	if t.UnderMinimum(minISR) {
		return Unknown
	}
	highWatermark := leaderEnd
	for i := range t.followers {
		f := &t.followers[i]
		if f.EndOffset < highWatermark && (t.inMaximalISR(f.Replica) || (t.isCaughtUp(f, now, leaderEnd) && alive(f.Replica))) {
			highWatermark = f.EndOffset
		}
	}
	return highWatermark
}

// LowWatermark returns the lowest log start among the leader and its live followers.
func (t *Tracker) LowWatermark(leaderStart int64, alive func(int32) bool) int64 {
	for _, f := range t.followers {
		if alive(f.Replica) {
			leaderStart = min(leaderStart, f.StartOffset)
		}
	}
	return leaderStart
}

func (t *Tracker) inMaximalISR(id int32) bool {
	return slices.Contains(t.state.ISR, id) ||
		t.proposal != nil && slices.ContainsFunc(t.proposal.Members, func(m Member) bool { return m.ID == id })
}

func (t *Tracker) isCaughtUp(f *follower, now time.Duration, leaderEnd int64) bool {
	return f.EndOffset == leaderEnd || now-f.lastCaughtUp <= t.maxLag
}

// MaybeExpand proposes to add a follower that holds everything committed, in this epoch
// or an earlier one, and reports whether it did.
func (t *Tracker) MaybeExpand(id int32, highWatermark int64, alive func(int32) bool) bool {
	f := t.follower(id)
	if t.proposal != nil || f == nil || slices.Contains(t.state.ISR, id) ||
		f.EndOffset < max(highWatermark, t.state.StartOffset) || !alive(id) {
		return false
	}
	t.propose(append(slices.Clone(t.state.ISR), id))
	return true
}

// MaybeShrink proposes to drop the followers that have lagged too long, and reports whether it did.
func (t *Tracker) MaybeShrink(now time.Duration, leaderEnd int64) bool {
	lagging := func(id int32) bool {
		f := t.follower(id)
		return f != nil && !t.isCaughtUp(f, now, leaderEnd)
	}
	if t.proposal != nil || !slices.ContainsFunc(t.state.ISR, lagging) {
		return false
	}
	t.propose(slices.DeleteFunc(slices.Clone(t.state.ISR), lagging))
	return true
}

func (t *Tracker) propose(ids []int32) {
	t.proposal = &Proposal{LeaderEpoch: t.state.LeaderEpoch, PartitionEpoch: t.state.PartitionEpoch}
	for _, id := range ids {
		member := Member{id, Unknown}
		if f := t.follower(id); f != nil {
			member.BrokerEpoch = f.BrokerEpoch
		}
		t.proposal.Members = append(t.proposal.Members, member)
	}
}

// Commit adopts an ISR that the controller has written in this leader epoch. It
// settles the proposal, which can no longer apply to a newer partition epoch.
func (t *Tracker) Commit(isr []int32, partitionEpoch int32) {
	if partitionEpoch > t.state.PartitionEpoch {
		t.state.ISR, t.state.PartitionEpoch, t.proposal = isr, partitionEpoch, nil
	}
}

// Withdraw drops the proposal once the controller has said that it did not apply it.
func (t *Tracker) Withdraw() { t.proposal = nil }
