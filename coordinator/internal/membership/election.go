package membership

import (
	"context"
	"fmt"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/sched"
)

// Election is the state of the controller's election.
type Election struct {
	HasController bool
	// Broker is -1 if /controller cannot be read.
	Broker              int32
	Epoch, EpochVersion int32
	// Zxid differs for every election.
	Zxid int64

	owner int64
	// epoch is /controller_epoch.
	epoch session.Node
}

// readElection reads the epoch first, so that a check of its version also covers /controller.
func readElection(ctx context.Context, s *session.Session, get getFunc) (election Election, err error) {
	if election.epoch, err = getIfExists(s)(ctx, znode.ControllerEpochPath); err != nil {
		return election, err
	}
	if election.epoch.Exists {
		election.EpochVersion = election.epoch.Stat.Version
		if election.Epoch, err = znode.DecodeControllerEpoch(election.epoch.Data); err != nil {
			return election, fmt.Errorf("%s: %w", znode.ControllerEpochPath, err)
		}
	}
	node, err := get(ctx, znode.ControllerPath)
	if err != nil {
		return election, err
	}
	election.HasController, election.Zxid, election.owner, election.Broker = node.Exists, node.Stat.Czxid, node.Stat.EphemeralOwner, -1
	if broker, malformed := znode.DecodeController(node.Data); malformed == nil {
		election.Broker = broker
	}
	return election, nil
}

// WonBy reports whether the broker won the latest election, in that session.
func (election Election) WonBy(broker int32, s *session.Session) bool {
	return election.HasController && election.Broker == broker && election.owner == s.ID() && election.Zxid == election.epoch.Stat.Mzxid
}

func (election Election) deleteControllerOps() []session.Op {
	removal := session.Delete(znode.ControllerPath, session.AnyVersion)
	if !election.epoch.Exists {
		return []session.Op{removal}
	}
	return []session.Op{session.Check(znode.ControllerEpochPath, election.EpochVersion), removal}
}

// Elect creates /controller if there is none, and returns once some broker is the controller. This broker must
// be registered. A /controller that names it but was not created by this session is left over, and is removed first.
// With replaceIfCannotRecover it also replaces a controller that cannot recover from a rewind. With observeOnly it creates nothing.
func (r *Registrar) Elect(ctx context.Context, s *session.Session, w *session.Watcher, replaceIfCannotRecover, observeOnly bool) (Election, error) {
	for backoff := (session.Backoff{Limit: time.Second}); ; {
		election, err := readElection(ctx, s, w.Get)
		var ops []session.Op
		if err == nil && election.HasController && replaceIfCannotRecover && election.Broker != r.self.ID {
			var reg registration
			if reg, err = readRegistration(ctx, election.Broker, getIfExists(s)); !reg.isKlamm || !reg.incarnation.RecoversFromRewinds() {
				ops = append(ops, session.Delete(znode.ControllerPath, session.AnyVersion))
			}
		}
		replacing := len(ops) > 0
		switch {
		case err != nil, observeOnly && !election.HasController:
			return election, err
		case !election.HasController, replacing:
			if !election.epoch.Exists {
				ops = append(ops, session.Create(znode.ControllerEpochPath, znode.EncodeControllerEpoch(0)))
			}
			ops = append(ops,
				session.Set(znode.ControllerEpochPath, znode.EncodeControllerEpoch(election.Epoch+1), election.EpochVersion),
				session.CreateEphemeral(znode.ControllerPath, znode.EncodeController(r.self.ID, sched.Now(ctx))))
		case (election.Broker == r.self.ID || (election.Broker < 0 && election.owner == s.ID())) && !election.WonBy(r.self.ID, s):
			ops = election.deleteControllerOps()
		default:
			return election, nil
		}
		if _, err := s.Multi(ctx, ops...); session.IsConflict(err) {
			sched.Sleep(ctx, backoff.Next())
		} else if err != nil {
			return election, err
		}
	}
}

// DeleteControllerZnode removes /controller if this broker is the controller.
func (r *Registrar) DeleteControllerZnode(ctx context.Context, s *session.Session) error {
	election, err := readElection(ctx, s, getIfExists(s))
	if err == nil && election.WonBy(r.self.ID, s) {
		_, err = s.Multi(ctx, election.deleteControllerOps()...)
	}
	return err
}
