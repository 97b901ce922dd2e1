// Package repair makes a sound copy of a damaged segment, from its intact batches and
// those of other replicas. It works by offset, since compacted replicas differ in their bytes.
//
// It invents no record, and passes over none unless it is told to accept the loss.
// A Job is for one goroutine. It reads the old segment without the log's locks.
package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sort"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/compact"
	"github.com/klamm/klamm/log/internal/segment"
)

// readBytes is how much of the old segment is read at a time.
const readBytes = 1 << 20

// Peer reads another replica from the batch that holds an offset. It fails with
// batch.ErrCorrupt if that replica is damaged there, and otherwise if it cannot be asked.
type Peer func(ctx context.Context, offset int64) (Answer, error)

// Answer is empty if the offset lies outside the peer's log.
type Answer struct {
	Batches                    []byte
	StartOffset, HighWatermark int64
}

// Extent is the offsets [From, To).
type Extent struct{ From, To int64 }

// NoCopy is the error of a Job that has found no source for some offsets.
type NoCopy struct {
	Extent
	// Unasked is why a peer could not be asked, or nil if each has answered.
	Unasked error
}

func (e *NoCopy) Error() string {
	if e.Unasked != nil {
		return fmt.Sprintf("offsets %d to %d wait for a replica that does not answer: %v", e.From, e.To-1, e.Unasked)
	}
	return fmt.Sprintf("no replica has offsets %d to %d", e.From, e.To-1)
}

// Job is the repair of one sealed segment.
type Job struct {
	Old, New *segment.Segment
	// Limit is the next segment's base. Nothing below Start needs repair.
	Start, Limit, HighWatermark int64
	// Compacted allows gaps between batches.
	Compacted bool
	EpochAt   func(offset int64) int32
	Peers     []Peer
	// AcceptLoss puts an empty batch in the place of what nobody has.
	AcceptLoss bool

	// Fetched spans the offsets that peers answered for, with FetchedBytes. Below SparseTo, a peer had compacted some.
	Fetched      Extent
	FetchedBytes int64
	SparseTo     int64
	Lost         []Extent

	// next is the first offset to be found, and written the one after the last batch in New.
	next, written int64
	epoch         int32
	// answered says that some peer could be asked at the last attempt.
	answered bool
}

// Run fills New.
func (j *Job) Run(ctx context.Context) error {
	j.Old.Distrust()
	j.Old.Distrust() // the second call covers what was written recently
	faults := j.Old.Faults()
	peersFirst := faults&(segment.Altered|segment.Outdated) != 0
	j.next, j.written, j.epoch = j.Old.Base, j.Old.Base, -1
	if j.Compacted && (peersFirst || faults&(segment.BadBatch|segment.Shortened) != 0) {
		// A mix of two replicas could hold a record from one, and lack the tombstone or marker that the other has dropped.
		peersFirst, j.next = true, max(j.next, min(j.Start, j.Limit))
	}
	mustAsk := faults&segment.Outdated != 0 && len(j.Peers) > 0 && !j.AcceptLoss
	for j.next < j.Limit {
		if err := ctx.Err(); err != nil {
			return err
		}
		steps := []func(context.Context) error{j.copyOwn, j.copyFromPeer}
		if peersFirst {
			steps[0], steps[1] = steps[1], steps[0]
		}
		var missing *NoCopy
		before := j.next
		for _, step := range steps {
			if err := step(ctx); err != nil && !errors.As(err, &missing) {
				return err
			}
			if j.next > before {
				break
			}
			if mustAsk && !j.answered {
				return missing
			}
		}
		if j.next == before {
			if err := j.passOver(ctx, missing); err != nil {
				return err
			}
		}
	}
	return nil
}

// copyOwn makes no progress at damage.
func (j *Job) copyOwn(context.Context) error {
	run, _, err := j.Old.Read(segment.Request{Offset: j.next, Limit: j.Limit, MaxBytes: readBytes, AtLeastOne: true})
	if segment.IsDamage(err) {
		j.next = max(j.next, min(j.Start, j.Limit))
		return nil
	} else if err != nil {
		return err
	}
	defer run.Release()
	if run.Length == 0 {
		j.next = j.Limit
		return nil
	}
	batches := make([]byte, run.Length)
	if err := run.ReadInto(batches); err != nil {
		return err
	}
	_, err = j.take(batches, func(*batch.Header) bool { return true })
	return err
}

// copyFromPeer keeps to the peer that last answered, so that a compacted log takes on one replica's state.
func (j *Job) copyFromPeer(ctx context.Context) error {
	missing, earliest := &NoCopy{Extent: Extent{j.next, j.Limit}}, j.Limit
	j.answered = false
	for i, peer := range j.Peers {
		answer, err := peer(ctx, j.next)
		earliest = min(earliest, answer.StartOffset)
		if err != nil && !errors.Is(err, batch.ErrCorrupt) {
			missing.Unasked = err
			continue
		}
		j.answered = true
		if err != nil {
			continue
		}
		from := j.next
		taken, err := j.take(answer.Batches, func(h *batch.Header) bool { return j.fits(h, answer) })
		if err != nil || j.next > from {
			if j.Fetched == (Extent{}) {
				j.Fetched.From = from
			}
			j.Fetched.To, j.FetchedBytes = j.next, j.FetchedBytes+int64(taken)
			j.Peers[0], j.Peers[i] = peer, j.Peers[0]
			return err
		}
	}
	if len(j.Peers) > 0 && earliest > j.next { // every other replica has deleted them
		j.Start = max(j.Start, earliest)
		if j.Compacted {
			j.next = earliest
			return nil
		}
		return j.copyOwn(ctx)
	}
	return missing
}

// fits refuses a batch from an end of the peer's log that diverges from ours, or from behind a gap that nothing explains.
func (j *Job) fits(h *batch.Header, answer Answer) bool {
	gap := h.Magic == 2 && h.BaseOffset > j.next
	committed := h.LastOffset < min(j.HighWatermark, answer.HighWatermark)
	if gap && !j.Compacted || h.BaseOffset < j.Limit && !committed && h.LeaderEpoch != j.EpochAt(h.LastOffset) {
		return false
	}
	if gap || h.Sparse() && h.BaseOffset < j.Limit {
		j.SparseTo = min(h.LastOffset+1, j.Limit)
	}
	return true
}

// take appends the leading batches that are intact, in place and fit, and returns their size.
func (j *Job) take(batches []byte, fits func(*batch.Header) bool) (size int, err error) {
	for h := new(batch.Header); size < len(batches); size += h.Size {
		if h.ParseWhole(batches[size:]) != nil || h.BaseOffset < j.written || h.LastOffset < j.next || !fits(h) {
			break
		}
		if h.LastOffset >= j.Limit {
			if h.BaseOffset >= j.Limit {
				j.next = j.Limit
			}
			break
		}
		j.next, j.written, j.epoch = h.LastOffset+1, h.LastOffset+1, h.LeaderEpoch
	}
	if size == 0 {
		return 0, nil
	}
	return size, j.New.Append(batches[:size], 0)
}

// passOver finds how far the offsets that nobody has reach, and fails unless their loss is accepted.
func (j *Job) passOver(ctx context.Context, missing *NoCopy) error {
	var intact []byte
	missing.To = j.Limit
	errFound := errors.New("found")
	err := j.Old.Survey(func(c *segment.Cursor) error {
		if c.BaseOffset < j.next {
			return nil
		}
		b, err := c.Bytes()
		missing.To, intact = c.BaseOffset, append(intact, b...)
		return cmp.Or(err, errFound)
	})
	if err != nil && !errors.Is(err, errFound) {
		return err
	}
	if missing.To > j.next {
		// A peer's damage may end before ours does.
		missing.To = j.next + 1 + int64(sort.Search(int(missing.To-j.next-1), func(i int) bool { return j.somePeerHas(ctx, j.next+1+int64(i)) }))
	} else if !j.AcceptLoss { // it is intact, in a file that is not as it was written
		missing.To = j.Limit
	}
	switch {
	case !j.AcceptLoss || ctx.Err() != nil:
		return missing
	case missing.To == j.next:
		_, err = j.take(intact, func(*batch.Header) bool { return true })
		if err == nil && j.next == missing.To {
			err = missing
		}
		return err
	}
	j.Lost = append(j.Lost, missing.Extent)
	empty := compact.Placeholder(&batch.Header{BaseOffset: j.next, LastOffset: missing.To - 1, LeaderEpoch: max(j.epoch, j.EpochAt(j.next))})
	j.next, j.written = missing.To, missing.To
	return j.New.Append(empty, 0)
}

func (j *Job) somePeerHas(ctx context.Context, offset int64) bool {
	for _, peer := range j.Peers {
		var h batch.Header
		if answer, err := peer(ctx, offset); err == nil && h.ParseWhole(answer.Batches) == nil && h.BaseOffset > j.next {
			return true
		}
	}
	return false
}
