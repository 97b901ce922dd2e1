package log

import (
	"cmp"
	"context"
	"errors"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/maintenance"
	"github.com/klamm/klamm/log/internal/repair"
	"github.com/klamm/klamm/log/internal/scrub"
	"github.com/klamm/klamm/log/internal/segment"
)

type (
	// Extent is the offsets [From, To).
	Extent = repair.Extent
	// Peer reads another replica for a repair.
	Peer = repair.Peer
	// PeerAnswer is what a Peer has read.
	PeerAnswer = repair.Answer
	// NoCopyError says that a repair has found no source for some offsets.
	NoCopyError = repair.NoCopy
	// Repaired is what the repair of a segment has done.
	Repaired = repair.Result
)

// Damage is a segment that awaits repair.
type Damage struct {
	TopicPartition
	Extent
	File string
}

// Damaged returns the segments that have been found damaged, in order.
func (m *Manager) Damaged() (found []Damage) {
	m.eachLog(func(l *Log) error {
		repair.VisitDamaged(logHandle{l}, func(offsets Extent, file string) { found = append(found, Damage{l.tp, offsets, file}) })
		return nil
	})
	return found
}

// Repair replaces a damaged segment with a sound one, while the log stays in use. It fails with a *NoCopyError
// if no replica has some offsets, unless acceptLoss lets readers skip them. The old file is then kept.
func (m *Manager) Repair(ctx context.Context, d Damage, peers []Peer, acceptLoss bool) (Repaired, error) {
	l, err := m.find(d.TopicPartition)
	if l == nil || err != nil {
		return Repaired{}, cmp.Or(err, ErrClosed)
	}
	return repair.Run(ctx, logHandle{l}, d.From, peers, acceptLoss, m.env.nowMs)
}

// Scrubbed is what a scrub of one segment has found.
type Scrubbed struct {
	// Next is where the next segment begins, or the log's end.
	Next, Bytes int64
	// Digest covers the batches within the window. Its sum over the segments is the same on every replica, unless the log is Compacted.
	Digest             uint64
	Compacted, Damaged bool
	// Log is what the log held afterwards.
	Log Extent
}

// Scrub checks the segment that holds an offset, now and at full speed. Damage is then listed by Damaged.
func (m *Manager) Scrub(ctx context.Context, tp TopicPartition, offset int64, window Extent) (Scrubbed, error) {
	l, err := m.find(tp)
	if l == nil || err != nil {
		return Scrubbed{}, cmp.Or(err, ErrClosed)
	}
	for {
		segments := l.currentSegments()
		i := segments.Index(offset)
		found := Scrubbed{Next: segments.Limit(i, l.EndOffset()), Compacted: logHandle{l}.Compacted()}
		err := scrub.Check(ctx, logHandle{l}, segments[i], 0, func(h *batch.Header) {
			found.Bytes += int64(h.Size)
			if h.LastOffset >= window.From && h.LastOffset < window.To {
				found.Digest += segment.Fingerprint(h)
			}
		})
		found.Log, found.Damaged = Extent{From: l.StartOffset(), To: l.EndOffset()}, segments[i].Faults() != 0
		if !errors.Is(err, maintenance.ErrLogChanged) {
			return found, err
		}
	}
}

// ScrubbedBytes counts what the background scrub has read.
func (m *Manager) ScrubbedBytes() int64 { return m.scrubber.Bytes.Load() }
