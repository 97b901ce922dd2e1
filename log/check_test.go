package log

import (
	"errors"
	"slices"

	"github.com/klamm/klamm/log/internal/batch"
)

// check compares everything that a reader can see with the model.
func (w *world) check() {
	w.t.Helper()
	l := w.l
	start, stable, highWatermark, end := l.StartOffset(), l.LastStableOffset(), l.HighWatermark(), l.EndOffset()
	if start > stable || stable > highWatermark || highWatermark > end || end != w.end || start > w.start {
		w.fatalf("offsets are %d <= %d <= %d <= %d; want a start of at most %d and an end of %d", start, stable, highWatermark, end, w.start, w.end)
	}
	aborted := w.checkStable(start, stable, highWatermark)
	present := w.checkContent(start, aborted)

	for _, upTo := range []Isolation{ToLogEnd, ToHighWatermark, ToLastStable} {
		limit := [...]int64{end, highWatermark, stable}[upTo]
		if limit < end {
			limit = w.batchStart(limit)
		}
		from := start + w.random.Int64N(end-start+1)
		want := slices.DeleteFunc(slices.Clone(present), func(e entry) bool {
			return e.offset < from || e.offset >= limit || upTo == ToLastStable && (e.marker || aborted[e.offset])
		})
		if got := w.consume(from, upTo); !slices.Equal(got, offsetsOf(want)) {
			w.fatalf("isolation %d from %d gives %v, want %v", upTo, from, got, offsetsOf(want))
		}
	}
	for _, offset := range []int64{start - 1, end + 1} {
		_, _, err := fetch(l, offset, 100, ToLogEnd, true)
		w.wantError(err, ErrOffsetOutOfRange)
	}
	w.checkLookUps(present)
	w.checkProducers(start)
}

func offsetsOf(entries []entry) (offsets []int64) {
	for _, e := range entries {
		offsets = append(offsets, e.offset)
	}
	return offsets
}

// checkStable checks the last stable offset, and returns the offsets of aborted records.
func (w *world) checkStable(start, stable, highWatermark int64) map[int64]bool {
	w.t.Helper()
	aborted, open := map[int64]bool{}, map[int64][]int64{}
	least, most := highWatermark, highWatermark
	for _, e := range w.entries {
		switch records := open[e.producer]; {
		case e.marker:
			for _, offset := range records {
				aborted[offset] = !e.commit
			}
			// As in Kafka, a snapshot forgets that a marker was not replicated yet.
			if delete(open, e.producer); e.offset >= highWatermark && len(records) > 0 {
				least = min(least, records[0])
			}
		case e.transactional:
			open[e.producer] = append(records, e.offset)
		}
	}
	for _, records := range open {
		least = min(least, records[0])
		// If every snapshot is lost, a transaction is known from its first record that remains.
		if i := slices.IndexFunc(records, func(offset int64) bool { return offset >= start }); i >= 0 {
			most = min(most, max(w.batchStart(records[i]), start))
		}
	}
	if stable < max(least, start) || stable > most {
		w.fatalf("the last stable offset is %d, want it in [%d, %d]", stable, max(least, start), most)
	}
	return aborted
}

// checkContent scans the log. Every record must be the model's, and compaction must account for every gap.
func (w *world) checkContent(start int64, aborted map[int64]bool) (present []entry) {
	w.t.Helper()
	found := map[int64]bool{}
	w.must(w.l.Scan(0, func(r Record) error {
		i := int(r.Offset - w.end + int64(len(w.entries)))
		if i < 0 || i >= len(w.entries) || r.Offset < start || len(present) > 0 && r.Offset <= present[len(present)-1].offset {
			w.fatalf("offset %d is out of place", r.Offset)
		}
		e := w.entries[i]
		if r.Timestamp != e.timestamp || r.ProducerID != e.producer || r.LeaderEpoch != e.epoch || r.Control != e.marker ||
			!e.marker && (string(r.Key) != e.key || string(r.Value) != e.value || (r.Value == nil) != (e.value == "")) {
			w.fatalf("read %+v, want %+v", r, e)
		}
		present, found[r.Offset] = append(present, e), true
		return nil
	}))
	superseded, erased, unmarked := map[string]bool{}, map[string]bool{}, map[int64]bool{}
	for _, e := range slices.Backward(w.entries) {
		gone := !found[e.offset]
		switch {
		case e.offset < start:
		case gone && !w.compacted:
			w.fatalf("offset %d is missing", e.offset)
		case e.marker:
			if unmarked[e.producer] = gone; gone && !w.expiring {
				w.fatalf("the marker at %d went before its time", e.offset)
			}
		case !gone && e.transactional && unmarked[e.producer]:
			w.fatalf("offset %d outlived its transaction's marker", e.offset)
		case aborted[e.offset]:
		case !gone && erased[e.key]:
			w.fatalf("offset %d outlived the tombstone of its key", e.offset)
		case gone && !superseded[e.key] && (e.value != "" || !w.expiring):
			w.fatalf("offset %d is missing, and is the newest of its key", e.offset)
		default:
			erased[e.key] = erased[e.key] || gone && !superseded[e.key]
			superseded[e.key] = true
		}
	}
	return present
}

// consume reads as a consumer does, in fetches of random size, and returns the offsets it would deliver.
func (w *world) consume(from int64, upTo Isolation) (offsets []int64) {
	w.t.Helper()
	for more := true; ; {
		maxBytes, atLeastOne := w.random.IntN(1<<w.random.IntN(17)), w.random.IntN(4) > 0
		b, f, err := fetch(w.l, from, maxBytes, upTo, atLeastOne)
		w.must(err)
		if !more && len(b) > 0 {
			w.fatalf("there is data at %d though the last read denied it", from)
		}
		if len(b) == 0 && (atLeastOne || !f.More) {
			return offsets
		}
		var h batch.Header
		for rest := b; len(rest) > 0; rest = rest[h.Size:] {
			w.must(h.ParseWhole(rest))
			if h.LastOffset < from || len(b) > maxBytes && (!atLeastOne || h.Size != len(b)) {
				w.fatalf("a read of %d bytes at %d gave %d bytes, with a batch ending at %d", maxBytes, from, len(b), h.LastOffset)
			}
			begun := func(a AbortedTransaction) bool { return a.ProducerID == h.ProducerID && a.FirstOffset <= h.LastOffset }
			skip := upTo == ToLastStable && (h.Has(batch.FlagControl) || slices.ContainsFunc(f.Aborted, begun))
			if marker, _ := h.Marker(rest); marker.Present && !marker.Commit {
				f.Aborted = slices.DeleteFunc(f.Aborted, begun)
			}
			w.must(h.Each(rest, func(r *batch.Record) error {
				if r.Offset >= from && !skip {
					offsets = append(offsets, r.Offset)
				}
				return nil
			}))
			from = h.LastOffset + 1
		}
		more = f.More
	}
}

func (w *world) checkLookUps(present []entry) {
	w.t.Helper()
	answer := func(i int) TimestampOffset {
		if i < 0 {
			return noTimestampOffset
		}
		return TimestampOffset{present[i].timestamp, present[i].offset, present[i].epoch}
	}
	newest := -1
	for i, e := range present {
		if newest < 0 || e.timestamp > present[newest].timestamp {
			newest = i
		}
	}
	got, ok, err := w.l.OffsetOfMaxTimestamp()
	if w.must(err); got != answer(newest) || ok != (newest >= 0) {
		w.fatalf("the highest timestamp is %+v, want %+v", got, answer(newest))
	}
	for range min(len(present), 4) {
		e := present[w.random.IntN(len(present))]
		target := e.timestamp + w.random.Int64N(3) - 1
		want := answer(slices.IndexFunc(present, func(e entry) bool { return e.timestamp >= target }))
		got, _, err := w.l.OffsetForTimestamp(target)
		if w.must(err); got != want {
			w.fatalf("time %d is at %+v, want %+v", target, got, want)
		}
		// A start offset that a crash took back may lie below the epochs that were kept.
		if e.offset < w.start {
			continue
		}
		wantEnd := w.end
		if i := slices.IndexFunc(w.entries, func(later entry) bool { return later.epoch > e.epoch }); i >= 0 {
			wantEnd = w.entries[i].offset
		}
		found, end := w.l.EndOffsetForEpoch(e.epoch)
		if at := w.l.EpochForOffset(e.offset); at != e.epoch || found != e.epoch || end != wantEnd {
			w.fatalf("offset %d is in epoch %d, and epoch %d ends at %d; want %d and %d", e.offset, at, found, end, e.epoch, wantEnd)
		}
	}
}

// checkProducers resends each producer's last batch, and sends one that skips a sequence number.
func (w *world) checkProducers(start int64) {
	w.t.Helper()
	for producer := int64(idempotent); producer <= lastProducer; producer++ {
		var first, last entry
		for _, e := range w.entries {
			if e.producer == producer && !e.marker {
				if last = e; e.batchStart {
					first = e
				}
			}
		}
		if !first.batchStart || first.offset < start {
			continue
		}
		send := func(sequence int32) (AppendInfo, error) {
			return appendTo(w.l, sequenced(producer, 0, sequence, int(last.offset-first.offset+1), first.transactional), FromClient)
		}
		info, err := send(first.sequence)
		if w.must(err); info != (AppendInfo{first.offset, last.offset, -1, true}) {
			w.fatalf("a retry of producer %d's batch at %d gave %+v", producer, first.offset, info)
		}
		if _, err := send(last.sequence + 2); !errors.Is(err, ErrOutOfOrderSequence) {
			w.fatalf("a gap in producer %d's sequence gave %v", producer, err)
		}
	}
}

func sequenced(producer int64, epoch int16, sequence int32, count int, transactional bool) []byte {
	h := batch.Anonymous(0)
	if h.ProducerID, h.ProducerEpoch, h.BaseSequence = producer, epoch, sequence; transactional {
		h.Attributes = batch.FlagTransactional
	}
	builder := batch.NewBuilder(h, 0)
	for i := range count {
		builder.Add(&batch.Record{Offset: int64(i), Timestamp: 1_700_000_000_000, Key: []byte("k"), Value: []byte("v")})
	}
	return builder.Plain()
}
