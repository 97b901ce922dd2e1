package controller

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// A write that ZooKeeper will never take, for its size, an ACL or a quota, must not hold up
// any other: the controller would read the cluster afresh, plan the same write, and fail again.
// So the topics and partitions concerned are locked, and the planner leaves them as they are.

// recheckDeniedInterval is how often the controller tries whether a refused write would now succeed.
const recheckDeniedInterval = 5 * time.Second

var errWriteAllowedAgain = errors.New("ZooKeeper now takes a write that it refused")

// permanentWriteError is the failure of the first of these groups. The others were not applied either.
type permanentWriteError struct {
	cause  error
	groups [][]session.Op
}

func (r *permanentWriteError) Error() string { return r.cause.Error() }
func (r *permanentWriteError) Unwrap() error { return r.cause }

// isPermanent includes the children that an operator has put below a znode that has none.
func isPermanent(err error) bool {
	failed, isOpError := errors.AsType[*session.OpError](err)
	return session.IsPermanent(err) || isOpError && errors.Is(err, session.ErrNotEmpty) && strings.HasPrefix(failed.Path, znode.KlammPath+"/")
}

func groupOf(groups [][]session.Op, op int) (group int) {
	for op >= len(groups[group]) {
		op -= len(groups[group])
		group++
	}
	return group
}

// isOptionalCleanup reports whether no broker will be told anything that rests on a group.
func isOptionalCleanup(group []session.Op) bool {
	return !slices.ContainsFunc(group, func(op session.Op) bool {
		return !op.Deletes() && op.Path != znode.ReassignmentPath && !strings.HasPrefix(op.Path, znode.DroppedRoot+"/")
	})
}

// withoutSubtree drops a group, and those after it that delete from the same topic or request.
func withoutSubtree(groups [][]session.Op, failedGroup int) [][]session.Op {
	subtree := func(group []session.Op) string {
		parts := strings.SplitN(group[0].Path, "/", 5)
		return strings.Join(parts[:min(len(parts), 4)], "/")
	}
	refused := subtree(groups[failedGroup])
	rest := slices.DeleteFunc(slices.Clone(groups[failedGroup+1:]), func(group []session.Op) bool {
		return len(group) > 0 && group[0].Deletes() && subtree(group) == refused
	})
	return slices.Concat(groups[:failedGroup], rest)
}

// deniedTarget is a partition's state, or with znode.WholeTopic a topic's assignment.
type deniedTarget struct {
	topic     string
	partition int32
}

// deniedWrites holds what may not be written, each with the write that showed it. It is bounded by the partitions.
type deniedWrites struct {
	targets map[deniedTarget]bool
	causes  [][]session.Op
}

func (l *deniedWrites) has(topic string, partition int32) bool {
	return l.targets[deniedTarget{topic, partition}]
}

// add locks what the refused group writes, and whatever else of the same step would fail.
func (l *deniedWrites) add(ctx context.Context, s *session.Session, r *permanentWriteError) (count int, err error) {
	failures := make([]error, len(r.groups))
	err = session.Each(ctx, len(r.groups), func(ctx context.Context, i int) error {
		if _, isTarget := targetOf(r.groups[i]); isTarget {
			failures[i] = s.Try(ctx, r.groups[i]...)
		}
		if errors.Is(failures[i], session.ErrUnavailable) {
			return failures[i]
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	first, _ := targetOf(r.groups[0])
	for i, group := range r.groups {
		// A topic's first state znode comes with the parent of the others.
		if target, _ := targetOf(group); isPermanent(failures[i]) || errors.Is(failures[i], session.ErrNoNode) && target.topic == first.topic {
			if l.targets == nil {
				l.targets = map[deniedTarget]bool{}
			}
			l.targets[target] = true
			count++
		}
	}
	if count > 0 {
		l.causes = append(l.causes, r.groups[0])
	}
	return count, nil
}

func targetOf(group []session.Op) (target deniedTarget, ok bool) {
	if len(group) > 0 && !group[len(group)-1].Deletes() {
		target.topic, target.partition, ok = znode.ParseTopicPath(group[len(group)-1].Path)
	}
	return target, ok
}

// check lifts every lock, and returns errWriteAllowedAgain, once one of the refused writes would get past its obstacle.
func (l *deniedWrites) check(ctx context.Context, s *session.Session) error {
	for _, group := range l.causes {
		switch err := s.Try(ctx, group...); {
		case errors.Is(err, session.ErrUnavailable):
			return nil
		case !isPermanent(err):
			*l = deniedWrites{}
			return errWriteAllowedAgain
		}
	}
	return nil
}
