package rewind

import (
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Seen is how far a broker has seen ZooKeeper.
type Seen struct {
	Generation int32
	// Stamp is on the last order. Moved is on the last that told of a reassignment.
	Stamp, Moved Stamp
	// Marked says that the broker has a mark, which it last raised to version Mark.
	Marked bool
	Mark   int32
	// Asked is on the last query, which came in generation AskedIn.
	Asked   Stamp
	AskedIn int32
}

// HighestGeneration is what a new one must pass.
func (s Seen) HighestGeneration() int32 { return max(s.Generation, s.AskedIn) }

// Reading is what ZooKeeper holds, read after a sync.
type Reading struct {
	History History
	Record  Record
	Marked  bool
	Mark    int32
}

// EpochRegression is an order whose leader epoch is below a log's last. It is either late, or comes from a rewind.
type EpochRegression struct {
	Topic               string
	Partition, LogEpoch int32
}

// Detector is one broker's knowledge of ZooKeeper's past.
type Detector struct {
	save   func(Seen)
	signal chan struct{}

	mu   sync.Mutex
	seen Seen
	// record is as of the last Verify.
	record Record
	// verified is set from a Verify that found nothing missing. ahead is set from one that did.
	verified, ahead bool
	markDue         bool
	regression      *EpochRegression
	// reverted is a znode that was found older than it had been.
	reverted string
}

// NewDetector starts from what was last saved. save is called under a lock, and must have written its argument when it returns.
func NewDetector(seen Seen, save func(Seen)) *Detector {
	return &Detector{seen: seen, save: save, signal: make(chan struct{}, 1)}
}

// NewUnsavedDetector returns one that starts empty and is saved nowhere.
func NewUnsavedDetector() *Detector { return NewDetector(Seen{}, func(Seen) {}) }

// Seen returns what is remembered now.
func (m *Detector) Seen() Seen {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.seen
}

// Record returns ZooKeeper's record as it was last read.
func (m *Detector) Record() Record {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.record
}

// Verified reports whether ZooKeeper held all that is remembered when it was last compared.
func (m *Detector) Verified() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.verified
}

// Ahead reports whether the broker has seen what ZooKeeper forgot, and has had no order since it reported its logs.
func (m *Detector) Ahead() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ahead
}

// Changed receives a value when ZooKeeper should be compared again, or the mark raised.
func (m *Detector) Changed() <-chan struct{} { return m.signal }

func (m *Detector) wake() {
	select {
	case m.signal <- struct{}{}:
	default:
	}
}

// Verify compares ZooKeeper with what had been seen before it was read. It returns a reason if a new Record must be filed.
func (m *Detector) Verify(before Seen, now Reading) (reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.seen.Generation != before.Generation {
		return "" // an order has overtaken the reading, and asked for another
	}
	switch {
	case !now.History.Covers(before.Stamp):
		reason = "ZooKeeper lacks a write of the controller that this broker has acted on"
	case before.Marked && (!now.Marked || now.Mark-before.Mark < 0):
		reason = "ZooKeeper lacks a write of this broker"
	case m.reverted != "":
		reason = "ZooKeeper holds an older " + m.reverted + " than before"
	case now.Record.Generation < before.Generation:
		reason = fmt.Sprintf("ZooKeeper lacks the record of its rewind to generation %d", before.Generation)
	}
	m.record, m.verified, m.ahead = now.Record, reason == "", reason != ""
	if m.verified && m.seen.Generation != now.Record.Generation {
		m.seen.Generation = now.Record.Generation
		m.save(m.seen)
	}
	if !now.History.Covers(before.Asked) && now.Record.Generation-before.AskedIn < epochMargin {
		return "ZooKeeper lacks a write of the controller that last asked for this broker's logs"
	}
	if m.supersededBy(now.Record.Generation) {
		return ""
	}
	return reason
}

// supersededBy reports whether a generation is above every epoch that this broker can have seen.
func (m *Detector) supersededBy(generation int32) bool {
	return generation-m.seen.Generation >= epochMargin
}

// AcceptRequest reports whether an order may be carried out, and then remembers it. from is nil
// unless the controller keeps a History. moves says that the order tells of a reassignment.
func (m *Detector) AcceptRequest(controllerEpoch int32, from *Origin, reassigning bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if from == nil {
		if m.ahead || controllerEpoch < m.record.Generation {
			return false
		}
		m.markDue = true
		m.wake()
		return true
	}
	if !m.accepts(*from) {
		return false
	}
	next, stamp := m.seen, from.History.Latest()
	if from.Generation > next.Generation {
		// The controller sends no order until it has this broker's inventory.
		next, m.ahead, m.reverted = Seen{Generation: from.Generation, Moved: next.Moved}, false, ""
		m.wake()
	}
	// An order and the answer to an ISR change travel apart, so either may come first.
	if stamp.Term != next.Stamp.Term || stamp.Count-next.Stamp.Count > 0 {
		next.Stamp = stamp
	}
	if reassigning {
		next.Moved = stamp
	}
	if next != m.seen {
		m.seen = next
		m.save(next)
	}
	return true
}

// AcceptResponse is Obey for the ISR changes that a controller has accepted, on which a leader is about to rely.
func (m *Detector) AcceptResponse(response *kmsg.AlterPartitionResponse) bool {
	from := OriginOf(&response.UnknownTags)
	accepted := slices.ContainsFunc(response.Topics, func(t kmsg.AlterPartitionResponseTopic) bool {
		return slices.ContainsFunc(t.Partitions, func(p kmsg.AlterPartitionResponseTopicPartition) bool { return p.ErrorCode == 0 })
	})
	return from == nil || !accepted || m.AcceptRequest(0, from, false)
}

// AcceptQuery reports whether a controller may be given this broker's inventory, and what ZooKeeper has forgotten.
func (m *Detector) AcceptQuery(to Origin) (allowed, ahead, moved bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	allowed = m.accepts(to)
	if allowed {
		m.seen.Asked, m.seen.AskedIn = to.History.Latest(), to.Generation
	}
	return allowed, !m.follows(to.History, m.seen.Stamp), !m.follows(to.History, m.seen.Moved)
}

func (m *Detector) accepts(from Origin) bool {
	if m.supersededBy(from.Generation) || from.Generation >= m.seen.Generation && m.follows(from.History, m.seen.Stamp) {
		return true
	}
	m.wake()
	return false
}

func (*Detector) follows(h History, s Stamp) bool { return s.Term == h.Latest().Term || h.Covers(s) }

// ReportEpochRegression has the partition's state in ZooKeeper looked at.
func (m *Detector) ReportEpochRegression(s EpochRegression) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.regression == nil || s.LogEpoch > m.regression.LogEpoch {
		m.regression = &s
	}
	m.wake()
}

// TakeEpochRegression returns and forgets the one with the highest epoch, or nil.
func (m *Detector) TakeEpochRegression() *EpochRegression {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.regression
	m.regression = nil
	return s
}

// SawChange notes that ZooKeeper holds something new which no stamp stands for.
func (m *Detector) SawChange() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.markDue {
		m.markDue = true
		m.wake()
	}
}

// SawRevert notes that a znode is older than it was in that generation. It shows a rewind that came before the mark was raised.
func (m *Detector) SawRevert(path string, generation int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.seen.Generation == generation {
		m.reverted, m.verified = path, false
		m.wake()
	}
}

// TakeChange reports whether the mark is to be raised. Call Marked when it has been, and SawChange if that fails.
func (m *Detector) TakeChange() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.verified || !m.markDue {
		return false
	}
	m.markDue = false
	return true
}

// Marked remembers the version of the mark, which was raised after a Verify in that generation.
func (m *Detector) Marked(generation, version int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.seen.Generation == generation {
		m.seen.Marked, m.seen.Mark = true, version
		m.save(m.seen)
	}
}
