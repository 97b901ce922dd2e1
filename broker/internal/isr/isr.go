// Package isr decides, for one partition in one leader epoch, which replicas are in sync and how far
// the high watermark may advance. It is pure: time and liveness are passed in, and ISR changes are
// returned as proposals for the caller to send.
//
// The high watermark never passes a replica that the controller may believe to be in sync. A Tracker
// belongs to one partition and is used under its lock.
package isr

import (
	"slices"
	"time"
)

// Unknown is an offset or broker epoch that no fetch has reported yet.
const Unknown = -1

// never is before any instant, and far from overflowing a subtraction.
const never = time.Duration(-1 << 62)

// Member is a replica in a proposal, with the broker epoch of its last fetch. The controller rejects
// the proposal if that broker has restarted since (KIP-903).
type Member struct {
	ID          int32
	BrokerEpoch int64
}

// PendingISRChange is an AlterPartition that asks the controller to replace the ISR of the given epochs.
type PendingISRChange struct {
	LeaderEpoch    int32
	PartitionEpoch int32
	Members        []Member
}

// LeaderState is the partition state from the LeaderAndIsr that began the leader epoch.
type LeaderState struct {
	Leader         int32
	LeaderEpoch    int32
	PartitionEpoch int32
	Replicas, ISR  []int32
	// AddingReplicaCount counts the replicas being added by a reassignment.
	AddingReplicaCount int
	// EpochStartOffset is the leader's log end when the epoch began.
	EpochStartOffset int64
}

// Fetch is the position that a follower reported in one fetch.
type Fetch struct {
	Replica     int32
	BrokerEpoch int64
	// EndOffset and LogStartOffset bound the follower's log.
	EndOffset, LogStartOffset int64
}

type follower struct {
	Fetch
	// lastCaughtUp is the last time at which it had everything that the leader had.
	lastCaughtUp time.Duration
	// lastFetchTime and lastFetchLeaderLogEndOffset are the instant and the leader's log end at its last fetch.
	lastFetchTime               time.Duration
	lastFetchLeaderLogEndOffset int64
}

// Tracker is a leader's view of its followers. Instants are readings of a monotonic clock.
//
// The leader never changes the ISR itself. It proposes a change, and the controller writes it
// (KIP-497). While the proposal is pending the leader cannot know which ISR is in force, so the high
// watermark waits for the members of both, which Kafka calls the maximal ISR. At most one proposal is
// pending.
type Tracker struct {
	state     LeaderState
	maxLag    time.Duration
	followers []follower
	// proposal is the one change that the controller may or may not have applied.
	proposal *PendingISRChange
}

// New starts a leader epoch. Followers' offsets start out Unknown, since they may have truncated under
// a leader that this broker never heard of.
func New(now time.Duration, state LeaderState, maxLag time.Duration) *Tracker {
	t := &Tracker{state: state, maxLag: maxLag}
	for _, id := range state.Replicas {
		if id == state.Leader {
			continue
		}
		f := follower{Fetch: Fetch{id, Unknown, Unknown, Unknown}, lastCaughtUp: never, lastFetchTime: never}
		if slices.Contains(state.ISR, id) {
			f.lastCaughtUp = now
		}
		t.followers = append(t.followers, f)
	}
	return t
}

// ISR returns the last ISR known to be committed. The caller must not change it.
func (t *Tracker) ISR() []int32 { return t.state.ISR }

// Proposal returns the pending ISR change, or nil.
func (t *Tracker) Proposal() *PendingISRChange { return t.proposal }

// HasFollowers reports whether the partition has other replicas.
func (t *Tracker) HasFollowers() bool { return len(t.followers) > 0 }

// LogStartOffset returns where a follower's log starts, or Unknown.
func (t *Tracker) LogStartOffset(id int32) int64 {
	if f := t.follower(id); f != nil {
		return f.LogStartOffset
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

// OnAppend is called before the leader's log grows past lastFetchLeaderLogEndOffset. Followers at that offset were caught
// up until now, so on an idle partition they stay in sync without fetching.
func (t *Tracker) OnAppend(now time.Duration, leaderEnd int64) {
	for i := range t.followers {
		if t.followers[i].EndOffset == leaderEnd {
			t.followers[i].lastCaughtUp = now
		}
	}
}

// OnFetch records the fetch of a follower whose log is known to be a prefix of the leader's. It returns
// false if the broker is not a replica, or if the fetch has an outdated broker epoch.
func (t *Tracker) OnFetch(now time.Duration, fetch Fetch, leaderEnd int64) bool {
	f := t.follower(fetch.Replica)
	if f == nil || (fetch.BrokerEpoch != Unknown && fetch.BrokerEpoch < f.BrokerEpoch) {
		return false
	}
	switch {
	case fetch.EndOffset >= leaderEnd:
		f.lastCaughtUp = now
	case fetch.EndOffset >= f.lastFetchLeaderLogEndOffset:
		f.lastCaughtUp = max(f.lastCaughtUp, f.lastFetchTime)
	}
	f.Fetch, f.lastFetchTime, f.lastFetchLeaderLogEndOffset = fetch, now, leaderEnd
	return true
}

// EffectiveMinISR returns the effective min.insync.replicas of this partition.
func (t *Tracker) EffectiveMinISR(minISR Minimum) int {
	return minISR.For(len(t.state.Replicas), t.state.AddingReplicaCount)
}

// IsUnderMinISR reports whether the ISR is smaller than EffectiveMinISR.
func (t *Tracker) IsUnderMinISR(minISR Minimum) bool {
	return len(t.state.ISR) < t.EffectiveMinISR(minISR)
}

// HighWatermark returns the lowest log end in the maximal ISR. It returns Unknown, and so holds the
// high watermark still, while the ISR is under its minimum (as in KIP-966). It also waits for live
// followers that are caught up but not yet in the ISR, which could otherwise never reach it.
func (t *Tracker) HighWatermark(now time.Duration, leaderEnd int64, minISR Minimum, alive func(int32) bool) int64 {
	if t.IsUnderMinISR(minISR) {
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
			leaderStart = min(leaderStart, f.LogStartOffset)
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

// MaybeExpand proposes to add a live follower that has reached both the high watermark and the start of
// this leader epoch, and reports whether it did. The second condition matters because a new leader's
// high watermark may be behind what the previous leader committed (KAFKA-7128).
func (t *Tracker) MaybeExpand(id int32, highWatermark int64, alive func(int32) bool) bool {
	f := t.follower(id)
	if t.proposal != nil || f == nil || slices.Contains(t.state.ISR, id) ||
		f.EndOffset < max(highWatermark, t.state.EpochStartOffset) || !alive(id) {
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
	t.proposal = &PendingISRChange{LeaderEpoch: t.state.LeaderEpoch, PartitionEpoch: t.state.PartitionEpoch}
	for _, id := range ids {
		member := Member{id, Unknown}
		if f := t.follower(id); f != nil {
			member.BrokerEpoch = f.BrokerEpoch
		}
		t.proposal.Members = append(t.proposal.Members, member)
	}
}

// SetISR adopts an ISR that the controller has written in this leader epoch. It also drops the pending
// proposal, which cannot apply to a newer partition epoch.
func (t *Tracker) SetISR(isr []int32, partitionEpoch int32) {
	if partitionEpoch > t.state.PartitionEpoch {
		t.state.ISR, t.state.PartitionEpoch, t.proposal = isr, partitionEpoch, nil
	}
}

// CancelProposal drops the proposal once the controller has said that it did not apply it.
func (t *Tracker) CancelProposal() { t.proposal = nil }

// AddingReplicaCount counts the replicas being added by a reassignment.
func (t *Tracker) AddingReplicaCount() int { return t.state.AddingReplicaCount }
