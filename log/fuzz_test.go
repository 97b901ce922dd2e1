package log

import (
	"errors"
	"testing"

	"github.com/klamm/klamm/log/internal/logdir"
)

// Whatever a segment and its indexes hold, the log opens, serves only intact batches and takes appends.
func FuzzSegment(f *testing.F) {
	const first = testFolder + "00000000000000000000"
	sample := newWorld(f, 1, roomy)
	sample.must(sample.produce(12))
	sample.must(sample.m.Close())
	for _, clean := range []bool{true, false} {
		f.Add(sample.file(first+".log"), sample.file(first+".index"), sample.file(first+".timeindex"), clean)
	}
	f.Fuzz(func(t *testing.T, batches, offsets, times []byte, clean bool) {
		w := newWorld(t, 1, roomy)
		w.must(w.produce(12))
		w.must(w.m.Close())
		w.setFile(first+".log", batches)
		w.setFile(first+".index", offsets)
		w.setFile(first+".timeindex", times)
		if !clean {
			w.must(w.disk.Mount().Remove("/a/" + logdir.CleanShutdownFile))
		}
		w.must(w.open())
		_, _, lookUpErr := w.l.OffsetOfMaxTimestamp()
		for _, err := range []error{w.l.Scan(0, func(Record) error { return nil }), lookUpErr} {
			if !errors.Is(err, ErrCorruptBatch) {
				w.must(err)
			}
		}
		offset := w.add("k", "v")
		w.wantEqual("the appended record", w.lastHeader().BaseOffset, offset)
	})
}
