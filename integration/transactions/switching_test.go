package transactions

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

// worker repeats one transaction of a producer that is never restarted, and remembers what it committed.
type worker struct {
	name      string
	transact  func(value string) error
	abort     func() error
	committed []string
	tried     int
}

// run does four transactions. It checks how many had to be aborted, and the version of the last EndTxn.
func (w *worker) run(t *testing.T, s *stage, wantVersion int16, wantAborted ...int) {
	t.Helper()
	var version atomic.Int32
	s.on(kmsg.EndTxn, w.name, func(request []byte) bool {
		version.Store(int32(versionOf(request)))
		return false
	})
	var failures []error
	for range 4 {
		w.tried++
		if err := w.transact(fmt.Sprint(w.tried)); err != nil {
			failures = append(failures, err)
			harness.Check(t, w.abort())
		} else {
			w.committed = append(w.committed, fmt.Sprint(w.tried))
		}
	}
	if version.Load() != int32(wantVersion) || !slices.Contains(wantAborted, len(failures)) {
		t.Fatalf("%s ended with EndTxn v%d, want v%d, and had to abort for %q", w.name, version.Load(), wantVersion, failures)
	}
}

// switchUnderProducers begins with the features off.
func switchUnderProducers(t *testing.T, s *stage, javaProducer *javaPuppet, franzProducer *franzPuppet) {
	java := &worker{
		name: "switching-java", abort: func() error { return javaProducer.end(false) },
		// Java changes its protocol as the commit begins, and sends the record after that.
		transact: func(value string) error { return javaProducer.do("begin", "send "+value, "commit") },
	}
	franz := &worker{
		name: "switching-franz-go", abort: func() error { return franzProducer.end(false) },
		transact: func(value string) error {
			if err := franzProducer.write(value); err != nil {
				wantError(t, "a write", err, kerr.TransactionAbortable)
				return err
			}
			return franzProducer.end(true)
		},
	}
	s.c.CreateTopic(java.name, 1, 1)
	s.c.CreateTopic(franz.name, 1, 1)
	javaProducer.start(t, java.name)
	franzProducer.start(t, franz.name)
	java.run(t, s, 4, 0)
	franz.run(t, s, 4, 0)

	comeOn := func() {
		s.switchFeatures(t, true)
		s.c.Broker(1).Proxy().Refuse() // clients learn of a feature as they connect
		harness.Check(t, s.c.Broker(1).Proxy().Listen())
		java.run(t, s, 5, 0)
	}
	comeOn()
	franz.run(t, s, 5, 0, 1) // 1 if it learns between two transactions, when it keeps its epoch

	s.switchFeatures(t, false)
	java.run(t, s, 4, 0)
	franz.run(t, s, 5, 0)

	comeOn()
	older := s.c.Add(harness.Released)
	older.Start()
	s.c.WaitFeatures(false)
	java.run(t, s, 4, 1, 2)
	franz.run(t, s, 5, 4)
	franzProducer.session.Close()
	franzProducer.start(t, franz.name)
	franz.run(t, s, 4, 0)

	for _, w := range []*worker{java, franz} {
		if got := s.committed(t, w.name); !slices.Equal(got, w.committed) {
			t.Errorf("%s has %q, want %q", w.name, got, w.committed)
		}
	}
}
