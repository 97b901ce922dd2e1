package sim

import (
	"math"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/coordinatortest"
	"github.com/klamm/klamm/coordinator/rewind"
)

// copyZooKeeper puts ZooKeeper back to this moment later on: at once, as when it forgets a commit, or seconds later.
func (w *world) copyZooKeeper(*machine) bool {
	taken, then := w.now, w.zooKeeper.Copy()
	var look func()
	look = func() {
		switch {
		case w.now >= faultyPeriod:
		case w.rewindIsSurvivable(then.History()):
			w.rewindTo(then, taken)
		default:
			w.after(w.between(0, 100*time.Millisecond), look)
		}
	}
	w.after(w.between(0, pick(w, 10*time.Millisecond, time.Second, 6*time.Second)), look)
	return true
}

// rewindIsSurvivable reports whether the cluster promises to lose nothing. The brokers that saw
// none of what is forgotten cannot know better, so they must be too few to commit a record.
// And a rewind takes with it what the controller needs after the loss of a disk.
func (w *world) rewindIsSurvivable(then rewind.History) bool {
	if slices.ContainsFunc(w.checker.histories, func(h history) bool { return h.scarred }) {
		return false
	}
	if w.shape.minISR < 2 && w.checker.logsDiverge() {
		return false // after a kill, nothing may show which of them a lone leader committed
	}
	unaware := 0
	for _, m := range w.machines {
		if m.memory == nil || then.Covers(m.memory.Seen().Stamp) {
			unaware++
		}
	}
	return unaware < w.shape.minISR
}

func (w *world) rewindTo(then coordinatortest.Copy, taken time.Duration) {
	w.tracef("FAULT ZooKeeper goes back to %v", taken)
	w.report["rewinds"]++
	sessionsSurvive := w.chance(0.5)
	if sessionsSurvive && w.chance(0.3) {
		w.killAll(nil)
	}
	w.zooKeeper.Restore(then, sessionsSurvive, w.between(0, sessionTimeout))
	w.checker.doubtfulBelow = math.MaxInt32
}

func (c *checker) logsDiverge() bool {
	for index := range int32(len(c.histories)) {
		var longest []record
		for _, m := range c.w.machines {
			records := c.contents(m.id, index)
			if len(records) > len(longest) {
				records, longest = longest, records
			}
			if !slices.Equal(records, longest[:len(records)]) {
				return true
			}
		}
	}
	return false
}
