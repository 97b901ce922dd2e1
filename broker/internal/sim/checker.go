package sim

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/coordinatortest"
	"github.com/klamm/klamm/log"
)

// Invariant is something that must hold in every run.
type Invariant string

// A record is committed once any replica's high watermark has passed it.
const (
	AcknowledgedIsCommitted Invariant = "an acknowledged record is committed at the offset it was given"
	OneValuePerOffset       Invariant = "a committed offset holds one value, on every replica, for ever"
	OnceAndInOrder          Invariant = "a producer's records are committed once and in order"
	LeaderHasAll            Invariant = "a new leader holds every committed record"
	JoinerHasAll            Invariant = "a replica that joins the ISR holds every committed record"
	CommittedIsKept         Invariant = "a replica drops no record that it knows to be committed"
	OneLeaderPerEpoch       Invariant = "an epoch has one leader, which is in the ISR"
	OffsetsInOrder          Invariant = "log start <= high watermark <= log end"
	RetentionKeepsEnough    Invariant = "a log starts later only as far as retention.bytes allows"
	DeletedIsGone           Invariant = "a topic holds no record of a deleted one of the same name"
	DeposedIsPowerless      Invariant = "a deposed controller changes nothing"
	Settles                 Invariant = "a healed cluster takes writes and refills every ISR"
	WritesResume            Invariant = "writes resume while two healthy replicas reach each other and ZooKeeper"
	NoPanic                 Invariant = "nothing panics or fails without cause"
)

// checker knows the truth that no part of the cluster can see.
type checker struct {
	w         *world
	histories []history
	// views hold what has been checked of each replica since it was opened.
	views map[*partition.Partition]*view
	// resting holds the logs of each machine that is down, as far as they are sure to survive.
	resting map[int32]map[int32][]record
	// damaged machines have lost data and have not registered since.
	damaged map[int32]bool
	// After a rewind, epochs below doubtfulBelow may be given twice, and to leaders that lack records. Those must commit nothing.
	doubtfulBelow, highestEpoch int32
}

// record tells a value from a retry of it that another leader wrote at the same offset.
type record struct {
	value
	writtenIn int32
}

// history is one partition's committed records.
type history struct {
	records []record
	// committedIn holds the leader epoch in which each was committed.
	committedIn []int32
	next        map[int64]int32 // by producer
	leaders     map[int32]int32 // by epoch
	// highestEnd is the furthest that any replica has reached.
	highestEnd int64
	// scarred is set from a loss until the ISR is full again.
	scarred bool
}

type view struct {
	start, verified int64
	ledIn           int32
}

func newChecker(w *world) checker {
	c := checker{w: w, views: map[*partition.Partition]*view{}, resting: map[int32]map[int32][]record{}, damaged: map[int32]bool{}}
	for range w.shape.partitions {
		c.histories = append(c.histories, history{next: map[int64]int32{}, leaders: map[int32]int32{}})
	}
	return c
}

// read stands in the committed record for one that retention has deleted,
// and for one that is damaged, since a repair is to bring it back.
func (c *checker) read(l *log.Log, from, to int64) (records []record) {
	if from >= to {
		return nil
	}
	skipTo := func(offset int64) {
		if next := from + int64(len(records)); next < offset {
			records = append(records, c.deleted(l, offset)[next:min(offset, to)]...)
		}
	}
	skipTo(l.StartOffset())
	if l.Stalled() {
		defer l.Unstall()()
	}
	for next := from + int64(len(records)); next < to; next = from + int64(len(records)) {
		err := l.Scan(next, func(r log.Record) error {
			skipTo(min(r.Offset, to)) // a repair leaves out what every other replica has deleted
			if r.Offset < to {
				records = append(records, record{decode(r), r.LeaderEpoch})
			}
			return nil
		})
		committed, next := c.histories[l.TopicPartition().Partition].records, from+int64(len(records))
		if !errors.Is(err, log.ErrCorruptBatch) || next >= int64(len(committed)) && next < to {
			c.w.must(err)
			break
		}
		if next < to {
			records = append(records, committed[next])
		}
	}
	return records
}

// deleted returns the records below an offset, which retention must have been free to delete.
func (c *checker) deleted(l *log.Log, below int64) []record {
	h, kept := &c.histories[l.TopicPartition().Partition], c.w.shape.retentionBytes/int64(len(encode(value{}, c.w.clock())))
	if kept == 0 || below > min(h.highestEnd-kept, int64(len(h.records))) {
		c.w.violate(RetentionKeepsEnough, "%s lacks offset %d, and has reached %d", l.TopicPartition(), below-1, h.highestEnd)
	}
	return h.records[:below]
}

// contents is what a machine holds of a partition, whether it is up or down.
func (c *checker) contents(broker, index int32) []record {
	p := c.w.machines[broker].process
	if p == nil {
		return c.resting[broker][index]
	}
	l := p.logs.Get(log.TopicPartition{Topic: topic, Partition: index})
	if l == nil {
		return nil
	}
	return c.read(l, 0, l.EndOffset())
}

// lacks returns the first offset committed by that epoch which the records do not hold, or -1.
func (h *history) lacks(records []record, epoch int32) int {
	for offset, committed := range h.records {
		if h.committedIn[offset] <= epoch && (offset >= len(records) || records[offset] != committed) {
			return offset
		}
	}
	return -1
}

// inspect follows every event that may have changed a replica.
func (c *checker) inspect(p *process, r *partition.Partition) {
	w, l, index := c.w, r.Log(), r.ID().Partition
	h, v := &c.histories[index], c.views[r]
	if v == nil {
		v = &view{ledIn: -1}
		c.views[r] = v
	}
	start, mark, end := l.StartOffset(), l.HighWatermark(), l.EndOffset()
	if start > mark || mark > end {
		w.violate(OffsetsInOrder, "broker %d has %d, %d, %d in partition %d", p.id, start, mark, end, index)
	}
	h.highestEnd = max(h.highestEnd, end)
	if start > v.start {
		w.report["log starts advanced"]++
		c.deleted(l, start)
	}
	v.start = start
	if end < v.verified {
		w.violate(CommittedIsKept, "broker %d cuts partition %d from %d to %d", p.id, index, v.verified, end)
	}
	_, epoch := r.Leader()
	if r.Leading() && v.ledIn != epoch && epoch >= c.doubtfulBelow {
		v.ledIn = epoch
		w.tracef("broker %d leads partition %d in epoch %d from offset %d", p.id, index, epoch, end)
		w.report["leaderships taken"]++
		if leader := h.leaders[epoch]; leader != p.id {
			w.violate(OneLeaderPerEpoch, "broker %d leads partition %d in epoch %d, which is broker %d's", p.id, index, epoch, leader)
		}
		if offset := h.lacks(c.contents(p.id, index), epoch); offset >= 0 && !p.stale {
			w.violate(LeaderHasAll, "broker %d leads partition %d in epoch %d without offset %d, committed in epoch %d", p.id, index, epoch, offset, h.committedIn[offset])
		}
	}
	for i, found := range c.read(l, v.verified, mark) {
		switch offset := int(v.verified) + i; {
		case offset < len(h.records) && h.records[offset] != found:
			w.violate(OneValuePerOffset, "broker %d has %+v at offset %d of partition %d, where %+v was", p.id, found, offset, index, h.records[offset])
		case offset < len(h.records):
		case found.sequence < h.next[found.producer] && slices.ContainsFunc(h.records[:start], func(r record) bool { return r.value == found.value }):
			// Retention has deleted the first copy, and with it what a new replica could know of the producer.
			h.records, h.committedIn = append(h.records, found), append(h.committedIn, epoch)
		case found.sequence != h.next[found.producer]:
			w.violate(OnceAndInOrder, "partition %d commits %+v where sequence %d is due", index, found, h.next[found.producer])
		default:
			h.records, h.committedIn = append(h.records, found), append(h.committedIn, epoch)
			h.next[found.producer]++
		}
	}
	v.verified = mark
}

func (c *checker) acknowledged(index int32, offset int64, sent value) {
	c.w.report["records acknowledged"]++
	if h := c.histories[index]; offset >= int64(len(h.records)) || h.records[offset].value != sent {
		c.w.violate(AcknowledgedIsCommitted, "%+v at offset %d of partition %d", sent, offset, index)
	}
}

func (c *checker) stateWritten(index int32, old, next coordinatortest.State) {
	w, h := c.w, &c.histories[index]
	if next.ControllerEpoch != w.znodes().ControllerEpoch() {
		w.violate(DeposedIsPowerless, "controller %d wrote partition %d under controller %d", next.ControllerEpoch, index, w.znodes().ControllerEpoch())
	}
	c.highestEpoch = max(c.highestEpoch, next.LeaderEpoch)
	if next.LeaderEpoch < c.doubtfulBelow {
		return
	}
	if leader, known := h.leaders[next.LeaderEpoch]; (known && leader != next.Leader) || (next.Leader >= 0 && !slices.Contains(next.ISR, next.Leader)) {
		w.violate(OneLeaderPerEpoch, "partition %d goes from %+v to %+v", index, old, next)
	}
	h.leaders[next.LeaderEpoch] = next.Leader
	if len(next.ISR) >= len(w.assignments()[index].Replicas) && len(c.damaged)+w.znodes().Losses() == 0 {
		h.scarred = false
	}
	if len(old.ISR) == 0 && len(next.ISR) > 0 && next.PartitionEpoch > 0 {
		w.report["most complete logs elected"]++
	}
	for _, id := range next.ISR {
		// A loss that the controller has yet to act on will take the replica out again.
		if slices.Contains(old.ISR, id) || c.damaged[id] || w.znodes().HasLoss(id) || w.machines[id].stale {
			continue
		}
		if offset := h.lacks(c.contents(id, index), next.LeaderEpoch); offset >= 0 {
			w.violate(JoinerHasAll, "broker %d joins the ISR of partition %d without offset %d, committed in epoch %d", id, index, offset, h.committedIn[offset])
		}
	}
}

func (c *checker) stopping(p *process, lost damage) {
	logs := map[int32][]record{}
	if lost == nothingLost {
		for index := range int32(len(c.histories)) {
			logs[index] = c.contents(p.id, index)
		}
	} else {
		c.damaged[p.id] = true
		for index := range c.histories {
			c.histories[index].scarred = true
		}
	}
	c.resting[p.id] = logs
}

func (c *checker) registered(p *process) { delete(c.damaged, p.id) }

// survivable reports whether the cluster promises to lose nothing if this
// broker's disk goes now. Each partition needs another replica that holds every
// committed record and is there to stay. A leader that is alone in the ISR can commit
// an earlier leader's record unseen, so with a minimum ISR of 1 such a copy does not count.
func (c *checker) survivable(broker int32) bool {
	if c.w.hasStaleCopy() {
		return false
	}
	for index, a := range c.w.assignments() {
		if state := c.w.state(int32(index)); c.doubtfulBelow > 0 && (state.Restored || state.LeaderEpoch < c.doubtfulBelow) {
			return false // what it remembers may be all that tells of a rewind
		}
		h := &c.histories[index]
		if last := len(h.records) - 1; c.w.shape.minISR < 2 && last >= 0 && h.records[last].writtenIn != h.committedIn[last] {
			return false
		}
		if !slices.ContainsFunc(a.Replicas, func(id int32) bool {
			return id != broker && !c.w.machines[id].rotten && !slices.Contains(a.Adding, id) && !slices.Contains(a.Removing, id) &&
				h.lacks(c.contents(id, int32(index)), partition.LogEndQueryEpoch) < 0
		}) {
			return false
		}
	}
	return true
}

// unsettled says what the healed cluster has yet to do, if anything.
func (c *checker) unsettled() string {
	w := c.w
	for _, p := range w.producers {
		if p.acknowledgedAt < faultyPeriod {
			return fmt.Sprintf("producer %d has had no write to partition %d acknowledged", p.next.producer, p.partition)
		}
	}
	for index, a := range w.assignments() {
		state := w.state(int32(index))
		if a.Reassigning() || len(state.ISR) < len(a.Replicas) || state.Leader < 0 {
			return fmt.Sprintf("partition %d is %+v on %+v", index, state, a)
		}
		for _, m := range w.machines {
			if m.process == nil || !m.process.serving() || m.process.stopping {
				return fmt.Sprintf("broker %d is down", m.id)
			}
			if len(m.process.logs.StalledDirs()) > 0 {
				return fmt.Sprintf("the disk of broker %d is stalled", m.id)
			}
			if d := m.process.lastSeen.Detector; !m.process.member.TrustsZooKeeper() || d.Record().Pending {
				return fmt.Sprintf("broker %d waits for a recovery from a rewind", m.id)
			}
			if m.rotten {
				return fmt.Sprintf("broker %d has a damaged file", m.id)
			}
			if seen := m.process.metadata.Image().Partition(topic, int32(index)); seen == nil || seen.LeaderEpoch != state.LeaderEpoch || len(seen.ISR) != len(state.ISR) {
				return fmt.Sprintf("broker %d believes partition %d to be %+v, not %+v", m.id, index, seen, state)
			}
		}
	}
	if w.znodes().Losses()+len(c.damaged) > 0 {
		return "a loss has not been acted on"
	}
	return w.undeleted()
}

// compareReplicas demands the same bytes of every replica, through the last committed record.
func (c *checker) compareReplicas() {
	for index, a := range c.w.assignments() {
		var first []byte
		var start int64
		logOf := func(id int32) *log.Log {
			return c.w.machines[id].process.logs.Get(log.TopicPartition{Topic: topic, Partition: int32(index)})
		}
		for _, id := range a.Replicas {
			start = max(start, logOf(id).StartOffset())
		}
		for i, id := range a.Replicas {
			if offset := c.histories[index].lacks(c.contents(id, int32(index)), partition.LogEndQueryEpoch); offset >= 0 {
				c.w.violate(OneValuePerOffset, "in the end broker %d lacks offset %d of partition %d", id, offset, index)
			}
			raw := c.bytesOf(logOf(id), start, int64(len(c.histories[index].records)))
			if i == 0 {
				first = raw
			} else if !bytes.Equal(raw, first) {
				c.w.violate(OneValuePerOffset, "the bytes of partition %d differ on brokers %d and %d", index, a.Replicas[0], id)
			}
		}
	}
}

// bytesOf relies on each batch holding one record, and on all being of one size.
func (c *checker) bytesOf(l *log.Log, start, end int64) (raw []byte) {
	size := len(encode(value{}, c.w.clock()))
	for offset := start; offset < end; offset = start + int64(len(raw)/size) {
		fetched, err := l.Read(offset, int(end-offset)*size, log.ToLogEnd, true)
		c.w.must(err)
		chunk := make([]byte, fetched.Span.Len())
		c.w.must(fetched.Span.ReadInto(chunk))
		fetched.Span.Release()
		raw = append(raw, chunk...)
	}
	return raw
}
