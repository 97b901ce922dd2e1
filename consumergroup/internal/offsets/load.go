package offsets

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/coordinator/consumers"
	"github.com/klamm/klamm/log"
)

// Load replays a journal partition and returns its offsets and the last record of each
// group. Znodes that lag behind the journal, after a crash or a spell under Kafka, are
// brought up to date in the background. The Store lives until Close, whatever becomes of ctx.
func Load(ctx context.Context, options Options) (*Store, map[string]*kmsg.GroupMetadataValue, error) {
	s := &Store{options: options, lease: options.Znodes.Lease(options.Term), epoch: options.Term.LeaderEpoch, state: reconcile.New(options.Znodes.Away)}
	groups, skipped := map[string]*kmsg.GroupMetadataValue{}, 0
	err := options.Journal.Scan(options.Term.Partition, func(record log.Record) error {
		decoded, err := decode(record, groups)
		if err != nil {
			if skipped++; skipped == 1 {
				options.Logger.Warn().Err(err).Int64("offset", record.Offset).Msg("skipping journal records that cannot be read; this is the first")
			}
		}
		s.state.Replay(decoded)
		return ctx.Err()
	})
	if err != nil {
		return nil, nil, fmt.Errorf("reading the journal: %w", err)
	}
	s.life, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	switch err := s.attach(ctx); {
	case err != nil && !options.Znodes.Away():
		s.stop()
		return nil, nil, err
	case err != nil:
		s.workers.Go(func() {
			for attempt := 0; s.pause(attempt) && s.attach(s.life) != nil; {
				attempt++
			}
		})
	}
	return s, groups, nil
}

// attach reads where the znodes stand.
func (s *Store) attach(ctx context.Context) error {
	standing, err := s.lease.Begin(ctx, s.options.Rewound)
	if err != nil {
		return err
	}
	var orphans []consumers.Key
	if query(s, func(state *reconcile.State) bool { return state.MayHideDeletions(standing.Progress) }) {
		orphans, err = s.lease.Orphans(ctx, func(key consumers.Key) bool {
			return query(s, func(state *reconcile.State) bool { return state.Knows(key) })
		})
		if err != nil {
			return err
		}
	}
	outsiders, err := s.options.Znodes.Groups(ctx, func(group string) bool { return s.options.Owns(group) && !standing.Adopted(group) })
	if err != nil {
		return err
	}
	s.with(func(state *reconcile.State) { state.Attach(standing, orphans, outsiders) })
	return nil
}
