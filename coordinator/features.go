package coordinator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/sched"
)

// Features keeps a broker's feature.Gate, and the cluster's record of the features, up to date. Every
// broker does so, because the controller may be a Java broker. It is safe for concurrent use.
type Features struct {
	client *Client
	gate   feature.Gate

	// mu lets one update run at a time, and guards the rest.
	mu sync.Mutex
	// known is the record that the gate was last set from.
	known feature.Record
	// blocking is the topic in which a stopped broker's replica was last found to keep a feature off.
	blocking string
}

// FollowFeatures sets a gate, and keeps it current until Close. Call it after Join, so that this broker counts.
func (c *Client) FollowFeatures(ctx context.Context) (*Features, error) {
	f := &Features{client: c}
	err := c.retry(ctx, func(s *session.Session) error { return f.update(ctx, s, nil) })
	if err != nil && !session.IsPermanent(err) { // run reports a refusal, which must not keep the broker from starting
		return nil, fmt.Errorf("reading %s: %w", znode.FeatureRecordPath, err)
	}
	c.spawn(func() {
		for c.life.Err() == nil {
			s, err := c.keeper.Session(c.life)
			if err != nil {
				return
			}
			f.run(c.life, s)
		}
	})
	return f, nil
}

// Gate returns this broker's view of the features.
func (f *Features) Gate() *feature.Gate { return &f.gate }

// Switch switches features, by name, off or back to automatic. This broker's gate has followed when it returns.
func (f *Features) Switch(ctx context.Context, off map[string]bool) error {
	return f.client.retry(ctx, func(s *session.Session) error { return f.update(ctx, s, off) })
}

// run follows the cluster for as long as one session lasts.
func (f *Features) run(ctx context.Context, s *session.Session) {
	ctx, cancel := s.Bind(ctx)
	defer cancel()
	w := s.NewWatcher()
	defer w.Close()
	backoff := session.Backoff{Limit: 5 * time.Second}
	for ctx.Err() == nil {
		w.TakeStale()
		blocking, err := f.watch(ctx, w)
		if err == nil {
			err = f.update(ctx, s, nil)
		}
		switch {
		case err != nil:
			if ctx.Err() == nil && !errors.Is(err, ErrUnavailable) {
				f.client.logger.Warn().Err(err).Msg("cannot bring the cluster's features up to date; trying again")
			}
			sched.Sleep(ctx, backoff.Next())
		case blocking == f.blockingTopic(): // otherwise that topic has no watch yet
			backoff.Reset()
			sched.Wait(ctx, sched.Forever, w.Changed())
		}
	}
}

func (f *Features) blockingTopic() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.blocking
}

// watch sets a watch on everything that can change the features, and returns the topic among that, if any.
func (f *Features) watch(ctx context.Context, w *session.Watcher) (blocking string, _ error) {
	paths := []string{znode.FeatureRecordPath, znode.ProtocolPath, znode.RewindPath}
	if blocking = f.blockingTopic(); blocking != "" {
		paths = append(paths, znode.TopicPath(blocking), znode.DeletionPath(blocking))
	}
	for _, path := range paths {
		if _, err := w.Get(ctx, path); err != nil {
			return "", err
		}
	}
	_, err := w.Children(ctx, znode.BrokersPath)
	return blocking, err
}

// update applies the rule, after switching the features that off names.
func (f *Features) update(ctx context.Context, s *session.Session, off map[string]bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	// The record is read first. So a broker that replaces it has seen the cluster as late as its writer did.
	return readAndEdit(ctx, s, []string{znode.FeatureRecordPath}, func(nodes []session.Node) error {
		record, _ := znode.DecodeFeatureRecord(nodes[0].Data)
		if record.Epoch < f.known.Epoch { // it was deleted or damaged, or ZooKeeper has gone back in time
			record = f.known
		}
		cluster, err := f.client.readFeatureCluster(ctx, s)
		if err != nil {
			return err
		}
		next := record.Switch(off, sched.Now(ctx))
		if f.blocking, err = findBlockingTopic(ctx, s, next, &cluster, f.blocking); err != nil {
			return err
		}
		f.gate.SetLacked(next.Lacked(cluster)...)
		next = next.Next(cluster, sched.Now(ctx))
		if data := znode.EncodeFeatureRecord(next); !bytes.Equal(data, nodes[0].Data) {
			_, err = s.Multi(ctx, session.Put(znode.FeatureRecordPath, data, nodes[0]))
		}
		if err == nil {
			f.apply(next, cluster)
		} else if session.IsPermanent(err) && off == nil {
			f.applyUnrecorded(record, next)
		}
		return err
	})
}

func (f *Features) apply(record feature.Record, cluster feature.Cluster) {
	before := f.gate.State()
	f.known = record
	f.gate.Set(record.State)
	for _, one := range feature.All {
		switch was, is := before.Finalized.Has(one), record.Finalized.Has(one); {
		case is && !was:
			f.client.logger.Info().Str("feature", one.Name).Msg("the feature is on")
		case was && !is:
			f.client.logger.Warn().Str("feature", one.Name).Stringer("because", record.Obstacles(one, cluster)).Msg("the feature has gone off")
		}
	}
}

// applyUnrecorded follows a write that ZooKeeper refused. A feature may go off without a record, but not come on.
func (f *Features) applyUnrecorded(recorded, wanted feature.Record) {
	state := feature.State{Epoch: recorded.Epoch, Finalized: feature.Levels{}}
	for _, one := range feature.All {
		if recorded.Finalized.Has(one) && wanted.Finalized.Has(one) {
			state.Finalized[one.Name] = one.Level
		}
	}
	f.gate.Set(state)
}
