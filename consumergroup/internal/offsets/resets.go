package offsets

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/log"
)

// A reset is an edit of the znodes, or a commit from outside the group's membership, that changes a group
// which has offsets. Each is noted. Consumers that assign partitions to themselves commit from outside too,
// and the protocol does not tell them from a tool. So a client that keeps moving the same offsets forward is
// taken for a consumer: a last note withdraws its earlier ones, and it gets no more.

const (
	// consumerRepeats is how often a client must have moved an offset on that it had set itself, to count as a consumer.
	consumerRepeats = 8
	// runPause ends a client's run of forward commits.
	runPause = 10 * time.Minute
	// maxRuns bounds the runs that one Store remembers.
	maxRuns = 20_000
	// resetPause is the longest pause between two requests or edits of one reset.
	resetPause = time.Minute
	// maxResetSteps bounds the notes that a search holds.
	maxResetSteps = 100_000
)

// toolPrefixes begin the client ids of klamm's commands and of Kafka's admin client, which never consume.
var toolPrefixes = []string{"klamm at ", "adminclient-"}

// resetNote is one request or one reading of edits, or a part of it.
type resetNote struct {
	At int64  `json:"at"`
	By string `json:"by,omitempty"`
	// OnlyAdds says that all its offsets are the first for their partitions.
	OnlyAdds bool    `json:"only_adds,omitempty"`
	Offsets  []noted `json:"offsets,omitempty"`
	// ConsumerSince, if set, withdraws By's notes from that time on.
	ConsumerSince int64 `json:"consumer_since,omitempty"`
}

func resetPrefix(group string) string {
	digest := sha256.Sum256([]byte(group))
	return "klamm.reset:" + hex.EncodeToString(digest[:16]) + ":"
}

// run is one client's forward commits to one group. Times are Unix milliseconds.
type run struct {
	since, last int64
	repeats     int
}

var runSeed = maphash.MakeSeed()

// noteIfReset comes before a commit from outside is submitted, or before edits take effect. The caller holds the lock.
func (s *Store) noteIfReset(state *reconcile.State, w *reconcile.Write) {
	if !state.HasCommitted(w.Group) {
		return
	}
	now := time.Now().UnixMilli()
	submit := func(note resetNote) {
		state.Submit(&reconcile.Write{Kind: reconcile.Membership, Records: noteRecords(resetPrefix(w.Group), note), Deadline: w.Deadline})
	}
	if w.Outsider != "" && !slices.ContainsFunc(toolPrefixes, func(prefix string) bool { return strings.HasPrefix(w.Outsider, prefix) }) {
		r, grew := s.extendRun(state, w, now)
		if grew && r.repeats == consumerRepeats {
			submit(resetNote{At: now, By: w.Outsider, ConsumerSince: r.since})
		}
		if r.repeats >= consumerRepeats {
			return
		}
	}
	var parts [][]noted
	onlyAdds, bytes := true, maxNoteBytes
	for _, c := range w.Changes {
		was, found := state.Committed(w.Group, c.TopicPartition)
		n := noted{Topic: c.Topic, Partition: c.Partition, Offset: -1, To: c.Offset}
		if found {
			n.Offset, n.LeaderEpoch, n.Metadata = was.Offset, was.LeaderEpoch, []byte(was.Metadata)
		}
		if c.Delete {
			n.To = -1
		}
		if n.Offset == n.To {
			continue
		}
		if bytes >= maxNoteBytes {
			parts, bytes = append(parts, nil), 0
		}
		parts[len(parts)-1] = append(parts[len(parts)-1], n)
		onlyAdds, bytes = onlyAdds && !found, bytes+noteBytes("", c.Topic, was.Metadata)
	}
	for _, offsets := range parts {
		submit(resetNote{At: now, By: w.Outsider, OnlyAdds: onlyAdds, Offsets: offsets})
	}
}

// extendRun adds a commit to its client's run, and says whether it was a repeat. One that moves an offset back ends the run.
func (s *Store) extendRun(state *reconcile.State, w *reconcile.Write, now int64) (r run, repeat bool) {
	key := maphash.Comparable(runSeed, [2]string{w.Group, w.Outsider})
	r, known := s.runs[key]
	if !known || now-r.last > runPause.Milliseconds() {
		r, known = run{since: w.Changes[0].CommitTime}, false
	}
	for _, c := range w.Changes {
		was, found := state.Committed(w.Group, c.TopicPartition)
		if found && c.Offset < was.Offset {
			delete(s.runs, key)
			return run{}, false
		}
		repeat = repeat || known && found && c.Offset > was.Offset && was.CommitTime >= r.since
	}
	if repeat {
		r.repeats++
	}
	if s.runs == nil || !known && len(s.runs) >= maxRuns {
		s.runs = map[uint64]run{}
	}
	r.last = now
	s.runs[key] = r
	return r, repeat
}

// Reset is a group's last reset. By is "" for edits of the znodes.
type Reset struct {
	At    time.Time
	By    string
	Moves []Move
}

// Move is what a reset did to one offset. An offset of -1 is none, and Metadata is that of From.
type Move struct {
	Topic     string
	Partition int32
	From, To  int64
	Metadata  []byte
}

// LastReset has no Moves if the journal shows none.
func (s *Store) LastReset(ctx context.Context, group string) (Reset, error) {
	// This finds the edits that nobody has read yet.
	if _, err := s.FetchWithFallback(ctx, group, nil, false); err != nil {
		return Reset{}, err
	}
	h := newHistory(group)
	err := s.scan(ctx, h.add)
	return h.lastReset(), err
}

// history follows one group through the journal.
type history struct {
	group, prefix string
	steps         []step
	// offsets holds each partition's latest offset, or the one that a note has announced.
	offsets map[log.TopicPartition]int64
	// deletedAt is the journal offset at which a partition's offset was last deleted other than by an edit. Earlier
	// notes of it no longer count, since they may be of another topic of that name.
	deletedAt map[log.TopicPartition]int64
	// consumed says that a commit which is no reset has moved an offset since the last note.
	consumed bool
}

type step struct {
	resetNote
	position      int64
	afterConsumer bool
}

func newHistory(group string) *history {
	return &history{group: group, prefix: resetPrefix(group), offsets: map[log.TopicPartition]int64{}, deletedAt: map[log.TopicPartition]int64{}}
}

func (h *history) add(record log.Record) {
	if strings.HasPrefix(record.Label, h.prefix) {
		h.addNote(record)
		return
	}
	if version := leadingInt16(record.Key); record.Control || version < 0 || version > offsetKeyVersion {
		return
	}
	group, c, err := decodeOffset(record)
	if err != nil || group != h.group {
		return
	}
	switch known, found := h.offsets[c.TopicPartition]; {
	case record.Label == mirrorLabel:
	case c.Delete:
		h.deletedAt[c.TopicPartition] = record.Offset
		if found && len(h.offsets) == 1 { // the group is gone, and a later one of that id has another past
			h.steps = nil
		}
	case !found || known != c.Offset:
		h.consumed = true
	}
	h.set(c.TopicPartition, c.Offset, c.Delete)
}

func (h *history) set(tp log.TopicPartition, offset int64, deleted bool) {
	if deleted {
		delete(h.offsets, tp)
	} else {
		h.offsets[tp] = offset
	}
}

func (h *history) addNote(record log.Record) {
	var note resetNote
	if !readNote(record, h.prefix, &note) {
		return
	}
	if note.ConsumerSince != 0 {
		h.steps = slices.DeleteFunc(h.steps, func(s step) bool { return s.By == note.By && s.At >= note.ConsumerSince })
		return
	}
	for _, n := range note.Offsets {
		h.set(n.topicPartition(), n.To, n.To < 0)
	}
	if len(h.steps) == maxResetSteps {
		h.steps = h.steps[1:]
	}
	h.steps, h.consumed = append(h.steps, step{note, record.Offset, h.consumed}), false
}

// lastReset joins the last steps, for as long as one client made them in quick succession, with no
// consumer's commit in between and no partition twice.
func (h *history) lastReset() (reset Reset) {
	var joined []step
	seen := map[log.TopicPartition]bool{}
	for _, s := range slices.Backward(h.steps) {
		s.Offsets = slices.DeleteFunc(s.Offsets, func(n noted) bool { return h.deletedAt[n.topicPartition()] > s.position })
		if len(s.Offsets) == 0 {
			continue
		}
		if len(joined) > 0 {
			next := joined[len(joined)-1]
			repeats := slices.ContainsFunc(s.Offsets, func(n noted) bool { return seen[n.topicPartition()] })
			if repeats || next.afterConsumer || next.By != s.By || next.At-s.At > resetPause.Milliseconds() {
				break
			}
		}
		for _, n := range s.Offsets {
			seen[n.topicPartition()] = true
		}
		joined = append(joined, s)
	}
	// Offsets that were only added before the first one moved were setting the group up.
	for slices.ContainsFunc(joined, func(s step) bool { return !s.OnlyAdds }) && joined[len(joined)-1].OnlyAdds {
		joined = joined[:len(joined)-1]
	}
	moves := map[log.TopicPartition]Move{}
	for _, s := range joined {
		reset.At, reset.By = time.UnixMilli(s.At), s.By
		for _, n := range s.Offsets {
			moves[n.topicPartition()] = Move{n.Topic, n.Partition, n.Offset, n.To, n.Metadata}
		}
	}
	reset.Moves = slices.SortedFunc(maps.Values(moves), func(a, b Move) int {
		return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return reset
}
