package offsets

import (
	"context"
	"time"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/log"
)

// Fetched is the answer for one partition.
type Fetched struct {
	Value
	Found bool
	// Unstable says that a commit or a transaction under way may change it.
	Unstable bool
	// Err is set if the znode does not hold a number.
	Err error
}

// FromZnode is the answer that a znode gives with no help from the journal.
func FromZnode(stored coordinator.StoredOffset, now time.Time) Fetched {
	return Fetched{
		Value: Value{Offset: stored.Offset, LeaderEpoch: -1, CommitTime: now.UnixMilli(), ExpireTime: -1},
		Found: stored.Err == nil, Err: stored.Err,
	}
}

// Fetch answers from the znodes, for the partitions listed in only by topic, or
// for all if only is nil. Partitions with nothing to say may be left out.
//
// What someone else changed there is journalled, so that a Kafka broker taking
// over would see it too. That is done only for a group that has offsets in the
// journal or is joined: looking at a ZooKeeper-era group does not adopt it.
func (l *Ledger) Fetch(ctx context.Context, group string, only map[string][]int32, joined bool) (map[log.TopicPartition]Fetched, error) {
	l.mu.Lock()
	b, began := l.book(group), l.clock
	b.readers++
	l.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, l.options.Timeout)
	defer cancel()
	stored, err := l.options.Znodes.Offsets(ctx, group, only)

	var answers map[log.TopicPartition]Fetched
	var writes Writes
	l.mu.Lock()
	if err == nil {
		answers, writes = l.compare(b, began, only, stored, joined || b.inUse())
	}
	l.release(b)
	l.mu.Unlock()
	if err != nil {
		return nil, err
	}
	for _, w := range writes {
		// The znode's word stands even if the journal cannot be told just now.
		if err := w.Wait(ctx); err != nil && w.kind != kindMirror {
			return nil, err
		}
	}
	return answers, nil
}

// compare sets a reading of the znodes, begun at the given time, against memory.
func (l *Ledger) compare(b *book, began uint64, only map[string][]int32, stored []coordinator.StoredOffset, adopt bool) (map[log.TopicPartition]Fetched, Writes) {
	answers, now := make(map[log.TopicPartition]Fetched, len(stored)), time.Now()
	for _, o := range stored {
		answers[log.TopicPartition{Topic: o.Topic, Partition: o.Partition}] = FromZnode(o, now)
	}
	for _, tp := range b.among(only) {
		if _, ok := answers[tp]; !ok {
			answers[tp] = Fetched{}
		}
	}

	var outside []Change
	var overtaken bool
	for tp, answer := range answers {
		e := b.entries[tp]
		if e == nil {
			e = &entry{}
		}
		if e.owed && !e.writing {
			l.markDirty(e) // the barrier below offers it to ZooKeeper again
		}
		switch {
		case e.dirty || e.writing || e.changed > began:
			answer, overtaken = Fetched{Value: e.value, Found: e.present}, true
		case answer.Err != nil:
		case answer.Found == e.present && (!e.present || answer.Offset == e.value.Offset):
			answer.Value = e.value
		case e.mirrored > began: // either may be the newer; the next reading will tell
		case adopt && e.pending == 0: // or else our record would overrule the one under way
			outside = append(outside, Change{TopicPartition: tp, Value: answer.Value, Delete: !answer.Found})
		}
		answer.Unstable = e.pending > 0
		answers[tp] = answer
	}
	if len(outside) > 0 {
		l.options.Logger.Info().Str("group", b.group).Int("partitions", len(outside)).Msg("taking over offsets that were changed in ZooKeeper")
	}
	writes := l.submitSplit(b.group, kindMirror, outside)
	if overtaken {
		// Memory may speak only for a leader: a successor could have moved on.
		writes = append(writes, l.barrier())
	}
	return answers, writes
}

// among lists the book's entries that only names, or all if it is nil.
func (b *book) among(only map[string][]int32) (found []log.TopicPartition) {
	if only == nil {
		for tp := range b.entries {
			found = append(found, tp)
		}
	}
	for topic, partitions := range only {
		for _, partition := range partitions {
			if tp := (log.TopicPartition{Topic: topic, Partition: partition}); b.entries[tp] != nil {
				found = append(found, tp)
			}
		}
	}
	return found
}

func (l *Ledger) release(b *book) {
	if b.readers--; b.readers > 0 {
		return
	}
	for _, e := range b.entries {
		l.forgetIfUnused(e)
	}
	if len(b.entries) == 0 {
		delete(l.books, b.group)
	}
}
