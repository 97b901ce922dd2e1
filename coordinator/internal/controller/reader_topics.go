package controller

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/sched"
)

type topicReading struct {
	plan.Topic
	exists, readable, unidentified bool
}

func (r *reader) readTopics(ctx context.Context, planner *plan.Planner, o *plan.Observation) error {
	names, err := r.staleTopics(ctx, o)
	if err != nil {
		return err
	}
	readings := make([]topicReading, len(names))
	err = session.Each(ctx, len(names), func(ctx context.Context, i int) (err error) {
		readings[i], err = r.readTopic(ctx, planner, names[i])
		return err
	})
	if err != nil {
		return err
	}
	for i, reading := range readings {
		r.topics[names[i]] = true
		switch {
		case !reading.exists:
			delete(r.topics, names[i])
			o.Vanished = append(o.Vanished, names[i])
		case !reading.readable:
			o.Unreadable = append(o.Unreadable, names[i])
		case reading.unidentified:
			o.Unidentified = append(o.Unidentified, reading.Topic)
		default:
			o.Topics = append(o.Topics, reading.Topic)
		}
	}
	return nil
}

// staleTopics are the new and the changed ones, and those that a request names, whose watch may be yet to fire.
func (r *reader) staleTopics(ctx context.Context, o *plan.Observation) ([]string, error) {
	names := slices.Clone(o.Deletions)
	if o.Reassignment != nil {
		for _, request := range o.Reassignment.Requests {
			names = append(names, request.Topic)
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return znode.CheckTopicName(name) != nil })
	for watch := range r.stale {
		if name, isTopic := strings.CutPrefix(watch.Path, znode.TopicsPath+"/"); isTopic {
			names = append(names, name)
		}
	}
	r.topicsUnlisted = r.topicsUnlisted || r.childrenStale(znode.TopicsPath)
	if r.topicsUnlisted && !r.mayPutOffListing(ctx) {
		all, err := r.childrenOrCreate(ctx, znode.TopicsPath)
		if err != nil {
			return nil, err
		}
		r.topicsUnlisted, r.relistAt = false, sched.Now(ctx).Add(session.RelistPause(len(all)))
		names = append(names, slices.DeleteFunc(all, func(name string) bool { return r.topics[name] })...)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// mayPutOffListing reports whether the last listing is recent, and nothing but topics has changed.
// What any other change leads to must be decided with all topics known.
func (r *reader) mayPutOffListing(ctx context.Context) bool {
	for watch := range r.stale {
		if !strings.HasPrefix(watch.Path, znode.TopicsPath) {
			return false
		}
	}
	return sched.Now(ctx).Before(r.relistAt)
}

// untilRelist returns the time until a listing that was put off is due.
func (r *reader) untilRelist(ctx context.Context) time.Duration {
	if !r.topicsUnlisted {
		return sched.Forever
	}
	return max(r.relistAt.Sub(sched.Now(ctx)), 0)
}

// relistNow makes the next read list the topics, if their names have changed.
func (r *reader) relistNow() { r.relistAt = time.Time{} }

func (r *reader) readTopic(ctx context.Context, planner *plan.Planner, name string) (topicReading, error) {
	path := znode.TopicPath(name)
	node, err := r.watcher.GetExisting(ctx, path)
	if errors.Is(err, session.ErrRefused) {
		r.reportMalformed(path, err)
		return topicReading{exists: true}, nil
	}
	if err != nil || !node.Exists {
		return topicReading{}, err
	}
	content, malformed := znode.DecodeTopic(node.Data)
	if malformed = errors.Join(znode.CheckTopicName(name), malformed); malformed != nil {
		r.reportMalformed(path, malformed)
		return topicReading{exists: true}, nil
	}
	t := plan.Topic{Topic: content, Name: name, Version: node.Stat.Version}
	unidentified := false
	if t.ID == [16]byte{} {
		if unidentified, err = r.identify(ctx, planner, &t); session.IsPermanent(err) {
			r.reportMalformed(path, err)
			return topicReading{exists: true}, nil
		} else if err != nil {
			return topicReading{}, err
		}
	}
	known := 0
	if id, count := planner.Topic(name); id == t.ID {
		known = count
	}
	if known < len(t.Partitions) && node.Stat.NumChildren > 0 {
		err = r.readStates(ctx, &t, known)
	}
	return topicReading{Topic: t, exists: true, readable: true, unidentified: unidentified}, err
}

// identify gives a topic its id back: an old tool that adds partitions drops it. If this broker
// does not know the id, it draws one, which the planner uses only if no replica knows any either.
// Under a protocol without ids, a topic only keeps one that it had in this term.
func (r *reader) identify(ctx context.Context, planner *plan.Planner, t *plan.Topic) (drawn bool, err error) {
	hasIDs := r.protocol.Has(interbroker.TopicIDs)
	if t.Version > 0 {
		var known bool
		if t.ID, known = planner.LastID(t.Name); !known && hasIDs && r.topicID != nil { // it was dropped before this term
			t.ID = r.topicID(t.Name, len(t.Partitions))
		}
	}
	if t.ID == [16]byte{} && !hasIDs {
		return false, nil
	}
	if t.ID == [16]byte{} {
		t.ID, err = znode.NewID(rand.Reader)
		return true, err
	}
	t.Version++
	return false, r.write(ctx, [][]session.Op{{session.Set(znode.TopicPath(t.Name), t.Encode(), t.Version-1)}})
}

// readStates gives a topic the states of its partitions from an index on.
func (r *reader) readStates(ctx context.Context, t *plan.Topic, from int) error {
	var paths []string
	for index := from; index < len(t.Partitions); index++ {
		paths = append(paths, znode.StatePath(t.Name, int32(index)))
	}
	nodes, err := r.getAll(ctx, paths)
	if err != nil {
		return err
	}
	t.States, t.StateZxids = make(map[int32]*znode.State, len(nodes)), make(map[int32]int64, len(nodes))
	for i, node := range nodes {
		if !node.Exists {
			continue
		}
		if state, malformed := znode.DecodeState(node.Data, node.Stat.Version); malformed != nil {
			r.reportMalformed(paths[i], malformed)
			t.States[int32(from+i)] = nil
		} else {
			t.States[int32(from+i)], t.StateZxids[int32(from+i)] = &state, node.Stat.Mzxid
		}
	}
	return nil
}

// readLastISRMembers adds them to the states of a first load. It removes those of
// states that are gone, or that a Java controller has written since.
func (r *reader) readLastISRMembers(ctx context.Context, topics []plan.Topic) error {
	names, err := r.session.Children(ctx, znode.LastISRRoot)
	if errors.Is(err, session.ErrNoNode) {
		return r.session.EnsurePaths(ctx, znode.LastISRRoot)
	}
	if err != nil {
		return err
	}
	states := map[string]map[int32]*znode.State{}
	for _, t := range topics {
		states[t.Name] = t.States
	}
	removals := make([][][]session.Op, len(names))
	err = session.Each(ctx, len(names), func(ctx context.Context, i int) (err error) {
		topic, index := znode.ParseLastISRName(names[i])
		if state := states[topic][index]; state != nil {
			nodes, err := r.session.GetAll(ctx, []string{znode.LastISRPath(topic, index), znode.StatePath(topic, index)})
			if err != nil {
				return err
			}
			members, malformed := znode.DecodeLastISRMembers(nodes[0].Data)
			if malformed == nil && members.Exist() && nodes[0].Stat.Mzxid == nodes[1].Stat.Mzxid {
				state.LastISRMembers = members
				return nil
			}
		}
		removals[i], err = r.removal(ctx, znode.LastISRRoot+"/"+names[i])
		return err
	})
	if err != nil {
		return err
	}
	return r.write(ctx, slices.Concat(removals...))
}
