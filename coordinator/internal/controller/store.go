package controller

import (
	"context"
	"errors"
	"slices"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// store makes the controller's writes.
type store struct {
	session      *session.Session
	fence        session.Op
	electionZxid int64
	counter      *writeCounter
	logger       zerolog.Logger
}

// write applies groups in order. Each group is atomic and fenced. If ZooKeeper will never
// take one, it is left out if it only tidies up, and otherwise the error is a *refusal.
func (s store) write(ctx context.Context, groups [][]session.Op) error {
	for len(groups) > 0 {
		n := s.session.Fit(groups)
		err := s.multi(ctx, slices.Concat(groups[:n]...))
		failed, isOpError := errors.AsType[*session.OpError](err)
		switch {
		case err == nil:
			groups = groups[n:]
			continue
		case isOpError && failed.Index < fenceOps, !isPermanent(err):
			return err
		}
		failedGroup := 0 // only a group that is alone makes a multi too large
		if isOpError {
			failedGroup = groupOf(groups, failed.Index-fenceOps)
		}
		if !isOptionalCleanup(groups[failedGroup]) {
			return &permanentWriteError{cause: err, groups: groups[failedGroup:]}
		}
		s.logger.Error().Err(err).Msg("ZooKeeper refuses to let the controller delete a znode; the next controller will retry")
		groups = withoutSubtree(groups, failedGroup)
	}
	return nil
}

// prepare makes sure that what is read next is current, and that this is still the controller.
// It creates /feature if that is missing and the protocol has it.
func (s store) prepare(ctx context.Context, protocol interbroker.Protocol) error {
	if err := s.session.Sync(ctx); err != nil {
		return err
	}
	if err := s.checkElection(s.session.Get(ctx, znode.ControllerEpochPath)); err != nil {
		return err
	}
	if err := s.resumeHistory(ctx); err != nil {
		return err
	}
	var ops []session.Op
	if _, err := s.session.Stat(ctx, znode.FeaturePath); err != nil && !errors.Is(err, session.ErrNoNode) {
		return err
	} else if version := protocol.Describe().FeatureZnode; err != nil && version > 0 {
		ops = append(ops, session.Create(znode.FeaturePath, znode.EncodeFeatures(version)))
	}
	return s.write(ctx, [][]session.Op{ops})
}

// checkElection is given /controller_epoch. The fence alone will not do after ZooKeeper
// has gone back in time, since a later election can then reach the same version.
func (s store) checkElection(epoch session.Node, err error) error {
	if (err == nil || errors.Is(err, session.ErrNoNode)) && epoch.Stat.Mzxid != s.electionZxid {
		return errControllerMoved
	}
	return err
}

func (s store) reportMalformed(path string, err error) {
	s.logger.Error().Str("path", path).Err(err).Msg("ignoring a malformed znode")
}

func (s store) toZooKeeperOps(ctx context.Context, w plan.Writes) ([][]session.Op, error) {
	configs, err := s.translateKeepAll(ctx, w.KeepAll)
	if err != nil {
		return nil, err
	}
	adoptions, err := s.translateAdoptions(ctx, w.Adopted)
	if err != nil {
		return nil, err
	}
	states, err := s.translateStates(ctx, w.States)
	if err != nil {
		return nil, err
	}
	dropped, err := s.translateDropped(ctx, w.Dropped)
	if err != nil {
		return nil, err
	}
	groups := slices.Concat(configs, adoptions, states, dropped)
	add := func(op session.Op) { groups = append(groups, []session.Op{op}) }
	for _, t := range w.Topics {
		add(session.Set(znode.TopicPath(t.Name), t.Encode(), t.Version))
	}
	for _, loss := range w.HandledLosses {
		add(session.Delete(znode.LossPath(loss.Broker), loss.Version))
	}
	if r := w.Reassignment; r != nil && len(r.Requests) > 0 {
		add(session.Set(znode.ReassignmentPath, znode.EncodePartitionRequests(r.Requests), r.Version))
	} else if r != nil {
		add(session.Delete(znode.ReassignmentPath, r.Version))
	}
	for _, name := range w.RefusedDeletions {
		removal, err := s.removal(ctx, znode.DeletionPath(name))
		if err != nil {
			return nil, err
		}
		groups = append(groups, removal...)
	}
	removals, err := s.translateDeletions(ctx, w.DeletedTopics)
	groups = append(groups, removals...)
	if w.Rewind != nil {
		add(session.Set(znode.RewindPath, znode.EncodeRewind(w.Rewind.Record), w.Rewind.Version))
	}
	return groups, err
}

func (s store) translateDeletions(ctx context.Context, topics []string) ([][]session.Op, error) {
	if len(topics) == 0 {
		return nil, nil
	}
	withMembers, err := s.session.Children(ctx, znode.LastISRRoot)
	if err != nil {
		return nil, err
	}
	var groups [][]session.Op
	for _, name := range withMembers {
		if topic, _ := znode.ParseLastISRName(name); slices.Contains(topics, topic) {
			groups = append(groups, []session.Op{session.Delete(znode.LastISRRoot+"/"+name, session.AnyVersion)})
		}
	}
	for _, name := range topics {
		removal, err := s.removal(ctx, znode.TopicPath(name), znode.ConfigPath("topics", name), znode.DroppedPath(name), znode.DeletionPath(name))
		if err != nil {
			return nil, err
		}
		groups = append(groups, removal...)
	}
	return groups, nil
}

func (s store) translateStates(ctx context.Context, writes []plan.StateWrite) ([][]session.Op, error) {
	existing, err := s.existingParents(ctx, writes)
	if err != nil {
		return nil, err
	}
	groups := make([][]session.Op, len(writes))
	for i, w := range writes {
		path, data := znode.StatePath(w.Topic, w.Partition), w.State.Encode()
		if w.State.PartitionEpoch > 0 {
			groups[i] = append(translateLastISRMembers(w), session.Set(path, data, w.State.PartitionEpoch-1))
			continue
		}
		for _, parent := range []string{znode.PartitionsPath(w.Topic), znode.PartitionPath(w.Topic, w.Partition)} {
			if !existing[parent] {
				existing[parent] = true
				groups[i] = append(groups[i], session.Create(parent, nil))
			}
		}
		groups[i] = append(groups[i], session.Create(path, data))
	}
	return groups, nil
}

func translateLastISRMembers(w plan.StateWrite) []session.Op {
	path, members := znode.LastISRPath(w.Topic, w.Partition), w.State.LastISRMembers
	switch {
	case members.Exist() && w.HadLastISRMembers:
		return []session.Op{session.Set(path, members.Encode(), session.AnyVersion)}
	case members.Exist():
		return []session.Op{session.Create(path, members.Encode())}
	case w.HadLastISRMembers:
		return []session.Op{session.Delete(path, session.AnyVersion)}
	default:
		return nil
	}
}

// existingParents finds which parents of new state znodes are there already; a Java controller makes them one by one.
func (s store) existingParents(ctx context.Context, writes []plan.StateWrite) (map[string]bool, error) {
	var topics []string
	for _, w := range writes {
		if w.State.PartitionEpoch == 0 {
			topics = append(topics, w.Topic)
		}
	}
	topics = slices.Compact(topics)
	found := make([][]string, len(topics))
	err := session.Each(ctx, len(topics), func(ctx context.Context, i int) error {
		parent := znode.PartitionsPath(topics[i])
		names, err := s.session.Children(ctx, parent)
		if errors.Is(err, session.ErrNoNode) {
			return nil
		}
		found[i] = []string{parent}
		for _, name := range names {
			found[i] = append(found[i], parent+"/"+name)
		}
		return err
	})
	existing := map[string]bool{}
	for _, path := range slices.Concat(found...) {
		existing[path] = true
	}
	return existing, err
}

// removal deletes whole trees. Their roots go last and together.
func (s store) removal(ctx context.Context, roots ...string) ([][]session.Op, error) {
	var groups [][]session.Op
	var last []session.Op
	for _, root := range roots {
		tree, err := s.session.Tree(ctx, root)
		if errors.Is(err, session.ErrRefused) {
			s.reportMalformed(root, err)
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		for _, path := range tree {
			if op := session.Delete(path, session.AnyVersion); path == root {
				last = append(last, op)
			} else {
				groups = append(groups, []session.Op{op})
			}
		}
	}
	return append(groups, last), nil
}
