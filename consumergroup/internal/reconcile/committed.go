package reconcile

import (
	"iter"

	"github.com/klamm/klamm/log"
)

// Committed returns an offset as the journal has it, without the changes that are under way.
func (s *State) Committed(id string, tp log.TopicPartition) (_ Value, found bool) {
	if g := s.groups[id]; g != nil {
		if e := g.entries[tp]; e != nil && e.stays() {
			return e.value, true
		}
	}
	return Value{}, false
}

// AllCommitted yields every Committed offset with its group, a group at a time.
func (s *State) AllCommitted() iter.Seq2[string, Change] {
	return func(yield func(string, Change) bool) {
		for id, g := range s.groups {
			for tp, e := range g.entries {
				if e.stays() && !yield(id, Change{TopicPartition: tp, Value: e.value}) {
					return
				}
			}
		}
	}
}

// HasCommitted reports whether a group has a Committed offset.
func (s *State) HasCommitted(id string) bool {
	if g := s.groups[id]; g != nil {
		for _, e := range g.entries {
			if e.stays() {
				return true
			}
		}
	}
	return false
}

// stays is false once the offset's topic is deleted.
func (e *entry) stays() bool { return e.present && e.pendingCleanups == 0 }
