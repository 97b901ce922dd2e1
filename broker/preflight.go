package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/preflight"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/consumers"
	"github.com/klamm/klamm/coordinator/ensemble"
	"github.com/klamm/klamm/log"
)

// Report is the result of a Preflight.
type Report = preflight.Report

// Preflight finds all that would keep a broker with these settings from starting on its log dirs, from
// working with the other brokers, or from serving the clients of the Java broker that it is to replace,
// if that is running. Its arguments are LoadConfig's. It changes nothing.
func Preflight(ctx context.Context, file string, environ, overrides []string) (*Report, error) {
	s, problems, warnings, err := settings.Examine(file, environ, overrides)
	if err != nil {
		return nil, err
	}
	r := &Report{}
	for _, problem := range problems {
		r.Block(preflight.Settings, "%s", problem)
	}
	for _, warning := range warnings {
		r.Note(preflight.Settings, "%s", warning)
	}
	r.NoteDefaults(s)
	dirs := r.CheckDirs(s)
	if !s.IsSet(settings.ZooKeeperConnect) {
		return r, nil
	}
	a := builder{Broker: &Broker{logger: zerolog.Nop()}, settings: s}
	defer func() { _ = a.close() }() // there is only the upkeep of tickets to end
	var successor *preflight.Successor
	err = a.inspectZooKeeper(ctx)
	if err == nil {
		defer a.zooKeeper.Close()
		r.CheckServers(a.zooKeeper.Servers(ctx))
		successor, err = a.checkCluster(ctx, r, dirs)
	}
	if successor != nil {
		err = a.checkTakeover(ctx, r, successor)
	}
	if err == nil && r.ClusterID != "" {
		err = errors.Join(a.checkAssignments(ctx, r, dirs), a.checkSessions(ctx, r))
	}
	if err != nil {
		r.Block(preflight.ZooKeeper, "%v", err)
	}
	return r, ctx.Err()
}

// checkCanStart runs the checks of Preflight that apply at startup, and opens the ZooKeeper session.
func (a *builder) checkCanStart(ctx context.Context) error {
	r := &Report{}
	dirs := r.CheckDirs(a.settings)
	if err := r.Err(); err != nil {
		return err
	}
	if err := a.inspectZooKeeper(ctx); err != nil {
		return err
	}
	a.onClose(a.zooKeeper.Close)
	if _, err := a.checkCluster(ctx, r, dirs); err != nil {
		return err
	}
	return r.Err()
}

// checkCluster returns no successor if the settings are too faulty to describe one.
func (a *builder) checkCluster(ctx context.Context, r *Report, dirs []log.InspectedDir) (*preflight.Successor, error) {
	cluster, err := a.zooKeeper.ClusterInfo(ctx)
	if err != nil {
		return nil, fmt.Errorf("looking the cluster over: %w", err)
	}
	r.CheckCluster(cluster, dirs)
	r.CheckTokens(a.settings, cluster)
	if slices.ContainsFunc(r.Obstacles, func(f preflight.Finding) bool { return f.Subject == preflight.Settings }) {
		return nil, nil // what is left of them may not describe the listeners
	}
	s, warnings := a.settings.WithDynamic(cluster.BrokerConfigs[liveconfig.DefaultEntity], cluster.BrokerConfigs[strconv.Itoa(int(r.BrokerID))])
	secured, err := secureListeners(func() *settings.Settings { return s }, nil, zerolog.Nop())
	if err != nil {
		r.Block(preflight.Settings, "%v", err)
		return nil, nil
	}
	successor := &preflight.Successor{Settings: s, Secured: secured, Warnings: warnings}
	r.CheckOwnCertificates(successor)
	a.protocolEvidence = r.CheckProtocol(ctx, s, cluster, func(e coordinator.Endpoint) coordinator.Peer {
		return wire.NewClient(address(e), "klamm-preflight", s.Duration(settings.ControllerSocketTimeout)).With(secured.credentials(s.InterBrokerListener()))
	})
	return successor, nil
}

// checkTakeover is for Preflight alone: at startup the predecessor is gone, and no peer's fault may keep this broker down.
func (a *builder) checkTakeover(ctx context.Context, r *Report, successor *preflight.Successor) error {
	if _, err := a.httpTLS(); err != nil && a.settings.String(settings.HTTPAddress) != "" {
		r.Block(preflight.Settings, "%v", err)
	}
	registered, err := a.zooKeeper.Brokers(ctx)
	if err == nil {
		r.CheckTakeover(ctx, successor, registered)
	}
	return err
}

func (a *builder) checkAssignments(ctx context.Context, r *Report, dirs []log.InspectedDir) error {
	if r.BrokerID < 0 {
		return nil
	}
	assigned, err := a.zooKeeper.Assigned(ctx, r.BrokerID)
	if err == nil {
		r.CheckAssignments(dirs, assigned)
	}
	return err
}

// checkSessions is for Preflight alone: once the predecessor has stopped, it is too late.
func (a *builder) checkSessions(ctx context.Context, r *Report) error {
	oversized, err := consumers.FindOversized(ctx, a.zooKeeper)
	for _, s := range oversized {
		add := r.Note
		if s.Broker == r.BrokerID {
			add = r.Block
		}
		add(preflight.ZooKeeper, "broker %d holds %d ids and owners in one session, whose end can bring ZooKeeper down: run klamm zk trim just before you stop it", s.Broker, s.Znodes)
	}
	return err
}

// warnOfZooKeeperFaults checks ZooKeeper's servers in the background, so that it does not delay the start.
func (a *builder) warnOfZooKeeperFaults() {
	logger := a.logger
	a.background(func(ctx context.Context) {
		faults, _ := ensemble.Assess(a.zooKeeper.Servers(ctx))
		for _, f := range faults {
			logger.Warn().Str("cause", f.Cause).Str("cure", f.Cure).Msg(f.Problem)
		}
	})
}
