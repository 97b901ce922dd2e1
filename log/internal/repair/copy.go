package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sort"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/compact"
	"github.com/klamm/klamm/log/internal/maintenance"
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

// NoCopy is the error of a repair that has found no source for some offsets.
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

// copier fills a new segment with the batches of a damaged one and of peers.
type copier struct {
	topic  string
	old    *segment.Segment
	output *maintenance.Rewrite
	// limit is the next segment's base. Nothing below start needs repair.
	start, limit, highWatermark int64
	// compacted allows gaps between batches.
	compacted bool
	epochAt   func(offset int64) int32
	peers     []Peer
	// acceptLoss writes a placeholder for the offsets that no replica has.
	acceptLoss bool

	progress
}

// progress is the state of one attempt to fill the output.
type progress struct {
	// fetched spans the offsets that came from peers.
	fetched      Extent
	fetchedBytes int64
	// peerCompactedTo is the end of the last fetched batch that showed signs of compaction.
	peerCompactedTo int64
	lost            []Extent

	// next is the first offset still to be found, and written the one after the last batch in output.
	next, written int64
	epoch         int32
}

// copyMixed takes each batch from wherever it is intact, and fetches as little as it can.
func (j *copier) copyMixed(ctx context.Context) error {
	j.old.ExpireChecksumCache()
	j.old.ExpireChecksumCache() // The second call also expires what was written recently.
	peersFirst := j.old.Faults()&segment.Altered != 0
	j.progress = progress{next: j.old.Base, written: j.old.Base, epoch: -1}
	for j.next < j.limit {
		if err := ctx.Err(); err != nil {
			return err
		}
		steps := []func(context.Context) error{j.copyLocal, j.copyFromPeer}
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
		}
		if j.next == before {
			if err := j.skipMissing(ctx, missing); err != nil {
				return err
			}
		}
	}
	return nil
}

// copyWhole takes the segment from one peer. Only what lies beyond both the peer's high watermark and purged,
// where no tombstone or marker has been dropped, may come from the old segment.
func (j *copier) copyWhole(ctx context.Context, peer Peer, purged int64) error {
	j.progress = progress{next: max(j.old.Base, min(j.start, j.limit)), written: j.old.Base, epoch: -1}
	for j.next < j.limit {
		before := j.next
		answer, err := peer(ctx, j.next)
		missing := &NoCopy{Extent: Extent{j.old.Base, j.limit}}
		switch {
		case errors.Is(err, batch.ErrCorrupt):
			return missing
		case err != nil:
			missing.Unasked = err
			return cmp.Or(ctx.Err(), error(missing))
		case len(answer.Batches) == 0 && j.next >= answer.HighWatermark && answer.HighWatermark >= max(purged, j.old.Base+1):
			err = j.copyLocal(ctx)
		default:
			err = j.appendFetched(answer)
		}
		if err != nil {
			return err
		}
		if j.next == before {
			return missing
		}
	}
	return nil
}

func (j *copier) appendFetched(answer Answer) error {
	from := j.next
	taken, err := j.appendValid(answer.Batches, func(h *batch.Header) bool { return j.acceptable(h, answer) })
	if j.next > from {
		if j.fetched == (Extent{}) {
			j.fetched.From = from
		}
		j.fetched.To, j.fetchedBytes = j.next, j.fetchedBytes+int64(taken)
	}
	return err
}

// copyLocal copies from the old segment. It does not advance if the next batch is damaged.
func (j *copier) copyLocal(context.Context) error {
	run, _, err := j.old.Read(segment.Request{Offset: j.next, Limit: j.limit, MaxBytes: readBytes, AtLeastOne: true})
	if segment.IsDamage(err) {
		j.next = max(j.next, min(j.start, j.limit))
		return nil
	} else if err != nil {
		return err
	}
	defer run.Release()
	if run.Length == 0 {
		j.next = j.limit
		return nil
	}
	batches := make([]byte, run.Length)
	if err := run.ReadInto(batches); err != nil {
		return err
	}
	_, err = j.appendValid(batches, func(*batch.Header) bool { return true })
	return err
}

// copyFromPeer tries first the peer that last supplied batches.
func (j *copier) copyFromPeer(ctx context.Context) error {
	missing, earliest := &NoCopy{Extent: Extent{j.next, j.limit}}, j.limit
	for i, peer := range j.peers {
		answer, err := peer(ctx, j.next)
		earliest = min(earliest, answer.StartOffset)
		if err != nil && !errors.Is(err, batch.ErrCorrupt) {
			missing.Unasked = err
			continue
		}
		if err != nil {
			continue
		}
		from := j.next
		err = j.appendFetched(answer)
		if err != nil || j.next > from {
			j.peers[0], j.peers[i] = peer, j.peers[0]
			return err
		}
	}
	if len(j.peers) > 0 && earliest > j.next { // Every other replica has deleted these offsets.
		j.start = max(j.start, earliest)
		return j.copyLocal(ctx)
	}
	return missing
}

// acceptable rejects an uncommitted batch whose epoch differs from ours, and one that follows a gap in a log that is not compacted.
func (j *copier) acceptable(h *batch.Header, answer Answer) bool {
	gap := h.Magic == 2 && h.BaseOffset > j.next
	committed := h.LastOffset < min(j.highWatermark, answer.HighWatermark)
	if gap && !j.compacted || h.BaseOffset < j.limit && !committed && h.LeaderEpoch != j.epochAt(h.LastOffset) {
		return false
	}
	if gap || h.HasCompactedRecords() && h.BaseOffset < j.limit {
		j.peerCompactedTo = min(h.LastOffset+1, j.limit)
	}
	return true
}

// appendValid appends the leading batches that are intact, in order and accepted, and returns their size.
func (j *copier) appendValid(batches []byte, accept func(*batch.Header) bool) (size int, err error) {
	for h := new(batch.Header); size < len(batches); size += h.Size {
		if h.ParseWhole(batches[size:]) != nil || h.BaseOffset < j.written || h.LastOffset < j.next || !accept(h) {
			break
		}
		if h.LastOffset >= j.limit {
			if h.BaseOffset >= j.limit {
				j.next = j.limit
			}
			break
		}
		j.next, j.written, j.epoch = h.LastOffset+1, h.LastOffset+1, h.LeaderEpoch
	}
	if size == 0 {
		return 0, nil
	}
	return size, j.output.Append(batches[:size], 0)
}

// skipMissing finds the end of the offsets that no replica has, and fails unless their loss is accepted.
func (j *copier) skipMissing(ctx context.Context, missing *NoCopy) error {
	var intact []byte
	missing.To = j.limit
	errFound := errors.New("found")
	err := j.old.WalkIntact(func(c *segment.Cursor) error {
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
	} else if !j.acceptLoss { // The batch is intact, but the file fails its digest.
		missing.To = j.limit
	}
	switch {
	case !j.acceptLoss || ctx.Err() != nil:
		return missing
	case missing.To == j.next:
		_, err = j.appendValid(intact, func(*batch.Header) bool { return true })
		if err == nil && j.next == missing.To {
			err = missing
		}
		return err
	}
	j.lost = append(j.lost, missing.Extent)
	placeholder := compact.Placeholder(j.topic, &batch.Header{BaseOffset: j.next, LastOffset: missing.To - 1, LeaderEpoch: max(j.epoch, j.epochAt(j.next))})
	j.next, j.written = missing.To, missing.To
	return j.output.Append(placeholder, 0)
}

func (j *copier) somePeerHas(ctx context.Context, offset int64) bool {
	for _, peer := range j.peers {
		var h batch.Header
		if answer, err := peer(ctx, offset); err == nil && h.ParseWhole(answer.Batches) == nil && h.BaseOffset > j.next {
			return true
		}
	}
	return false
}
