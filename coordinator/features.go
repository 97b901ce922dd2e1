package coordinator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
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
	// updating lets one update run at a time. Only that one stores in last.
	updating chan struct{}
	last     atomic.Pointer[featureUpdate]
}

// featureUpdate is what an update found. It never changes once stored.
type featureUpdate struct {
	// record is the newest that this broker knows ZooKeeper to have held.
	record  feature.Record
	cluster feature.Cluster
	// blocking is a topic in which a stopped broker's replica keeps a feature off.
	blocking string
	refusal  error
}

// FollowFeatures sets a gate, and keeps it current until Close. Call it after Join, so that this broker counts.
func (c *Client) FollowFeatures(ctx context.Context) (*Features, error) {
	f := &Features{client: c, updating: make(chan struct{}, 1)}
	f.last.Store(&featureUpdate{})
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
		case blocking == f.last.Load().blocking: // otherwise that topic has no watch yet
			backoff.Reset()
			sched.Wait(ctx, sched.Forever, w.Changed())
		}
	}
}

// watch sets a watch on everything that can change the features, and returns the topic among that, if any.
func (f *Features) watch(ctx context.Context, w *session.Watcher) (blocking string, _ error) {
	paths := []string{znode.FeatureRecordPath, znode.ProtocolPath, znode.RewindPath}
	if blocking = f.last.Load().blocking; blocking != "" {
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
	select {
	case f.updating <- struct{}{}:
		defer func() { <-f.updating }()
	case <-ctx.Done():
		return session.GaveUp(ctx)
	}
	found := *f.last.Load()
	// The record is read first. So a broker that replaces it has seen the cluster as late as its writer did.
	err := readAndEdit(ctx, s, []string{znode.FeatureRecordPath}, func(nodes []session.Node) (err error) {
		// An older one was deleted or damaged, or ZooKeeper has gone back in time.
		if record, _ := znode.DecodeFeatureRecord(nodes[0].Data); record.Epoch >= found.record.Epoch {
			found.record = record
		}
		cluster, err := f.client.readFeatureCluster(ctx, s)
		if err != nil {
			return err
		}
		next := found.record.Switch(off, sched.Now(ctx))
		if found.blocking, err = findBlockingTopic(ctx, s, next, &cluster, found.blocking); err != nil {
			return err
		}
		f.gate.SetLacked(next.Lacked(cluster)...)
		next, found.cluster = next.Next(cluster, sched.Now(ctx)), cluster
		if data := znode.EncodeFeatureRecord(next); !bytes.Equal(data, nodes[0].Data) {
			_, err = s.Multi(ctx, session.Put(znode.FeatureRecordPath, data, nodes[0]))
		}
		if err == nil {
			found.record = next
		}
		return err
	})
	if err == nil || session.IsPermanent(err) && off == nil {
		found.refusal = err
		f.apply(&found)
	}
	return err
}

func (f *Features) apply(found *featureUpdate) {
	before, state := f.gate.State(), found.record.State
	if found.refusal != nil { // a feature may go off without a record, but not come on
		state.Finalized = feature.LevelsOf(slices.DeleteFunc(slices.Clone(feature.All), func(one feature.Feature) bool {
			return !found.record.Finalized.Has(one) || !found.record.Obstacles(one, found.cluster).None()
		})...)
	}
	f.last.Store(found)
	f.gate.Set(state)
	for _, one := range feature.All {
		switch was, is := before.Finalized.Has(one), state.Finalized.Has(one); {
		case is && !was:
			f.client.logger.Info().Str("feature", one.Name).Msg("the feature is on")
		case was && !is:
			f.client.logger.Warn().Str("feature", one.Name).Stringer("because", found.record.Obstacles(one, found.cluster)).Msg("the feature has gone off")
		}
	}
}

// Report says which features are on here, and why the others are off. It does not ask ZooKeeper.
// An update stops at the first stopped broker that keeps a feature off, so assigned names the rest.
func (f *Features) Report(assigned func() []int32) feature.Report {
	report := feature.Report{State: f.gate.State(), Obstacles: map[string]feature.Obstacles{}}
	found := *f.last.Load()
	if found.refusal != nil {
		report.Problem = found.refusal.Error()
	}
	off := slices.DeleteFunc(slices.Clone(feature.All), report.Finalized.Has)
	if len(off) > 0 {
		found.cluster.Assigned = slices.Concat(found.cluster.Assigned, assigned())
	}
	for _, one := range off {
		report.Obstacles[one.Name] = found.record.Obstacles(one, found.cluster)
	}
	return report
}
