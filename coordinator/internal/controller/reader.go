package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// reader turns fired watches into observations. Its first one is complete.
type reader struct {
	store
	watcher  *session.Watcher
	listener string
	protocol interbroker.Protocol
	topicID  func(topic string, partitions int) [16]byte
	loaded   bool
	stale    map[session.Watch]bool
	// topics are those whose znode is being watched.
	topics map[string]bool
	// topicsUnlisted is set from a change of the topics' names until they are listed, at relistAt or on need.
	topicsUnlisted bool
	relistAt       time.Time
}

func newReader(s store, watcher *session.Watcher, options Options) *reader {
	return &reader{store: s, watcher: watcher, listener: options.Plan.Listener, protocol: options.Plan.Protocol, topicID: options.TopicID, topics: map[string]bool{}}
}

func (r *reader) dataStale(path string) bool { return !r.loaded || r.stale[session.Watch{Path: path}] }

func (r *reader) childrenStale(path string) bool {
	return !r.loaded || r.stale[session.Watch{Path: path, Children: true}]
}

// read also returns ops that delete the znodes of preferred elections and log dir events. Run them after the observation is applied.
// movesLeaders says that the controller is about to choose leaders at someone's request.
func (r *reader) read(ctx context.Context, planner *plan.Planner, movesLeaders bool) (o plan.Observation, deleteRequestOps [][]session.Op, err error) {
	if r.stale = r.watcher.TakeStale(); r.loaded && len(r.stale) == 0 && !r.topicsUnlisted {
		err = r.readLeaderWrites(ctx, planner, &o, nil, movesLeaders)
		return o, nil, err
	}
	if r.dataStale(znode.ControllerEpochPath) {
		if err := r.checkElection(r.watcher.Get(ctx, znode.ControllerEpochPath)); err != nil {
			return o, nil, err
		}
	}
	var elections, dirEvents [][]session.Op
	var isrChanges []znode.PartitionRequest
	err = session.All(ctx,
		func(ctx context.Context) error { return r.readBrokers(ctx, &o) },
		func(ctx context.Context) error { return r.readDeletions(ctx, &o) },
		func(ctx context.Context) error { return r.readReassignment(ctx, &o) },
		func(ctx context.Context) (err error) { elections, err = r.readPreferredElection(ctx, &o); return err },
		func(ctx context.Context) (err error) { dirEvents, err = r.readLogDirEvents(ctx, &o); return err },
		func(ctx context.Context) error { return r.readRewind(ctx, &o) },
		func(ctx context.Context) error { return r.readMaintenance(ctx, &o) },
		func(ctx context.Context) (err error) { isrChanges, err = r.takeISRChanges(ctx); return err },
	)
	if err == nil && r.loaded {
		movesLeaders = movesLeaders || o.BrokersRead || len(o.FailedDirs)+len(o.PreferredElection) > 0 || o.Reassignment != nil || o.Maintenance != nil
		err = r.readLeaderWrites(ctx, planner, &o, isrChanges, movesLeaders)
	}
	if err == nil {
		err = r.readTopics(ctx, planner, &o) // last, so that it holds every topic that the requests above name
	}
	if err == nil && !r.loaded {
		err = r.readLastISRMembers(ctx, slices.Concat(o.Topics, o.Unidentified))
	}
	if err == nil && !r.loaded {
		err = r.readDropped(ctx, o.Topics, o.Unidentified)
	}
	r.loaded = true
	return o, slices.Concat(elections, dirEvents), err
}

// childrenOrCreate puts back a base znode that an operator has removed.
func (r *reader) childrenOrCreate(ctx context.Context, path string) ([]string, error) {
	names, err := r.watcher.Children(ctx, path)
	if errors.Is(err, session.ErrNoNode) {
		if err = r.session.EnsurePaths(ctx, path); err == nil {
			return r.watcher.Children(ctx, path)
		}
	}
	return names, err
}

// getAll gives a znode that an ACL hides as one without data, which is malformed.
func (r *reader) getAll(ctx context.Context, paths []string) ([]session.Node, error) {
	nodes := make([]session.Node, len(paths))
	return nodes, session.Each(ctx, len(paths), func(ctx context.Context, i int) (err error) {
		nodes[i], err = r.session.Get(ctx, paths[i])
		if hidden := errors.Is(err, session.ErrRefused); hidden || errors.Is(err, session.ErrNoNode) {
			nodes[i].Exists, err = hidden, nil
		}
		return err
	})
}

// brokerIDs lists the children of path that are broker ids, in order.
func (r *reader) brokerIDs(ctx context.Context, path string) ([]int32, error) {
	names, err := r.childrenOrCreate(ctx, path)
	var ids []int32
	for _, name := range names {
		if id, ok := znode.ParseID(name); ok {
			ids = append(ids, id)
		} else {
			r.reportMalformed(path+"/"+name, errors.New("the name is not a broker id"))
		}
	}
	slices.Sort(ids)
	return ids, err
}

func (r *reader) readBrokers(ctx context.Context, o *plan.Observation) error {
	o.BrokersRead = r.childrenStale(znode.LossesPath)
	for watch := range r.stale {
		o.BrokersRead = o.BrokersRead || strings.HasPrefix(watch.Path, znode.BrokersPath)
	}
	if !o.BrokersRead {
		return nil
	}
	ids, err := r.brokerIDs(ctx, znode.BrokersPath)
	if err != nil {
		return err
	}
	brokers := make([]*plan.Broker, len(ids))
	err = session.Each(ctx, len(ids), func(ctx context.Context, i int) (err error) {
		brokers[i], err = r.readBroker(ctx, ids[i])
		return err
	})
	if err != nil {
		return err
	}
	for _, b := range brokers {
		if b != nil {
			o.Brokers = append(o.Brokers, *b)
		}
	}
	return r.readLosses(ctx, o)
}

func (r *reader) readBroker(ctx context.Context, id int32) (*plan.Broker, error) {
	node, err := r.watcher.GetExisting(ctx, znode.BrokerPath(id))
	if errors.Is(err, session.ErrRefused) {
		r.reportMalformed(znode.BrokerPath(id), err)
		return nil, nil
	}
	if err != nil || !node.Exists {
		return nil, err
	}
	registration, malformed := znode.DecodeBroker(node.Data)
	if _, reachable := registration.Endpoint(r.listener); malformed == nil && !reachable {
		malformed = fmt.Errorf("the broker does not advertise the inter-broker listener %s", r.listener)
	}
	if malformed != nil {
		r.reportMalformed(znode.BrokerPath(id), malformed)
		return nil, nil
	}
	mark, err := r.session.Get(ctx, znode.IncarnationPath(id))
	if err != nil && !errors.Is(err, session.ErrNoNode) {
		return nil, err
	}
	incarnation, _ := znode.DecodeIncarnation(mark.Data) // a malformed one promises nothing
	klamm := mark.Stat.Czxid == node.Stat.Czxid
	if !klamm {
		// A klamm broker that has gone between the two reads must not pass for a Java broker.
		if again, err := r.watcher.GetExisting(ctx, znode.BrokerPath(id)); err != nil || again.Stat.Czxid != node.Stat.Czxid {
			return nil, err
		}
	}
	return &plan.Broker{
		Broker: registration, ID: id, Epoch: node.Stat.Czxid, Klamm: klamm, ReportsInventory: klamm && incarnation.RecoversFromRewinds(),
		FailsOverFast: klamm && incarnation.DetectsSilence(), Reregistrations: incarnation.Reregistrations,
	}, nil
}

func (r *reader) readLosses(ctx context.Context, o *plan.Observation) error {
	ids, err := r.brokerIDs(ctx, znode.LossesPath)
	if err != nil {
		return err
	}
	for _, id := range ids {
		stat, err := r.session.Stat(ctx, znode.LossPath(id))
		if err == nil {
			o.Losses = append(o.Losses, plan.LostWritesRecord{Broker: id, Version: stat.Version})
		} else if !errors.Is(err, session.ErrNoNode) {
			return err
		}
	}
	return nil
}

func (r *reader) readDeletions(ctx context.Context, o *plan.Observation) (err error) {
	if r.childrenStale(znode.DeletionsPath) {
		o.Deletions, err = r.childrenOrCreate(ctx, znode.DeletionsPath)
	}
	return err
}

// readRequests returns a malformed znode as one that asks for nothing, so that it is cleared away.
func (r *reader) readRequests(ctx context.Context, path string) (session.Node, []znode.PartitionRequest, error) {
	if !r.dataStale(path) {
		return session.Node{}, nil, nil
	}
	node, err := r.watcher.Get(ctx, path)
	if errors.Is(err, session.ErrRefused) {
		r.reportMalformed(path, err)
		return session.Node{}, nil, nil
	}
	if err != nil || !node.Exists {
		return session.Node{}, nil, err
	}
	requests, malformed := znode.DecodePartitionRequests(node.Data)
	if malformed != nil {
		r.reportMalformed(path, malformed)
	}
	return node, requests, nil
}

func (r *reader) readReassignment(ctx context.Context, o *plan.Observation) error {
	node, requests, err := r.readRequests(ctx, znode.ReassignmentPath)
	if node.Exists && node.Stat.NumChildren == 0 { // one with children could never be removed
		o.Reassignment = &plan.Reassignment{Requests: requests, Version: node.Stat.Version}
	}
	return err
}

func (r *reader) readPreferredElection(ctx context.Context, o *plan.Observation) ([][]session.Op, error) {
	node, requests, err := r.readRequests(ctx, znode.PreferredElectionPath)
	if !node.Exists {
		return nil, err
	}
	o.PreferredElection = requests
	return r.removal(ctx, znode.PreferredElectionPath)
}

func (r *reader) readNotices(ctx context.Context, parent string) (paths []string, removal [][]session.Op, err error) {
	if !r.childrenStale(parent) {
		return nil, nil, nil
	}
	names, err := r.childrenOrCreate(ctx, parent)
	if err != nil {
		return nil, nil, err
	}
	removals := make([][][]session.Op, len(names))
	for _, name := range names {
		paths = append(paths, parent+"/"+name)
	}
	err = session.Each(ctx, len(paths), func(ctx context.Context, i int) (err error) {
		removals[i], err = r.removal(ctx, paths[i])
		return err
	})
	return paths, slices.Concat(removals...), err
}

func (r *reader) readLogDirEvents(ctx context.Context, o *plan.Observation) ([][]session.Op, error) {
	paths, removal, err := r.readNotices(ctx, znode.LogDirEventsPath)
	if err != nil {
		return nil, err
	}
	nodes, err := r.getAll(ctx, paths)
	if err != nil {
		return nil, err
	}
	for i, node := range nodes {
		if broker, malformed := znode.DecodeLogDirEvent(node.Data); malformed != nil {
			r.reportMalformed(paths[i], malformed)
		} else {
			o.FailedDirs = append(o.FailedDirs, broker)
		}
	}
	return removal, nil
}
