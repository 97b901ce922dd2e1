package partition

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/log"
)

// AppendRequest is a batch for the leader to append.
type AppendRequest struct {
	// Records is one batch. Its offset and leader epoch are overwritten in place.
	Records []byte
	Origin  log.Origin
	// Version is that of the Produce request, -1 for a coordinator.
	Version int16
	// LeaderSinceEpoch is the epoch in which a coordinator was elected, or NoEpoch. The
	// write is refused if this broker has not led without a break since.
	LeaderSinceEpoch int32
	// AllAcks refuses the write while the ISR is under its minimum.
	AllAcks bool
	// Verify is called, if set, to check that a transactional batch belongs to an open transaction.
	Verify Verifier
	// VerifyAlways calls Verify for every batch, and not just for a transaction's first.
	VerifyAlways bool
	// TransactionV2 says that a transactional batch or a marker follows KIP-890 part 2.
	TransactionV2 bool
}

// AppendResult is a write that reached the leader's log.
type AppendResult struct {
	log.AppendInfo
	LeaderEpoch int32
}

// Append validates a write outside the lock and appends it.
func (p *Partition) Append(w AppendRequest) (AppendResult, error) {
	written, err := p.append(w)
	if err == nil {
		p.produced.Add(int64(len(w.Records)))
	}
	if p.traffic != nil {
		p.traffic.appended(len(w.Records), written, err)
	}
	return written, err
}

func (p *Partition) append(w AppendRequest) (AppendResult, error) {
	if err := p.role.Load().checkLeaderSince(w.LeaderSinceEpoch); err != nil {
		return AppendResult{}, err
	}
	validated, err := p.log.Validate(w.Records, w.Origin, w.Version)
	if err != nil {
		return AppendResult{}, err
	}
	if _, _, transactional := validated.Producer(); transactional {
		validated.TransactionV2 = w.TransactionV2
		if w.Verify != nil {
			return p.appendVerified(w, validated)
		}
	}
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	return p.appendLocked(w, validated)
}

// appendLocked appends to the log and wakes the followers' fetches. The caller holds writeMu.
func (p *Partition) appendLocked(w AppendRequest, validated log.Validated) (AppendResult, error) {
	r, err := p.beginWrite(w, validated)
	if err != nil {
		return AppendResult{}, err
	}
	info, err := p.log.AppendAsLeader(validated, r.leaderEpoch)
	if err != nil {
		return AppendResult{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.role.Load() != r {
		return AppendResult{}, kerr.NotLeaderForPartition
	}
	p.gatherAppend(info, w.AllAcks)
	p.maybeIncrementLeaderHW()
	return AppendResult{info, r.leaderEpoch}, nil
}

// beginWrite makes the checks that need the locks: leadership, min.insync.replicas and intact producer state.
// It then tells the ISR tracker of the append and, for a coordinator's write, forgets what was verified of that producer.
func (p *Partition) beginWrite(w AppendRequest, validated log.Validated) (*role, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.role.Load()
	if err := r.checkLeaderSince(w.LeaderSinceEpoch); err != nil {
		return nil, err
	}
	if w.AllAcks && p.tracker.IsUnderMinISR(p.minISR) {
		return nil, errcode.New(kerr.NotEnoughReplicas, "the in-sync replicas of %s are %v, fewer than min.insync.replicas=%d",
			p.ID(), p.tracker.ISR(), p.tracker.EffectiveMinISR(p.minISR))
	}
	if r.hasOtherReplicas && p.log.ProducersIncomplete() && !p.unrepairable.Load() {
		// Part of the producer state is unreadable, so a duplicate could go undetected.
		return nil, errcode.New(kerr.KafkaStorageError, "%s takes no writes until it is repaired", p.ID())
	}
	if p.tracker.HasFollowers() {
		p.tracker.OnAppend(p.broker.Now(), p.log.EndOffset())
	}
	if producerID, _, _ := validated.Producer(); w.Origin == log.FromCoordinator {
		p.forgetVerifications(producerID, w.TransactionV2)
	}
	return r, nil
}

func (r *role) checkLeaderSince(leaderEpoch int32) error {
	if err := r.checkEpoch(NoEpoch, true); err != nil {
		return err
	}
	if leaderEpoch != NoEpoch && leaderEpoch < r.leadingSince {
		return kerr.NotLeaderForPartition
	}
	return nil
}

// Replicated reports whether the high watermark has passed a write made in leaderEpoch. It returns an
// error if this broker has lost leadership since or failed to flush the write, when the outcome is unknown.
func (p *Partition) Replicated(leaderEpoch int32, lastOffset int64) (bool, error) {
	return p.hasPassed(p.log.HighWatermark(), leaderEpoch, lastOffset)
}

// hasPassed reads the role after the caller has read mark: one that was reached as a follower may cover other records.
func (p *Partition) hasPassed(mark int64, leaderEpoch int32, lastOffset int64) (bool, error) {
	if err := p.role.Load().checkLeaderSince(leaderEpoch); err != nil {
		return false, err
	}
	if err := p.flushErr.Load(); err != nil && mark <= lastOffset && p.log.AcknowledgeableEnd() <= lastOffset {
		return false, *err
	}
	return mark > lastOffset, nil
}

// AwaitReplicated waits for Replicated until timeout fires or ctx ends.
func (p *Partition) AwaitReplicated(ctx context.Context, timeout <-chan time.Time, leaderEpoch int32, lastOffset int64) error {
	return p.await(ctx, timeout, HighWatermarkAdvanced, func() (bool, error) { return p.Replicated(leaderEpoch, lastOffset) })
}

// DeleteRecords advances the leader's log start to offset, or to the high watermark for -1, and returns
// that offset (KIP-107).
func (p *Partition) DeleteRecords(offset int64) (int64, error) {
	if err := p.role.Load().checkEpoch(NoEpoch, true); err != nil {
		return 0, err
	}
	if offset == -1 {
		offset = p.log.HighWatermark()
	}
	if offset < 0 || offset > p.log.HighWatermark() {
		return 0, kerr.OffsetOutOfRange
	}
	// This syncs, so it runs without the lock. Dropping committed records is safe in any role.
	if err := p.log.DeleteRecordsBefore(offset); err != nil {
		return 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notify(StartMoved)
	return offset, nil
}

// AwaitDeleted waits until every live replica starts at offset or later, and
// returns the lowest start among them.
func (p *Partition) AwaitDeleted(ctx context.Context, offset int64) (lowWatermark int64, err error) {
	err = p.await(ctx, nil, StartMoved, func() (bool, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if err := p.role.Load().checkEpoch(NoEpoch, true); err != nil {
			return false, err
		}
		lowWatermark = p.tracker.LowWatermark(p.log.StartOffset(), p.broker.Alive)
		return lowWatermark >= offset, nil
	})
	return lowWatermark, err
}

// waiter wakes one goroutine on one kind of change, and on those that make a wait fail.
type waiter struct {
	on   Change
	wake chan struct{}
}

func (s *waiter) Notify(change Change) {
	if change == s.on || change == RoleChanged || change == FlushFailed {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

func (p *Partition) await(ctx context.Context, timeout <-chan time.Time, on Change, done func() (bool, error)) error {
	if ok, err := done(); ok || err != nil {
		return err
	}
	s := &waiter{on, make(chan struct{}, 1)}
	p.Watch(s)
	defer p.Unwatch(s)
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-s.wake:
		case <-timeout:
			return kerr.RequestTimedOut
		case <-ctx.Done():
			return kerr.RequestTimedOut
		}
	}
}
