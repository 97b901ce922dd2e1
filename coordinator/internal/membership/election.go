package membership

import (
	"context"
	"fmt"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/pause"
)

// Seat is the state of the controller's election.
type Seat struct {
	Taken bool
	// Broker is -1 if /controller cannot be read.
	Broker              int32
	Epoch, EpochVersion int32
	// Term differs for every election.
	Term int64

	owner int64
	// epoch is /controller_epoch.
	epoch session.Node
}

// readSeat reads the epoch first, so that a check of its version also vouches for /controller.
func readSeat(ctx context.Context, s *session.Session, get getFunc) (seat Seat, err error) {
	if seat.epoch, err = getter(s)(ctx, znode.ControllerEpochPath); err != nil {
		return seat, err
	}
	if seat.epoch.Exists {
		seat.EpochVersion = seat.epoch.Stat.Version
		if seat.Epoch, err = znode.DecodeControllerEpoch(seat.epoch.Data); err != nil {
			return seat, fmt.Errorf("%s: %w", znode.ControllerEpochPath, err)
		}
	}
	node, err := get(ctx, znode.ControllerPath)
	if err != nil {
		return seat, err
	}
	seat.Taken, seat.Term, seat.owner, seat.Broker = node.Exists, node.Stat.Czxid, node.Stat.EphemeralOwner, -1
	if broker, malformed := znode.DecodeController(node.Data); malformed == nil {
		seat.Broker = broker
	}
	return seat, nil
}

// HeldBy reports whether the broker won the latest election, in that session.
func (seat Seat) HeldBy(broker int32, s *session.Session) bool {
	return seat.Taken && seat.Broker == broker && seat.owner == s.ID() && seat.Term == seat.epoch.Stat.Mzxid
}

func (seat Seat) vacate() []session.Op {
	removal := session.Delete(znode.ControllerPath, session.AnyVersion)
	if !seat.epoch.Exists {
		return []session.Op{removal}
	}
	return []session.Op{session.Check(znode.ControllerEpochPath, seat.EpochVersion), removal}
}

// Stand takes the seat if it is free, and returns it once someone has it. The
// broker must be registered. A seat in its name that it does not hold is its
// dead predecessor's or an ended session's, and is vacated first. For a recovery
// from a rewind, the seat is taken from a broker that could not make one. To abstain is to leave a free seat free.
func (r *Registrar) Stand(ctx context.Context, s *session.Session, w *session.Watcher, forRecovery, abstain bool) (Seat, error) {
	for backoff := (session.Backoff{Limit: time.Second}); ; {
		seat, err := readSeat(ctx, s, w.Get)
		var ops []session.Op
		if err == nil && seat.Taken && forRecovery {
			var h holder
			if h, err = readHolder(ctx, seat.Broker, getter(s)); !h.klamm || !h.incarnation.RecoversFromRewinds() {
				ops = append(ops, session.Delete(znode.ControllerPath, session.AnyVersion))
			}
		}
		switch {
		case err != nil, abstain && !seat.Taken:
			return seat, err
		case !seat.Taken, len(ops) > 0:
			if !seat.epoch.Exists {
				ops = append(ops, session.Create(znode.ControllerEpochPath, znode.EncodeControllerEpoch(0)))
			}
			ops = append(ops,
				session.Set(znode.ControllerEpochPath, znode.EncodeControllerEpoch(seat.Epoch+1), seat.EpochVersion),
				session.CreateEphemeral(znode.ControllerPath, znode.EncodeController(r.self.ID, time.Now())))
		case (seat.Broker == r.self.ID || (seat.Broker < 0 && seat.owner == s.ID())) && !seat.HeldBy(r.self.ID, s):
			ops = seat.vacate()
		default:
			return seat, nil
		}
		if _, err := s.Multi(ctx, ops...); session.IsConflict(err) {
			pause.For(ctx, backoff.Next())
		} else if err != nil {
			return seat, err
		}
	}
}

// StandDown frees the seat if this broker holds it.
func (r *Registrar) StandDown(ctx context.Context, s *session.Session) error {
	seat, err := readSeat(ctx, s, getter(s))
	if err == nil && seat.HeldBy(r.self.ID, s) {
		_, err = s.Multi(ctx, seat.vacate()...)
	}
	return err
}
