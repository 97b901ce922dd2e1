// Package partition owns one replica on this broker: its role, the rules for writing and reading its
// log, and its high watermark.
//
// Only the leader of an epoch appends in that epoch. A follower changes its log only in response to its
// current leader, and never truncates committed records just because the leader lacks them.
//
// A Partition starts no goroutine, reads no clock and makes no network call, so a simulator can drive
// it. Every method is safe for concurrent use.
package partition

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/isr"
	"github.com/klamm/klamm/broker/internal/reachedepoch"
	"github.com/klamm/klamm/log"
)

const (
	// NoLeader is the leader of an offline partition.
	NoLeader = -1
	// NoEpoch in a request skips the leader epoch check.
	NoEpoch = -1
)

// BrokerContext is what the partitions of a broker share. Its functions are called under a
// partition's lock, so they must neither block nor call back.
type BrokerContext struct {
	BrokerID int32
	// MaxLag is replica.lag.time.max.ms.
	MaxLag time.Duration
	// Now reads a monotonic clock.
	Now   func() time.Duration
	Alive func(broker int32) bool
	// OnProposal is called when the partition has a Proposal to send to the controller.
	OnProposal func(*Partition)
	// OnRefusedTruncation is called when the partition has a RefusedTruncation to resolve.
	OnRefusedTruncation func(*Partition)
	// OnFlushDue must have RunFlushes called on another goroutine. It is not called again until that has ended.
	OnFlushDue func(*Partition)
	// AfterFunc is time.AfterFunc.
	AfterFunc     func(time.Duration, func()) (stop func() bool)
	ReachedEpochs *reachedepoch.Store
	// CountTraffic enables the per-partition counters behind the metrics.
	CountTraffic bool
	Events       Events
}

// State is a partition's state in a LeaderAndIsr request.
type State struct {
	Leader         int32
	LeaderEpoch    int32
	PartitionEpoch int32
	Replicas, ISR  []int32
	// AddingReplicaCount counts the replicas being added by a reassignment.
	AddingReplicaCount int
}

// role is a snapshot of the replica's leadership. It is replaced, never changed, so a reader needs no
// lock and detects a change by comparing pointers.
type role struct {
	leader, leaderEpoch int32
	leading             bool
	// epochStartOffset is the log end at which this broker began to lead in leaderEpoch.
	epochStartOffset int64
	// leadingSince is the first epoch of this unbroken leadership. The log has not
	// been truncated since.
	leadingSince int32
	// hasOtherReplicas says that the partition has other replicas.
	hasOtherReplicas bool
	// suspended says that it was stopped because its disk stalled.
	suspended bool
	// closedErr is the error that every call returns once the replica is closed.
	closedErr error
}

// Partition is one replica, as leader or follower.
//
// A write is validated without a lock, appended under writeMu, and then wakes the waiting fetches. Each
// follower's next fetch reports its log end to the ISR tracker, which advances the high watermark. That
// in turn wakes the producers that wait with acks=all. Reads take no lock of the partition: they load
// the role before and after, and fail if it changed.
type Partition struct {
	broker *BrokerContext
	log    *log.Log
	role   atomic.Pointer[role]
	// traffic is nil unless the host counts it.
	traffic *traffic
	// produced and consumed are always counted, and never reset. See Carried.
	produced, consumed atomic.Int64
	// behindLeader is one more than BehindLeader, so that 0 is unknown.
	behindLeader atomic.Int64
	// unrepairable is set while the log has damage that no other replica can repair.
	unrepairable atomic.Bool
	refused      atomic.Pointer[RefusedTruncation]
	// flushErr is why the last flush failed, until the next is asked for.
	flushErr atomic.Pointer[error]
	// heldFrom is the first offset that waits for the next round of group commit, or 0. It changes under mu.
	heldFrom atomic.Int64

	// writeMu is held while the log's end or the role changes. It is taken before mu, which is never held across a disk call.
	writeMu            sync.Mutex
	verificationGuards []*verificationGuard
	// addedTo holds the open transactions of version 2 that the coordinator has added this partition to. That the log
	// has one open in the same epoch is not enough: it may be of version 1, decided, and waiting for its marker.
	addedTo map[int64]int16 // the epoch, by producer id

	mu       sync.Mutex
	tracker  *isr.Tracker // nil unless leading
	minISR   isr.Minimum
	watchers []Watcher
	// flushing is set from OnFlushDue until RunFlushes ends.
	flushing  bool
	gathering *gathering // nil until it is needed
	// reachedEpoch caches this log's entry in BrokerContext.ReachedEpochs.
	reachedEpoch int32
}

// New returns a replica that neither leads nor follows yet.
func New(broker *BrokerContext, l *log.Log, minISR isr.Minimum) *Partition {
	p := &Partition{broker: broker, log: l, minISR: minISR, reachedEpoch: broker.ReachedEpochs.Epoch(l)}
	if broker.CountTraffic {
		p.traffic = new(traffic)
	}
	p.role.Store(&role{leader: NoLeader, leaderEpoch: NoEpoch})
	return p
}

// ID returns the topic and partition.
func (p *Partition) ID() log.TopicPartition { return p.log.TopicPartition() }

// Log returns the log, for reading.
func (p *Partition) Log() *log.Log { return p.log }

// Leader returns the leader and its epoch as this replica knows them.
func (p *Partition) Leader() (leader, leaderEpoch int32) {
	r := p.role.Load()
	return r.leader, r.leaderEpoch
}

// Leading reports whether this replica is the leader.
func (p *Partition) Leading() bool { return p.role.Load().leading }

// Closed reports whether Close was called.
func (p *Partition) Closed() bool { return p.role.Load().closedErr != nil }

// BecomeLeaderOrFollower makes the replica leader or follower, as a LeaderAndIsr says. As in Kafka, a state that does
// not raise the leader epoch gets STALE_CONTROLLER_EPOCH. The exception is a stopped replica, which may
// resume following in the same epoch. A leader still adopts a newer ISR of the same leader epoch.
func (p *Partition) BecomeLeaderOrFollower(state State) error {
	if !p.log.LockUnlessStalled(&p.writeMu) {
		return log.ErrStalled
	}
	defer p.writeMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.role.Load()
	if old.closedErr != nil {
		return old.closedErr
	}
	if old.suspended && state.LeaderEpoch == old.leaderEpoch && state.Leader == p.broker.BrokerID {
		// The controller does not know that this replica was suspended. The error makes it start a new leader epoch.
		return kerr.KafkaStorageError
	}
	resumes := state.LeaderEpoch == old.leaderEpoch && old.leader == NoLeader && state.Leader != p.broker.BrokerID
	if state.LeaderEpoch <= old.leaderEpoch && !resumes {
		if old.leading && state.LeaderEpoch == old.leaderEpoch {
			// A new controller may know the outcome of a proposal whose answer was lost.
			p.commitISR(state.ISR, state.PartitionEpoch)
		}
		return kerr.StaleControllerEpoch
	}

	next := &role{leader: state.Leader, leaderEpoch: state.LeaderEpoch, hasOtherReplicas: len(state.Replicas) > 1}
	if p.tracker != nil && state.Leader == p.broker.BrokerID {
		p.broker.Events.countISRChange(p.tracker.ISR(), state.ISR)
	}
	p.behindLeader.Store(0)
	p.tracker, p.addedTo = nil, nil
	p.stopGathering()
	var err error
	if state.Leader == p.broker.BrokerID {
		err = p.makeLeader(state, old, next)
	}
	p.role.Store(next)
	p.maybeIncrementLeaderHW()
	p.notify(RoleChanged)
	return err
}

// makeLeader records the epoch's start offset before any write. Followers need it to find where their
// logs diverge (KIP-101).
func (p *Partition) makeLeader(state State, old, next *role) error {
	next.epochStartOffset = p.log.EndOffset()
	if err := p.log.AssignEpoch(state.LeaderEpoch, next.epochStartOffset); err != nil {
		// Keeping the old epoch lets the controller send this state again.
		next.leader, next.leaderEpoch = NoLeader, old.leaderEpoch
		return err
	}
	if next.hasOtherReplicas {
		p.recordReachedEpoch(state.LeaderEpoch, next.epochStartOffset)
	}
	next.leading, next.leadingSince = true, state.LeaderEpoch
	if old.leading {
		next.leadingSince = old.leadingSince
	} else if state.LeaderEpoch > 0 {
		p.broker.Events.Elections.Add(1)
	}
	p.tracker = isr.New(p.broker.Now(), isr.LeaderState{
		Leader: state.Leader, LeaderEpoch: state.LeaderEpoch, PartitionEpoch: state.PartitionEpoch,
		Replicas: state.Replicas, ISR: state.ISR, AddingReplicaCount: state.AddingReplicaCount, EpochStartOffset: next.epochStartOffset,
	}, p.broker.MaxLag)
	return nil
}

// Stop makes the replica neither lead nor follow until the next BecomeLeaderOrFollower.
func (p *Partition) Stop() { p.clearRole(nil, false) }

// Suspend is Stop for a replica whose disk has stalled.
func (p *Partition) Suspend() { p.clearRole(nil, true) }

// Close stops the replica for good. Later calls fail with cause.
func (p *Partition) Close(cause error) { p.clearRole(cause, false) }

// clearRole clears the role. It does not wait for a write that hangs on a stalled disk: that write will find
// the role changed, and is not acknowledged.
func (p *Partition) clearRole(cause error, suspended bool) {
	if p.log.LockUnlessStalled(&p.writeMu) {
		defer p.writeMu.Unlock()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.role.Load()
	p.tracker = nil
	p.stopGathering()
	p.role.Store(&role{leader: NoLeader, leaderEpoch: old.leaderEpoch, suspended: suspended, closedErr: cmp.Or(old.closedErr, cause)})
	p.notify(RoleChanged)
}

// SetMinISR applies a new min.insync.replicas.
func (p *Partition) SetMinISR(minISR isr.Minimum) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.minISR = minISR
	p.maybeIncrementLeaderHW()
}

// checkEpoch fences a request whose current leader epoch differs from the replica's (KIP-320).
func (r *role) checkEpoch(leaderEpoch int32, needLeader bool) error {
	switch {
	case r.closedErr != nil:
		return r.closedErr
	case leaderEpoch != NoEpoch && leaderEpoch < r.leaderEpoch:
		return kerr.FencedLeaderEpoch
	case leaderEpoch > r.leaderEpoch:
		return kerr.UnknownLeaderEpoch
	case needLeader && !r.leading:
		return kerr.NotLeaderForPartition
	}
	return nil
}

// Change says what happened to a partition.
type Change int8

// The changes that watchers are notified of.
const (
	// Appended: the leader's log end moved.
	Appended Change = iota
	// HighWatermarkAdvanced: the high watermark moved.
	HighWatermarkAdvanced
	// StartMoved: the log start of this replica or of a follower moved.
	StartMoved
	// ISRChanged: the controller confirmed an ISR in the same leader epoch.
	ISRChanged
	// RoleChanged: the leader or its epoch changed, or the replica was closed.
	RoleChanged
	// Flushed: a flush that flush.messages asked of the leader has succeeded.
	Flushed
	// FlushFailed: such a flush has failed.
	FlushFailed
)

// Watcher is notified of changes under the partition's lock. It may only set a flag and signal; the
// goroutine that it wakes reads the partition.
type Watcher interface {
	Notify(Change)
}

// Watch adds a watcher, which must be comparable.
func (p *Partition) Watch(w Watcher) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers = append(p.watchers, w)
}

// Unwatch removes a watcher.
func (p *Partition) Unwatch(w Watcher) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.watchers, w); i >= 0 {
		p.watchers = slices.Delete(p.watchers, i, i+1)
	}
}

func (p *Partition) notify(change Change) {
	for _, w := range p.watchers {
		w.Notify(change)
	}
}
