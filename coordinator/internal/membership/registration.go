package membership

import (
	"context"
	"errors"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/sched"
)

const (
	// challengeGrace is how long a live broker has to answer; it needs two round trips to ZooKeeper.
	challengeGrace = 250 * time.Millisecond
)

// registration is what ZooKeeper holds for one broker id.
type registration struct {
	id int32
	// broker is /brokers/ids/ID, and incarnationNode /klamm/brokers/ID, which names the process.
	broker, incarnationNode session.Node
	incarnation             znode.Incarnation
	// isKlamm is set if both were made in one multi. A Java broker makes only the first.
	isKlamm bool
}

// getFunc reads a znode that need not exist.
type getFunc func(ctx context.Context, path string) (session.Node, error)

func getIfExists(s *session.Session) getFunc {
	return func(ctx context.Context, path string) (session.Node, error) {
		node, err := s.Get(ctx, path)
		if errors.Is(err, session.ErrNoNode) {
			err = nil
		}
		return node, err
	}
}

// readRegistration never shows one znode from before an eviction with the other from after it.
func readRegistration(ctx context.Context, id int32, get getFunc) (reg registration, err error) {
	reg.id = id
	if reg.broker, err = get(ctx, znode.BrokerPath(id)); err != nil {
		return reg, err
	}
	for {
		if reg.incarnationNode, err = get(ctx, znode.IncarnationPath(id)); err != nil || !reg.broker.Exists {
			return reg, err
		}
		created := reg.broker.Stat.Czxid
		if reg.incarnationNode.Stat.Czxid == created {
			incarnation, malformed := znode.DecodeIncarnation(reg.incarnationNode.Data)
			reg.incarnation, reg.isKlamm = incarnation, malformed == nil
			return reg, nil
		}
		// It is a Java broker's only if it is still there.
		if reg.broker, err = get(ctx, znode.BrokerPath(id)); err != nil || reg.broker.Stat.Czxid == created {
			return reg, err
		}
	}
}

func (reg registration) owner() int64 { return reg.broker.Stat.EphemeralOwner }

func (reg registration) sameAs(other registration) bool {
	return reg.broker.Stat.Czxid == other.broker.Stat.Czxid
}

// endpoints is empty if the registration is malformed.
func (reg registration) endpoints() []znode.Endpoint {
	broker, _ := znode.DecodeBroker(reg.broker.Data)
	return broker.Endpoints
}

// address is empty if the registration does not give one.
func (reg registration) address(listener string) string {
	broker, _ := znode.DecodeBroker(reg.broker.Data)
	if endpoint, ok := broker.Endpoint(listener); ok {
		return endpoint.Address()
	}
	return ""
}

// deleteOps fails if a challenge has been answered since reg was read.
func (reg registration) deleteOps() []session.Op {
	var ops []session.Op
	if reg.incarnationNode.Exists {
		ops = append(ops, session.Delete(znode.IncarnationPath(reg.id), reg.incarnationNode.Stat.Version))
	}
	if reg.broker.Exists {
		ops = append(ops, session.Delete(znode.BrokerPath(reg.id), reg.broker.Stat.Version))
	}
	return ops
}

// challenge asks a klamm broker, through ZooKeeper, to show that it is alive. It returns the znodes as they are afterwards.
func challenge(ctx context.Context, s *session.Session, reg registration) (after registration, unanswered bool, err error) {
	if !reg.incarnation.Challenged {
		updated := reg.incarnation
		updated.Challenged = true
		switch _, err := s.Multi(ctx, session.Put(znode.IncarnationPath(reg.id), updated.Encode(), reg.incarnationNode)); {
		case err == nil:
			reg.incarnationNode.Stat.Version++
		case !session.IsConflict(err):
			return reg, false, err
		default: // another peer has most likely asked just now
			current, err := readRegistration(ctx, reg.id, getIfExists(s))
			if err != nil || !current.sameAs(reg) || !current.incarnation.Challenged {
				return current, false, err
			}
			reg = current
		}
	}
	if !sched.Sleep(ctx, challengeGrace) {
		return reg, false, ctx.Err()
	}
	after, err = readRegistration(ctx, reg.id, getIfExists(s))
	// Each peer that adds its suspicion writes the znode once. Any other write is the broker's answer.
	suspicions := len(after.incarnation.SuspectedBy) - len(reg.incarnation.SuspectedBy)
	answered := !after.incarnation.Challenged || int(after.incarnationNode.Stat.Version-reg.incarnationNode.Stat.Version) != suspicions
	return after, err == nil && after.sameAs(reg) && !answered, err
}

// deleteRegistration removes a broker's znodes in one step, with /controller if it holds that.
func deleteRegistration(ctx context.Context, s *session.Session, reg registration) error {
	election, err := readElection(ctx, s, getIfExists(s))
	if err != nil {
		return err
	}
	ops := reg.deleteOps()
	if election.HasController && election.Broker == reg.id && election.owner == reg.owner() {
		ops = append(ops, election.deleteControllerOps()...)
	}
	_, err = s.Multi(ctx, ops...)
	return err
}
