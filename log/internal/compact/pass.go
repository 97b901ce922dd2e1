// Package compact decides what one pass of compaction keeps. A pass first maps
// the keys of the dirty records, then filters every batch from the log's start.
//
// It keeps the newest record of each key, and what consumers and replicas need
// to make sense of the rest: a tombstone or marker until its delete horizon (KIP-534), a
// marker as long as any batch of its transaction, and each live producer's last
// batch, if only as a header.
//
// It does no I/O and reads no clock. A Pass is not safe for concurrent use.
package compact

import (
	"math"
	"sort"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/codec"
	"github.com/klamm/klamm/log/internal/producer"
)

// Extent is the offsets of an aborted transaction, from its first record to its marker.
type Extent struct{ First, Marker int64 }

// Pass is one compaction of one log.
type Pass struct {
	Topic string
	Keys  *KeyMap
	// Now is the time, and Horizon when a tombstone first seen in this pass may go.
	Now, Horizon int64
	// KeepExpired keeps tombstones and markers past their horizon.
	KeepExpired bool
	Levels      codec.Levels
	Producers   map[int64]producer.Producer
	// Aborted lists each producer's aborted transactions in order, for the segment at hand at least.
	Aborted map[int64][]Extent
	// End is the offset up to which keys are mapped. Records from there on all stay.
	End int64
	// NextHorizon is the earliest delete horizon among what Filter has kept.
	NextHorizon int64
	// Purged is above every tombstone and marker that Filter has dropped for its age.
	Purged int64

	// inTransaction holds the producers with a batch since their last marker.
	inTransaction map[int64]bool
}

// NewPass returns a pass that will map keys from the offset dirty on.
func NewPass(topic string, dirty, maxBytes int64) *Pass {
	return &Pass{Topic: topic, Keys: NewKeyMap(maxBytes), End: dirty, NextHorizon: math.MaxInt64, inTransaction: map[int64]bool{}}
}

func (p *Pass) aborted(h *batch.Header) bool {
	if !h.Has(batch.FlagTransactional) {
		return false
	}
	extents := p.Aborted[h.ProducerID]
	i := sort.Search(len(extents), func(i int) bool { return extents[i].Marker >= h.LastOffset })
	return i < len(extents) && extents[i].First <= h.LastOffset
}

// Map notes the keys of the next dirty batch. It returns false once the map is full.
func (p *Pass) Map(h *batch.Header, b []byte) (room bool, err error) {
	room = true
	if !h.Has(batch.FlagControl) && !p.aborted(h) {
		err = h.Each(b, func(r *batch.Record) error {
			if room && r.Offset >= p.End {
				room = r.Key == nil || p.Keys.Put(r.Key, r.Offset)
				if room {
					p.End = r.Offset + 1
				}
			}
			return nil
		})
	}
	if room {
		p.End = h.LastOffset + 1
	}
	return room, err
}

// Filter returns what remains of the next batch: b itself, a new batch, or nil.
// needed says that it is a marker whose transaction still has batches.
func (p *Pass) Filter(h *batch.Header, b []byte) (kept []byte, needed bool, err error) {
	switch {
	case h.Magic == 2 && h.BaseOffset >= p.End:
		return b, true, nil
	case h.Has(batch.FlagControl):
		needed = p.inTransaction[h.ProducerID]
		delete(p.inTransaction, h.ProducerID)
		if needed {
			return b, true, nil
		}
		kept, err = p.rewrite(h, b, func(*batch.Record) (keep, expires bool) { return true, true })
	default:
		if h.Has(batch.FlagTransactional) {
			p.inTransaction[h.ProducerID] = true
		}
		aborted := p.aborted(h)
		kept, err = p.rewrite(h, b, func(r *batch.Record) (keep, expires bool) {
			if isPlaceholder(p.Topic, r) {
				return false, false
			}
			if r.Offset >= p.End {
				return !aborted, false
			}
			return !aborted && r.Key != nil && r.Offset >= p.Keys.Newest(r.Key), r.Value == nil
		})
	}
	if kept == nil && err == nil && p.lastOfProducer(h) {
		kept = emptied(*h)
	}
	return kept, false, err
}

func (p *Pass) lastOfProducer(h *batch.Header) bool {
	state, live := p.Producers[h.ProducerID]
	if last := state.Last().LastOffset; live && last >= 0 {
		return h.LastOffset == last
	}
	return live && h.Has(batch.FlagControl) && h.ProducerEpoch == state.Epoch
}

// rewrite keeps the records that decide keeps. Those that it says expire are
// given a delete horizon, and dropped by a pass after that time.
func (p *Pass) rewrite(h *batch.Header, b []byte, decide func(*batch.Record) (keep, expires bool)) ([]byte, error) {
	stamped := h.Has(batch.FlagDeleteHorizon)
	expired := stamped && !p.KeepExpired && p.Now >= h.BaseTimestamp
	var keeps []bool
	survivors, expiring, first := 0, false, int64(-1)
	err := h.Each(b, func(r *batch.Record) error {
		keep, expires := decide(r)
		if keep && expires && expired {
			keep, p.Purged = false, max(p.Purged, r.Offset+1)
		}
		keeps = append(keeps, keep)
		if keep {
			survivors, expiring = survivors+1, expiring || expires
		}
		if first < 0 {
			first = r.Offset
		}
		return nil
	})
	if err != nil || survivors == 0 {
		return nil, err
	}
	template := *h
	if h.Magic < 2 {
		template.BaseOffset = first // What is rewritten takes the current format.
	}
	// A tombstone beyond End has not yet removed its key's older records, so it gets no delete horizon yet.
	stamp := expiring && !stamped && h.LastOffset < p.End
	if stamp {
		template.Attributes |= batch.FlagDeleteHorizon
		template.BaseTimestamp = p.Horizon
	}
	if expiring && template.Has(batch.FlagDeleteHorizon) {
		p.NextHorizon = min(p.NextHorizon, template.BaseTimestamp)
	}
	if survivors == len(keeps) && !stamp {
		return b, nil
	}
	w := batch.NewBuilder(template, len(b))
	err = h.Each(b, func(r *batch.Record) error {
		if keeps[0] {
			w.Add(r)
		}
		keeps = keeps[1:]
		return nil
	})
	if err != nil {
		return nil, err
	}
	return w.Finish(h.Codec(), p.Levels)
}

// emptied returns the batch without its records. It still carries its producer's sequence.
func emptied(h batch.Header) []byte {
	h.Attributes &^= batch.FlagDeleteHorizon
	h.BaseTimestamp = -1
	w := batch.NewBuilder(h, 0)
	return w.Plain()
}
