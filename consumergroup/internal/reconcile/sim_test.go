package reconcile

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/coordinator/consumers"
	"github.com/klamm/klamm/log"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seedCount = flag.Uint64("seeds", 1500, "how many seeds to run")

	errLost    = errors.New("the reply was lost")
	errCrashed = errors.New("the coordinator crashed")
)

const (
	simGroup = "g"
	simKeys  = 3
	absent   = -1
)

func partitionOf(key int) log.TopicPartition {
	return log.TopicPartition{Topic: "t", Partition: int32(key)}
}

// tree is ZooKeeper. It is copied by value, for rewinds.
type tree struct {
	offsets  [simKeys]int64
	progress consumers.Progress
	version  int
	// distrusted stands for the signs of a rewind, which last until the progress is written.
	distrusted bool
}

// world is one journal partition, its coordinator, ZooKeeper, clients and an operator.
// Each action is one step of one of them, and a seed chooses the order.
type world struct {
	random *rand.Rand
	trace  []string
	counts map[string]int
	checker

	journal    []Record
	replicated int
	end        int64
	epoch      int32
	tree       tree
	snapshots  []tree
	away       bool

	state *State
	// version is the fence's, and the rest is what the coordinator has under way.
	version   int
	appending bool
	copy      *consumers.OffsetWrite
	copied    int
	check     []consumers.Change
	holds     []bool
	reads     []*fetch

	lastValue   int64
	committed   [simKeys]int64
	transaction []*operation
}

type fetch struct {
	read    Read
	began   int
	znodes  *tree
	answers Answers
	writes  []*Write
}

func (w *world) note(format string, args ...any) {
	w.counts[strings.Fields(format)[0]]++
	w.trace = append(w.trace, fmt.Sprintf("%4d ", w.now)+fmt.Sprintf(format, args...))
}

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

func (w *world) fresh() int64 {
	w.lastValue++
	return w.lastValue
}

func change(key int, value int64) Change {
	return Change{TopicPartition: partitionOf(key), Value: Value{Offset: value}, Delete: value == absent}
}

func spell(changes ...Change) (spelled []string) {
	for _, c := range changes {
		spelled = append(spelled, fmt.Sprintf("%d=%d", c.Partition, c.Offset))
	}
	return spelled
}

// commit repeats each offset as often as not, as a consumer with idle partitions does.
func (w *world) commit() {
	write := &Write{Kind: Commit, Group: simGroup}
	for _, key := range w.random.Perm(simKeys)[:1+w.random.IntN(simKeys)] {
		if w.committed[key] == 0 || w.chance(0.4) {
			w.committed[key] = w.fresh()
		}
		value := w.committed[key]
		if w.chance(0.05) {
			value = absent
		}
		write.Changes = append(write.Changes, change(key, value))
		w.submitted(key, value, write, w.away || w.tree.distrusted)
	}
	w.state.Submit(write)
	w.note("commit %v unchanged %v", spell(write.Changes...), write.unchanged)
}

func (w *world) clean() {
	key, queued := w.random.IntN(simKeys), w.state.Queued()
	if w.state.Clean(map[log.TopicPartition]bool{partitionOf(key): true}); w.state.Queued() > queued {
		w.submitted(key, absent, w.state.queue[queued], true)
		w.note("cleanup of %d", key)
	}
}

func (w *world) transact() {
	if len(w.transaction) == 0 {
		key, value := w.random.IntN(simKeys), w.fresh()
		write := &Write{Kind: Transaction, Group: simGroup, Changes: []Change{change(key, value)}}
		w.state.Submit(write)
		op := w.submitted(key, value, nil, true)
		op.open, op.record = true, write
		w.transaction = append(w.transaction, op)
		w.note("transaction %v", spell(write.Changes...))
		return
	}
	op := w.transaction[0]
	if op.marker == nil && op.record.finished || op.marker != nil && op.marker.finished && op.marker.err != nil {
		commits := op.record.err == nil && (op.marker != nil && op.marker.IsCommitMarker || op.marker == nil && w.chance(0.7))
		op.marker = &Write{Kind: Marker, IsCommitMarker: commits}
		if op.aborted = !commits; commits {
			op.write = op.marker
		}
		w.state.Submit(op.marker)
		w.note("marker commits %v", commits)
	} else if op.marker != nil && op.marker.finished {
		op.open, w.transaction = false, nil
	}
}

func (w *world) edit() {
	key, value := w.random.IntN(simKeys), w.fresh()
	if w.chance(0.2) {
		value = absent
	}
	w.tree.offsets[key] = value
	w.edited(key, value)
	w.note("edit %d to %d", key, value)
}

func (w *world) appendOrReplicate() {
	if w.appending {
		w.appending, w.replicated = false, len(w.journal)
		w.note("replicated")
		w.state.OnReplicated()
		return
	}
	for _, write := range w.state.NextAppend(time.Time{}) {
		if w.appending = true; write.Kind != TopicDeletion && w.now < faultySteps && w.chance(0.03) {
			w.note("dropped %v", spell(write.Changes...))
			w.state.OnDropped(write, errLost)
			continue
		}
		add := func(r Record) {
			r.Position = consumers.Position{LeaderEpoch: w.epoch, Offset: w.end}
			w.journal, w.end = append(w.journal, r), w.end+1
			w.note("appended %v, kind %d, %v, unchanged %v since %v", r.Position, r.Kind, spell(r.Change), r.Unchanged, r.Since)
		}
		for i, c := range write.Changes {
			r := Record{Kind: write.Kind, Group: simGroup, Change: c}
			if r.Since, r.Unchanged = write.Unchanged(i); write.Kind == Recommit || write.Kind == TopicDeletion {
				r.Kind = Commit
			}
			add(r)
		}
		if write.Kind == Marker {
			add(Record{Kind: Marker, Commits: write.IsCommitMarker})
		}
		w.counts[fmt.Sprint("kind-", write.Kind)]++
		w.state.OnAppended(write, w.journal[len(w.journal)-1].Position)
	}
}

// copyStep applies one change at a time, as if each had a multi of its own. The last brings the progress.
func (w *world) copyStep() {
	switch c := w.copy; {
	case c == nil:
		if w.copy, _ = w.state.NextCopy(w.random.IntN(2)); w.copy != nil {
			w.copied = 0
			w.note("copy %v %v", w.copy.Changes, w.copy.Progress)
		}
	case w.copied > len(c.Changes) || w.now < faultySteps && w.chance(0.05):
		if w.copied <= len(c.Changes) || w.now < faultySteps && w.chance(0.1) {
			c.Err = errLost
		}
		w.copy = nil
		w.note("copied with error %v", c.Err)
		w.state.OnCopied(c, false)
	case w.away:
	case w.tree.version < w.version:
		w.restart("reload")
	default:
		if w.copied < len(c.Changes) {
			if next := c.Changes[w.copied]; next.Delete {
				w.tree.offsets[next.Partition] = absent
			} else {
				w.tree.offsets[next.Partition] = next.Offset
			}
		} else {
			w.tree.progress, w.tree.distrusted = c.Progress, false
		}
		w.tree.version++
		w.version, w.copied = w.tree.version, w.copied+1
	}
}

func (w *world) checkStep() {
	switch {
	case len(w.check) == 0:
		w.check, w.holds = w.state.NextCheck(), nil
	case w.holds != nil:
		w.note("checked %v %v", w.check, w.holds)
		w.state.OnChecked(w.check, w.holds)
		w.check = nil
	case w.away:
		w.state.OnNotChecked()
		w.check = nil
	default:
		for _, c := range w.check {
			w.holds = append(w.holds, w.tree.offsets[c.Partition] == c.Offset)
		}
	}
}

func (w *world) fetchStep() {
	if len(w.reads) == 0 || len(w.reads) < 3 && w.chance(0.2) {
		if w.away || w.state.Attached() {
			w.reads = append(w.reads, &fetch{read: w.state.BeginRead(simGroup, nil), began: w.now})
		}
		return
	}
	f := w.reads[w.random.IntN(len(w.reads))]
	finish := func() {
		w.state.EndRead(f.read)
		w.reads = slices.DeleteFunc(w.reads, func(other *fetch) bool { return other == f })
	}
	switch {
	case f.answers != nil:
		if slices.ContainsFunc(f.writes, func(write *Write) bool { return !write.finished }) {
			return
		}
		w.note("fetched %v", f.answers)
		w.answered(f.answers, f.began, false)
		w.mirrored(f.writes)
		finish()
	case w.away:
		if answers, err := w.state.AnswerFromJournal(f.read); err == nil {
			w.note("recalled %v", answers)
			w.answered(answers, f.began, true)
		}
		finish()
	case !w.state.Attached():
		finish()
	case f.znodes == nil:
		f.znodes = new(w.tree)
	default:
		var stored []consumers.Stored
		for key, offset := range f.znodes.offsets {
			if offset != absent {
				stored = append(stored, consumers.Stored{Topic: "t", Partition: int32(key), Offset: offset})
			}
		}
		answers := FromZnodes(stored, time.Time{})
		if w.state.Differs(f.read, answers) && w.tree.version < w.version {
			w.restart("reload")
			return
		}
		f.answers, f.writes = answers, w.state.Answer(f.read, answers, true, time.Time{})
	}
}

func (w *world) attach() {
	if !w.state.Attached() && !w.away {
		w.version = w.tree.version
		checkpoint := consumers.Checkpoint{Progress: w.tree.progress, ZnodesTrusted: !w.tree.distrusted, Adopted: func(string) bool { return true }}
		w.note("attach %+v", w.tree)
		w.state.Attach(checkpoint, nil, nil)
		w.tree.distrusted = w.tree.distrusted && w.state.NeedsCopy()
	}
}

// restart stands for a crash, a failover and a reload. What was not replicated may be lost.
func (w *world) restart(why string) {
	w.note(why+" in epoch %d", w.epoch+1)
	if w.state != nil {
		w.state.Close(errCrashed)
	}
	if w.chance(0.5) && w.replicated < len(w.journal) {
		w.end, w.journal = w.journal[w.replicated].Position.Offset, w.journal[:w.replicated]
	}
	w.replicated, w.epoch = len(w.journal), w.epoch+1
	w.appending, w.copy, w.check, w.reads = false, nil, nil, nil
	w.state = New(func() bool { return w.away })
	for _, r := range w.journal {
		w.state.Replay(r)
	}
	w.disturbed()
	w.attach()
}

func (w *world) toggleOutage() {
	w.away = !w.away
	w.note("outage %v", w.away)
	w.disturbed()
	w.state.AckWaitersIfUnavailable()
}

func (w *world) rewind() {
	if len(w.snapshots) == 0 || w.chance(0.6) {
		w.snapshots = append(w.snapshots, w.tree)
		return
	}
	at := w.random.IntN(len(w.snapshots))
	w.tree, w.snapshots = w.snapshots[at], w.snapshots[:at+1]
	w.tree.distrusted, w.holds = true, nil
	w.note("rewind to %+v", w.tree)
	w.rewound()
}

// compact keeps the last record of each key, as the cleaner does well behind the end of the log.
func (w *world) compact() {
	if !w.quiet() || len(w.transaction) > 0 {
		return
	}
	last := map[int32]int64{}
	for _, r := range w.journal {
		if r.Kind == Commit || r.Kind == ImportZnodeEdit {
			last[r.Change.Partition] = r.Position.Offset
		}
	}
	w.journal = slices.DeleteFunc(w.journal, func(r Record) bool { return r.Kind != Marker && r.Position.Offset < last[r.Change.Partition] })
	w.replicated = len(w.journal)
	w.note("compacted")
}

func (w *world) quiet() bool {
	s := w.state
	return s.Attached() && !w.away && !w.appending && s.Queued() == 0 && w.copy == nil && !s.NeedsCopy() && len(w.check) == 0 && !s.NeedsCheck() && !w.tree.distrusted
}

const faultySteps = 600

func simulate(seed uint64, counts map[string]int) (err error) {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), counts: counts}
	w.tree = tree{offsets: [simKeys]int64{absent, absent, absent}, progress: consumers.Progress{All: consumers.Start, Commits: consumers.Start}}
	w.checker = newChecker()
	w.restart("start")
	work := []func(){w.appendOrReplicate, w.copyStep, w.copyStep, w.checkStep, w.attach, w.fetchStep}
	events := []func(){w.commit, w.commit, w.commit}
	for _, event := range []func(){w.clean, w.transact, w.edit, w.toggleOutage, w.rewind, w.compact, func() { w.restart("crash") }} {
		events = append(events, slices.Repeat([]func(){event}, w.random.IntN(3))...)
	}
	pace := []float64{0.03, 0.1, 0.3}[w.random.IntN(3)]
	for ; w.violation == nil; w.now++ {
		switch healing := w.now >= faultySteps; {
		case healing && w.away:
			w.toggleOutage()
		case healing && len(w.transaction) > 0 && w.chance(0.2):
			w.transact()
		case w.now == faultySteps+100 && w.tree.distrusted: // the cluster has noticed the rewind by other signs
			w.restart("recovery")
		case w.now > 10*faultySteps:
			w.violate("it never settles")
		case w.now >= faultySteps+200 && w.quiet() && len(w.transaction) == 0 && w.agree():
			return nil
		case !healing && w.chance(pace):
			events[w.random.IntN(len(events))]()
		default:
			work[w.random.IntN(len(work))]()
		}
		w.observe(w.tree.offsets, w.quiet(), len(w.state.cleanups) > 0)
	}
	return fmt.Errorf("%w\n%s", w.violation, strings.Join(w.trace[max(0, len(w.trace)-60):], "\n"))
}

// agree reports whether the znodes hold what a Kafka coordinator would read from the journal, and that no count has leaked.
func (w *world) agree() bool {
	successor := New(func() bool { return true })
	for _, r := range w.journal {
		successor.Replay(r)
	}
	for key, offset := range w.tree.offsets {
		e := successor.group(simGroup).entry(partitionOf(key))
		if !e.agrees(Fetched{Value: Value{Offset: offset}, Found: offset != absent}) {
			return false
		}
	}
	for _, e := range w.state.group(simGroup).entries {
		if e.pendingWrites != 0 || e.pendingOffsetChanges != 0 || e.pendingCleanups != 0 || e.copyState != inSync {
			return false
		}
	}
	return w.state.backlog == 0
}

func TestSimulation(t *testing.T) {
	counts := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		if err := simulate(seed, counts); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%9d %s", counts[name], name)
	}
	wanted := []string{"crash", "edit", "outage", "rewind", "reload", "compacted", "recalled", "checked", "cleanup", "marker", fmt.Sprint("kind-", Recommit), fmt.Sprint("kind-", ImportZnodeEdit)}
	for _, name := range wanted {
		if counts[name] == 0 && *seedCount >= 100 {
			t.Errorf("no run had any %s", name)
		}
	}
}
