package broker

import (
	"context"
	"errors"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/authn"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/coordinator"
)

func zooKeeperOptions(s *settings.Settings, logger zerolog.Logger) (coordinator.Options, error) {
	secured, err := security.ZooKeeper(s.ByName)
	return coordinator.Options{
		Connect:           s.String(settings.ZooKeeperConnect),
		SessionTimeout:    s.Duration(settings.ZooKeeperSessionTimeout),
		ConnectionTimeout: s.Duration(settings.ZooKeeperConnectionTimeout),
		MaxChildListBytes: s.Int(settings.ZooKeeperMaxListBytes),
		Security:          secured,
		Logger:            logger,
	}, err
}

// securedListeners holds, by name, the listeners that are not PLAINTEXT.
type securedListeners map[string]*authn.Listener

// secureListeners loads every listener's stores and logins.
func secureListeners(current func() *settings.Settings, users *authn.Users, logger zerolog.Logger) (secured securedListeners, err error) {
	secured = securedListeners{}
	for _, l := range current().Listeners() {
		if l.Encrypts() || l.UsesSASL() {
			secured[l.Name] = &authn.Listener{Listener: l, Settings: current, Users: users, InterBroker: betweenBrokers(current(), l.Name), Logger: logger}
			err = errors.Join(err, secured[l.Name].Load())
		}
	}
	return secured, err
}

func betweenBrokers(s *settings.Settings, listener string) bool {
	return listener == s.InterBrokerListener() || listener == s.ControlPlaneListener()
}

func (s securedListeners) serverSecurity(listener string) func() *server.Security {
	if l := s[listener]; l != nil {
		return l.Security
	}
	return nil
}

func (s securedListeners) credentials(listener string) wire.Credentials {
	if l := s[listener]; l != nil {
		return l.Client
	}
	return nil
}

// check reports why the listeners could not go over to those settings.
func (s securedListeners) check(next *settings.Settings) (err error) {
	for _, l := range s {
		err = errors.Join(err, l.Check(next))
	}
	return err
}

// loadSecurity comes before recovery, so that a wrong password does not show only minutes later.
func (a *builder) loadSecurity(ctx context.Context) (err error) {
	if a.settings.Bool(settings.ZooKeeperSetACL) {
		open, err := a.zooKeeper.UnprotectedPaths(ctx)
		if err != nil {
			return err
		}
		if len(open) > 0 {
			a.logger.Warn().Strs("znodes", open).Msg("znodes from before zookeeper.set.acl are still open to anyone; docs/security.md says how to lock them")
		}
	}
	a.users = authn.NewUsers(a.zooKeeper, a.logger)
	if a.secured, err = secureListeners(a.live.Broker, a.users, a.logger); err != nil {
		return err
	}
	for _, l := range a.secured {
		if l.UsesSASL() {
			return a.users.Follow(ctx)
		}
	}
	return nil
}
