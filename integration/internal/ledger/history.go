// Package ledger loads a topic, writes down everything the brokers answer, and
// checks afterwards that they kept their promises. It assumes acks=all, no unclean
// election, and a topic that nothing else writes to or trims.
//
// A Load is driven from the test's goroutine. Check is a pure function.
package ledger

import (
	"fmt"
	"slices"
)

// Outcome is what a producer knows of a write.
type Outcome int8

// A timeout, a lost connection and most errors leave the outcome unknown.
const (
	Unknown Outcome = iota
	Acknowledged
	Rejected
)

// Value identifies a record. No two writes share one.
type Value struct {
	Writer int // each has its own number, and counts its values from 0
	Count  int
}

func (v Value) String() string { return fmt.Sprintf("%d:%d", v.Writer, v.Count) }

// Write is one answer about one value. A value that was sent again has several.
type Write struct {
	Value   Value
	Outcome Outcome
	Offset  int64 // if acknowledged
	Ordered bool  // sent by an idempotent producer
}

// Record is a value at its offset.
type Record struct {
	Offset int64
	Value  Value
	Epoch  int32 // of the leader that wrote it
}

// Answer is what a leader said the latest offset was.
type Answer struct {
	Offset        int64
	Broker, Epoch int32
	Java          bool // the broker was Apache Kafka
}

func (a Answer) String() string {
	return fmt.Sprintf("%d (broker %d, epoch %d)", a.Offset, a.Broker, a.Epoch)
}

// History is all that clients saw of one partition.
type History struct {
	Writes     []Write
	Consumed   []Record // by one consumer, in order, while faults went on
	Latest     []Answer // in the order they were given
	BadReplies []string // replies that were wrong in themselves
	Final      []Record // the whole partition, after healing
}

// Anomaly is a kind of broken promise.
type Anomaly string

// What Check looks for.
const (
	Lost          Anomaly = "an acknowledged write is lost"
	Moved         Anomaly = "an acknowledged write is not at the offset it was given"
	Duplicated    Anomaly = "a value is stored twice"
	Reordered     Anomaly = "an idempotent producer's values are out of order"
	Resurrected   Anomaly = "a rejected write is stored"
	Invented      Anomaly = "a value is stored that nobody sent"
	Gap           Anomaly = "the log skips or repeats an offset"
	Rewritten     Anomaly = "a consumer saw a record that the log no longer holds"
	Skipped       Anomaly = "a consumer skipped a record or went backwards"
	OffsetFell    Anomaly = "the latest offset decreased"
	ReplyWasWrong Anomaly = "a reply was wrong"
)

// Findings holds the instances of each anomaly that was found.
type Findings map[Anomaly][]string

func (f Findings) add(anomaly Anomaly, format string, args ...any) {
	f[anomaly] = append(f[anomaly], fmt.Sprintf(format, args...))
}

// Check returns every broken promise in the history.
func Check(h History) Findings {
	found := Findings{}
	stored := checkFinalLog(h, found)
	for _, w := range h.Writes {
		offset, ok := stored[w.Value]
		switch {
		case w.Outcome == Acknowledged && !ok:
			found.add(Lost, "%v at offset %d", w.Value, w.Offset)
		case w.Outcome == Acknowledged && offset != w.Offset:
			found.add(Moved, "%v was given %d and is at %d", w.Value, w.Offset, offset)
		case w.Outcome == Rejected && ok:
			found.add(Resurrected, "%v at offset %d", w.Value, offset)
		}
	}
	next := int64(0)
	for _, r := range h.Consumed {
		if r.Offset != next {
			found.add(Skipped, "offset %d came when %d was due", r.Offset, next)
		}
		next = r.Offset + 1
		if offset, ok := stored[r.Value]; !ok || offset != r.Offset {
			found.add(Rewritten, "%v at offset %d", r.Value, r.Offset)
		}
	}
	checkLatest(h, found)
	for _, reply := range h.BadReplies {
		found.add(ReplyWasWrong, "%s", reply)
	}
	return found
}

func checkLatest(h History, found Findings) {
	var previous Answer
	var epoch int32
	for _, answer := range h.Latest {
		first := answer.Epoch > epoch
		epoch = max(epoch, answer.Epoch)
		if answer.Offset < previous.Offset {
			// Kafka reads the high watermark for its answer, and again to see whether it
			// has caught up. Its log must still have held all that was shown before.
			if first && answer.Java && answer.Offset >= 0 && epochStart(h.Final, answer.Epoch) >= previous.Offset {
				continue
			}
			found.add(OffsetFell, "from %v to %v", previous, answer)
		}
		previous = answer
	}
	if end := int64(len(h.Final)); end < previous.Offset {
		found.add(OffsetFell, "from %v to %d, where the log ends", previous, end)
	}
}

func epochStart(final []Record, epoch int32) int64 {
	if i := slices.IndexFunc(final, func(r Record) bool { return r.Epoch >= epoch }); i >= 0 {
		return final[i].Offset
	}
	return int64(len(final))
}

// checkFinalLog returns where each value is first stored.
func checkFinalLog(h History, found Findings) map[Value]int64 {
	ordered := map[Value]bool{}
	for _, w := range h.Writes {
		ordered[w.Value] = w.Ordered
	}
	stored := map[Value]int64{}
	nextCount := map[int]int{}
	next := int64(0)
	for _, r := range h.Final {
		if r.Offset != next {
			found.add(Gap, "offset %d is where %d belongs", r.Offset, next)
		}
		next = r.Offset + 1
		if first, ok := stored[r.Value]; ok {
			found.add(Duplicated, "%v at offsets %d and %d", r.Value, first, r.Offset)
			continue
		}
		stored[r.Value] = r.Offset
		if inOrder, sent := ordered[r.Value]; !sent {
			found.add(Invented, "%v at offset %d", r.Value, r.Offset)
		} else if inOrder && r.Value.Count < nextCount[r.Value.Writer] {
			found.add(Reordered, "%v at offset %d", r.Value, r.Offset)
		}
		nextCount[r.Value.Writer] = r.Value.Count + 1
	}
	return stored
}
