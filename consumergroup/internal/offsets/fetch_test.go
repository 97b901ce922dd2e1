package offsets

import (
	"testing"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/log"
)

// An operator has set the znode to 10, and the journal takes that over while a second
// fetch is reading. That reading may be from before the edit, or after a further one.
func TestAReadingThatOverlapsAMirrorIsAnsweredButNotJournalled(t *testing.T) {
	tp := log.TopicPartition{Topic: "orders"}
	for _, read := range []int64{5, 15} {
		l := &Ledger{life: t.Context(), books: map[string]*book{}, replicating: true, publishing: true}
		b := l.book("g")
		stored := []coordinator.StoredOffset{{Topic: tp.Topic, Offset: read}}
		began := l.clock
		l.apply(b.entry(tp), Change{TopicPartition: tp, Value: Value{Offset: 10}}, 0, false)

		answers, writes := l.compare(b, began, nil, stored, true)
		if got := answers[tp].Offset; got != read || len(writes) != 0 {
			t.Errorf("a reading of %d is answered with %d and %d writes", read, got, len(writes))
		}
		if l.compare(b, l.clock, nil, stored, true); len(l.queue) != 1 || l.queue[0].changes[0].Offset != read {
			t.Errorf("a later reading of %d journals %+v", read, l.queue)
		}
	}
}
