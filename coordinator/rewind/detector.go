package rewind

import (
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Seen is the latest state of ZooKeeper that a broker has seen. It is saved as JSON under these field names.
type Seen struct {
	Generation int32
	// Stamp is that of the last request. Moved is that of the last request which showed a reassignment.
	Stamp, Moved Stamp
	// Marked is set if the broker has a mark znode. Mark is the version that it last wrote.
	Marked bool
	Mark   int32
	// Asked is the stamp of the last Query, and AskedIn its generation.
	Asked   Stamp
	AskedIn int32
}

// HighestGeneration is the value that a new generation must exceed.
func (s Seen) HighestGeneration() int32 { return max(s.Generation, s.AskedIn) }

// Reading is what ZooKeeper holds, read after a sync.
type Reading struct {
	History History
	Record  Record
	Marked  bool
	Mark    int32
}

// EpochRegression is a LeaderAndIsr whose leader epoch is below the last one in the log. The request is
// either late, or comes from a rewound ZooKeeper.
type EpochRegression struct {
	Topic               string
	Partition, LogEpoch int32
}

// Detector remembers what one broker has seen of ZooKeeper, and checks both ZooKeeper (Verify) and the
// controller's requests (AcceptRequest) against that.
type Detector struct {
	save   func(Seen)
	signal chan struct{}

	mu   sync.Mutex
	seen Seen
	// record is as of the last Verify.
	record Record
	// verified is set if the last Verify found nothing missing, and ahead if it found something.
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

// Ahead reports whether the broker has seen state that ZooKeeper has lost, and has had no request of a
// newer generation since.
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
		return "" // a request changed the generation during the read, and has triggered another check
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

// AcceptRequest reports whether a controller's request may be carried out, and if so remembers its
// stamp. from is nil for a Java controller. reassigning says that the request shows a reassignment.
func (m *Detector) AcceptRequest(controllerEpoch int32, from *ZooKeeperPosition, reassigning bool) bool {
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
		// The controller sends a request of a new generation only after it has this broker's inventory.
		next, m.ahead, m.reverted = Seen{Generation: from.Generation, Moved: next.Moved}, false, ""
		m.wake()
	}
	// Requests and AlterPartition responses use different connections, so an older stamp may arrive later.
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

// AcceptResponse is AcceptRequest for an AlterPartition response with accepted ISR changes, which a
// leader is about to rely on.
func (m *Detector) AcceptResponse(response *kmsg.AlterPartitionResponse) bool {
	from := PositionOf(&response.UnknownTags)
	accepted := slices.ContainsFunc(response.Topics, func(t kmsg.AlterPartitionResponseTopic) bool {
		return slices.ContainsFunc(t.Partitions, func(p kmsg.AlterPartitionResponseTopicPartition) bool { return p.ErrorCode == 0 })
	})
	return from == nil || !accepted || m.AcceptRequest(0, from, false)
}

// AcceptQuery reports whether a controller may be given this broker's inventory, and the inventory's
// Ahead and Moved.
func (m *Detector) AcceptQuery(to ZooKeeperPosition) (allowed, ahead, moved bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	allowed = m.accepts(to)
	if allowed {
		m.seen.Asked, m.seen.AskedIn = to.History.Latest(), to.Generation
	}
	return allowed, !m.follows(to.History, m.seen.Stamp), !m.follows(to.History, m.seen.Moved)
}

func (m *Detector) accepts(from ZooKeeperPosition) bool {
	if m.supersededBy(from.Generation) || from.Generation >= m.seen.Generation && m.follows(from.History, m.seen.Stamp) {
		return true
	}
	m.wake()
	return false
}

func (*Detector) follows(h History, s Stamp) bool { return s.Term == h.Latest().Term || h.Covers(s) }

// ReportEpochRegression asks for the partition's state in ZooKeeper to be checked.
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

// SawChange notes a change in ZooKeeper that no stamp covers, so that the mark is due to be raised.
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
