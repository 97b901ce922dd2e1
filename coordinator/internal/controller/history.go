package controller

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/sched"
)

// writeCounter is the history of the controllers' writes, as far as this one knows that they were committed.
// Brokers remember it, and so can tell when ZooKeeper has gone back in time.
type writeCounter struct {
	// writing is held through each multi, which raises the count from the version that it expects.
	writing sched.Semaphore
	history atomic.Pointer[rewind.History]
}

func newWriteCounter() *writeCounter {
	c := &writeCounter{writing: sched.NewSemaphore(1)}
	c.history.Store(&rewind.History{})
	return c
}

func (c *writeCounter) current() rewind.History { return *c.history.Load() }

// resumeHistory goes on with this controller's term, or begins one if it has none or ZooKeeper has forgotten part of it.
func (s store) resumeHistory(ctx context.Context) error {
	if err := s.session.EnsurePaths(ctx, znode.WriteCountPath); err != nil {
		return err
	}
	nodes, err := s.session.GetAll(ctx, []string{znode.HistoryPath, znode.WriteCountPath})
	if err != nil {
		return err
	}
	history, own := znode.DecodeHistory(nodes[0].Data, nodes[1].Stat.Version), s.counter.current().Latest()
	if own.Term == 0 || history.Latest().Term != own.Term || !history.Covers(own) {
		history = history.Begin(rand.Uint64() | 1)
		_, err = s.session.Multi(ctx, s.fence, session.Check(znode.WriteCountPath, history.Count),
			session.Set(znode.HistoryPath, znode.EncodeHistory(history), nodes[0].Stat.Version))
		if err != nil {
			return fenced(err)
		}
	}
	s.counter.history.Store(&history)
	return nil
}

// fenceOps is how many operations multi puts before those that it is given.
const fenceOps = 2

// multi fences a write and counts it. Without ops it only checks.
func (s store) multi(ctx context.Context, ops []session.Op) error {
	if !s.counter.writing.Acquire(ctx) {
		return session.GaveUp(ctx)
	}
	defer s.counter.writing.Release()
	history := s.counter.current()
	count := session.Set(znode.WriteCountPath, nil, history.Count)
	if len(ops) == 0 {
		count = session.Check(znode.WriteCountPath, history.Count)
	}
	_, err := s.session.Multi(ctx, slices.Concat([]session.Op{s.fence, count}, ops)...)
	if err == nil && len(ops) > 0 {
		history.Count++
		s.counter.history.Store(&history)
	}
	return fenced(err)
}

// fenced names the failure of a multi's first operation.
func fenced(err error) error {
	if failed, isOpError := errors.AsType[*session.OpError](err); isOpError && failed.Index == 0 && session.IsConflict(err) {
		return errControllerMoved
	}
	return err
}

func (r *reader) readRewind(ctx context.Context, o *plan.Observation) error {
	if !r.dataStale(znode.RewindPath) {
		return nil
	}
	node, err := r.watcher.Get(ctx, znode.RewindPath)
	if err != nil {
		return err
	}
	o.Rewind = &plan.Rewind{Version: node.Stat.Version}
	if node.Exists {
		var malformed error
		if o.Rewind.Record, malformed = znode.DecodeRewind(node.Data); malformed != nil {
			r.reportMalformed(znode.RewindPath, malformed)
		}
	}
	return nil
}

func (s store) translateKeepAll(ctx context.Context, topics []string) ([][]session.Op, error) {
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	groups := make([][]session.Op, len(topics))
	return groups, session.Each(ctx, len(topics), func(ctx context.Context, i int) error {
		path := znode.ConfigPath("topics", topics[i])
		node, err := s.session.Get(ctx, path)
		if err != nil && !errors.Is(err, session.ErrNoNode) {
			return err
		}
		config, malformed := znode.DecodeConfig(node.Data)
		if malformed != nil {
			config = map[string]string{}
		}
		maps.Copy(config, rewind.KeepAllConfig(topics[i]))
		groups[i] = []session.Op{
			session.CreateSequential(znode.ConfigChangePrefix, znode.EncodeConfigChange("topics", topics[i])),
			session.Put(path, znode.EncodeConfig(config), node),
		}
		return nil
	})
}

func (s store) translateAdoptions(ctx context.Context, adoptions []plan.Adoption) (groups [][]session.Op, err error) {
	for _, a := range adoptions {
		seen := session.Node{Exists: a.Version != plan.NoVersion, Stat: session.Stat{Version: a.Version}}
		groups = append(groups, []session.Op{session.Put(znode.TopicPath(a.Name), a.Encode(), seen)})
		for index := range a.Surplus {
			removal, err := s.removal(ctx, znode.PartitionPath(a.Name, int32(len(a.Partitions)+index)))
			if err != nil {
				return nil, err
			}
			groups = append(groups, removal...)
		}
	}
	return groups, nil
}
