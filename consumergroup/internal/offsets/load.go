package offsets

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/log"
)

// replay rebuilds a ledger from its journal.
type replay struct {
	ledger   *Ledger
	groups   map[string]*kmsg.GroupMetadataValue
	progress coordinator.Progress
	// expected is the offset of the next record past progress.
	expected int64
	// compacted says that some of those are gone, and perhaps a deletion with them.
	compacted bool
	skipped   int
}

// Load replays a journal partition and returns its offsets and the last record
// of each group. It reads no offset znode; those that lag behind the journal,
// after a crash or a spell under Kafka, are brought up to date in the background.
// The ledger lives until Close, whatever becomes of ctx.
func Load(ctx context.Context, options Options) (*Ledger, map[string]*kmsg.GroupMetadataValue, error) {
	lease, progress, err := options.Znodes.Lease(ctx, options.Term)
	if err != nil {
		return nil, nil, err
	}
	l := &Ledger{
		options: options, lease: lease, epoch: options.Term.LeaderEpoch, reached: progress,
		books: map[string]*book{}, open: map[int64][]pendingChange{}, stirred: make(chan struct{}, 1),
	}
	r := replay{ledger: l, groups: map[string]*kmsg.GroupMetadataValue{}, progress: progress, expected: progress.Offset + 1}
	err = options.Journal.Scan(options.Term.Partition, func(record log.Record) error {
		r.visit(record)
		return ctx.Err()
	})
	if err != nil {
		return nil, nil, fmt.Errorf("reading the journal: %w", err)
	}
	if r.compacted {
		if err := r.dropOrphans(ctx); err != nil {
			return nil, nil, err
		}
	}
	for _, e := range l.dirty {
		e.owed = true
	}
	l.life, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	l.mu.Lock()
	defer l.mu.Unlock()
	// A restored position is written even if it is current, so that the next term continues it.
	if l.reached != progress || (progress.Offset >= 0 && !lease.Continues()) {
		l.wakePublisher()
	}
	return l, r.groups, nil
}

func (r *replay) visit(record log.Record) {
	position := coordinator.Progress{LeaderEpoch: record.LeaderEpoch, Offset: record.Offset}
	ahead := r.progress.Before(position)
	if ahead {
		r.compacted = r.compacted || (r.progress.Offset >= 0 && record.Offset > r.expected)
		r.ledger.reached, r.expected = position, record.Offset+1
	}
	if err := r.apply(record, ahead); err != nil {
		if r.skipped++; r.skipped == 1 {
			r.ledger.options.Logger.Warn().Err(err).Int64("offset", record.Offset).Msg("skipping journal records that cannot be read; this is the first")
		}
	}
}

func (r *replay) apply(record log.Record, ahead bool) error {
	l := r.ledger
	switch version := leadingInt16(record.Key); {
	case version < 0 || (record.Control && len(record.Key) < 4):
		return errShortRecord
	case record.Control:
		if kind := leadingInt16(record.Key[2:]); kind == markerCommit || kind == markerAbort {
			l.endTransaction(record.ProducerID, kind == markerCommit, ahead)
		}
	case version <= offsetKeyVersion:
		group, change, err := decodeOffset(record)
		if err != nil {
			return err
		}
		if e := l.book(group).entry(change.TopicPartition); record.Transactional {
			e.pending++
			l.hold(record.ProducerID, e, change, record.Offset)
		} else {
			// The znode held a mirror's value, and may have been edited again since.
			// But after compaction the mirror may stand for a commit that the znode never got.
			held := record.Label == mirrorLabel && l.lease.Continues() && !r.compacted
			l.apply(e, change, record.Offset, ahead && !held)
		}
	case version == groupKeyVersion:
		group, value, err := decodeGroup(record)
		if err != nil {
			return err
		}
		if r.groups[group] = value; value == nil {
			delete(r.groups, group)
		}
	default:
		return fmt.Errorf("unknown key version %d", version)
	}
	return nil
}

// dropOrphans deletes the znodes of offsets that a Kafka coordinator deleted so
// long ago that compaction has removed the tombstones too.
func (r *replay) dropOrphans(ctx context.Context) error {
	l := r.ledger
	orphans, err := l.lease.Orphans(ctx, func(group, topic string, partition int32) bool {
		b := l.books[group]
		return b != nil && b.entries[log.TopicPartition{Topic: topic, Partition: partition}] != nil
	})
	for _, o := range orphans {
		l.markDirty(l.book(o.Group).entry(log.TopicPartition{Topic: o.Topic, Partition: o.Partition}))
	}
	return err
}
