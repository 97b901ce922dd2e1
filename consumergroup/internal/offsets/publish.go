package offsets

import (
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/log"
)

// maxSpareChanges bounds what a ledger keeps of one round's memory for the next.
const maxSpareChanges = 512

func (l *Ledger) wakePublisher() {
	l.behind = true
	if !l.publishing && l.life.Err() == nil {
		l.publishing = true
		l.workers.Go(l.publish)
	}
}

// copyRound is one attempt to bring the znodes up to date. However often an
// offset was committed since the last, its znode is written once.
type copyRound struct {
	entries []*entry
	changes []coordinator.OffsetChange
	reached coordinator.Progress
	writes  []*Write
	began   time.Time
}

// publish copies what is dirty to the znodes until nothing is.
func (l *Ledger) publish() {
	for failures := 0; ; {
		round, ok := l.beginRound()
		if !ok {
			return
		}
		refused, err := l.lease.Write(l.life, round.changes, round.reached)
		if l.life.Err() != nil {
			err = ErrClosed
		} else if err != nil && failures == 0 {
			l.options.Logger.Warn().Err(err).Msg("cannot write offsets to ZooKeeper; commits fail until it works again")
		} else if err == nil && failures > 0 {
			l.options.Logger.Info().Msg("offsets reach ZooKeeper again")
		}
		for _, why := range refused {
			l.options.Logger.Error().Err(why).Int("znodes", len(refused)).Msg("ZooKeeper refuses a change to an offset znode")
			break
		}
		l.endRound(round, refused, err)
		if err == nil {
			failures = 0
			continue
		}
		l.pause(failures)
		failures++
	}
}

func (l *Ledger) beginRound() (copyRound, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.behind || l.life.Err() != nil {
		l.publishing = false
		l.stir()
		return copyRound{}, false
	}
	round := copyRound{
		entries: l.dirty, changes: slices.Grow(l.spare[:0], len(l.dirty))[:len(l.dirty)], reached: l.reached, writes: l.waiting, began: time.Now(),
	}
	l.dirty, l.waiting, l.behind = nil, nil, false
	for i, e := range round.entries {
		e.dirty, e.writing = false, true
		round.changes[i] = coordinator.OffsetChange{
			Group: e.book.group, Topic: e.tp.Topic, Partition: e.tp.Partition, Offset: e.value.Offset, Delete: !e.present,
		}
	}
	return round, true
}

func (l *Ledger) endRound(round copyRound, refused map[int]error, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stalled, l.behind = err, l.behind || err != nil
	l.clock++
	for i, e := range round.entries {
		e.writing, e.changed = false, l.clock
		if err != nil {
			l.markDirty(e)
		} else if e.owed && !e.dirty && refused[i] == nil {
			e.owed = false
		}
		l.forgetIfUnused(e)
	}
	if len(refused) > 0 {
		blame(round, refused)
	}
	if cap(round.changes) <= maxSpareChanges {
		l.spare = round.changes
	}
	l.expectCrowd(round)
	l.finishAll(round.writes, err)
}

// blame tells each write which of its changes were refused.
func blame(round copyRound, refused map[int]error) {
	reasons := make(map[*entry]error, len(refused))
	for i, why := range refused {
		reasons[round.entries[i]] = why
	}
	for _, w := range round.writes {
		for _, e := range w.entries {
			if why := reasons[e]; why != nil {
				if w.refused == nil {
					w.refused = map[log.TopicPartition]error{}
				}
				w.refused[e.tp] = why
			}
		}
	}
}

// barrier returns a write that succeeds once a fenced multi begun after this
// moment has: the znodes then hold all that memory does now, and the term still ran.
func (l *Ledger) barrier() *Write {
	w := &Write{}
	l.begin(w)
	if l.life.Err() != nil {
		l.finish(w, ErrClosed)
		return w
	}
	l.waiting = append(l.waiting, w)
	l.wakePublisher()
	return w
}
