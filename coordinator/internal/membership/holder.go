package membership

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/pause"
)

const (
	// challengeGrace is how long a live broker has to answer; it needs two round trips to ZooKeeper.
	challengeGrace = 250 * time.Millisecond
	dialTimeout    = 2 * time.Second
)

// holder is what ZooKeeper holds for one broker id.
type holder struct {
	id                 int32
	registration, mark session.Node
	incarnation        znode.Incarnation
	// klamm is set if the mark was made together with the registration.
	klamm bool
}

// getFunc reads a znode that need not exist.
type getFunc func(ctx context.Context, path string) (session.Node, error)

func getter(s *session.Session) getFunc {
	return func(ctx context.Context, path string) (session.Node, error) {
		node, err := s.Get(ctx, path)
		if errors.Is(err, session.ErrNoNode) {
			err = nil
		}
		return node, err
	}
}

func readHolder(ctx context.Context, id int32, get getFunc) (h holder, err error) {
	h.id = id
	if h.registration, err = get(ctx, znode.BrokerPath(id)); err != nil {
		return h, err
	}
	if h.mark, err = get(ctx, znode.IncarnationPath(id)); err != nil {
		return h, err
	}
	if h.registration.Exists && h.mark.Stat.Czxid == h.registration.Stat.Czxid {
		incarnation, malformed := znode.DecodeIncarnation(h.mark.Data)
		h.incarnation, h.klamm = incarnation, malformed == nil
	}
	return h, nil
}

func (h holder) owner() int64 { return h.registration.Stat.EphemeralOwner }

func (h holder) sameAs(other holder) bool {
	return h.registration.Stat.Czxid == other.registration.Stat.Czxid
}

// address is empty if the registration does not give one.
func (h holder) address(listener string) string {
	broker, _ := znode.DecodeBroker(h.registration.Data)
	if endpoint, ok := broker.Endpoint(listener); ok {
		return endpoint.Address()
	}
	return ""
}

// removal fails if a challenge has been answered since h was read.
func (h holder) removal() []session.Op {
	var ops []session.Op
	if h.mark.Exists {
		ops = append(ops, session.Delete(znode.IncarnationPath(h.id), h.mark.Stat.Version))
	}
	if h.registration.Exists {
		ops = append(ops, session.Delete(znode.BrokerPath(h.id), h.registration.Stat.Version))
	}
	return ops
}

// challenge asks a klamm broker, through ZooKeeper, to show that it is alive. It returns the znodes as they are afterwards.
func challenge(ctx context.Context, s *session.Session, h holder) (after holder, silent bool, err error) {
	if !h.incarnation.Challenged {
		question := h.incarnation
		question.Challenged = true
		switch _, err := s.Multi(ctx, session.Put(znode.IncarnationPath(h.id), question.Encode(), h.mark)); {
		case err == nil:
			h.mark.Stat.Version++
		case !session.IsConflict(err):
			return h, false, err
		default: // another peer has most likely asked just now
			now, err := readHolder(ctx, h.id, getter(s))
			if err != nil || !now.sameAs(h) || !now.incarnation.Challenged {
				return now, false, err
			}
			h = now
		}
	}
	if !pause.For(ctx, challengeGrace) {
		return h, false, ctx.Err()
	}
	after, err = readHolder(ctx, h.id, getter(s))
	// Each peer that adds its suspicion writes the znode once. Any other write is the broker's answer.
	suspicions := len(after.incarnation.SuspectedBy) - len(h.incarnation.SuspectedBy)
	answered := !after.incarnation.Challenged || int(after.mark.Stat.Version-h.mark.Stat.Version) != suspicions
	return after, err == nil && after.sameAs(h) && !answered, err
}

// evict removes a broker's znodes in one step, with /controller if it holds that.
func evict(ctx context.Context, s *session.Session, h holder) error {
	seat, err := readSeat(ctx, s, getter(s))
	if err != nil {
		return err
	}
	ops := h.removal()
	if seat.Taken && seat.Broker == h.id && seat.owner == h.owner() {
		ops = append(ops, seat.vacate()...)
	}
	_, err = s.Multi(ctx, ops...)
	return err
}

type reachability int8

const (
	unknown reachability = iota // a timeout, no route, no such name: these prove nothing
	accepted
	refused
)

func dial(ctx context.Context, address string) (net.Conn, reachability) {
	if address == "" {
		return nil, unknown
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	switch {
	case err == nil:
		return conn, accepted
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, refused
	default:
		return nil, unknown
	}
}

func knock(ctx context.Context, address string) reachability {
	conn, reach := dial(ctx, address)
	if conn != nil {
		_ = conn.Close()
	}
	return reach
}
