package broker

import (
	"context"
	"errors"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/authn"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/trouble"
)

func zooKeeperOptions(s *settings.Settings, board *trouble.Board, logger zerolog.Logger) (coordinator.Options, error) {
	secured, err := security.ZooKeeper(s.ByName, board.For("the login to ZooKeeper"), logger)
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
func secureListeners(current func() *settings.Settings, users *authn.Users, logger zerolog.Logger) (securedListeners, error) {
	return secureEach(current().Listeners(), current, users, nil, logger)
}

func secureEach(listeners []settings.Listener, current func() *settings.Settings, users *authn.Users, board *trouble.Board, logger zerolog.Logger) (secured securedListeners, err error) {
	secured = securedListeners{}
	for _, l := range listeners {
		if security := secureListener(l, current, users, board, logger); security != nil {
			secured[l.Name] = security
			err = errors.Join(err, security.Load())
		}
	}
	return secured, err
}

// secureListener returns a listener's security, not yet loaded, or nil for PLAINTEXT.
func secureListener(l settings.Listener, current func() *settings.Settings, users *authn.Users, board *trouble.Board, logger zerolog.Logger) *authn.Listener {
	if !l.Encrypts() && !l.UsesSASL() {
		return nil
	}
	return &authn.Listener{Listener: l, Settings: current, Users: users, InterBroker: betweenBrokers(current(), l.Name), Logger: logger, Trouble: board}
}

func betweenBrokers(s *settings.Settings, listener string) bool {
	return listener == s.InterBrokerListener() || listener == s.ControlPlaneListener()
}

func (s securedListeners) credentials(listener string) wire.Credentials {
	if l := s[listener]; l != nil {
		return l.Client
	}
	return nil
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
	a.users = authn.NewUsers(a.zooKeeper, a.tokens, a.logger)
	a.securedUnder = a.live.Broker()
	if a.secured, err = secureEach(a.securedUnder.Listeners(), a.live.Broker, a.users, &a.trouble, a.logger); err != nil {
		return a.explainDynamicListeners(err)
	}
	for _, l := range a.secured {
		if l.UsesSASL() {
			return a.users.Follow(ctx)
		}
	}
	return nil
}

func (a *builder) loginTrouble() trouble.Report {
	return trouble.Report{Broker: a.id, Entries: a.trouble.Entries(), TokenSecret: a.tokens.Fingerprint()}
}

// requestsOfTheDoctor are those that a broker which is cut off from its peers still serves, if its logins may be why.
func (a *builder) requestsOfTheDoctor() []kmsg.Key {
	if len(a.trouble.Entries()) == 0 {
		return nil
	}
	return []kmsg.Key{kmsg.ApiVersions, kmsg.DescribeLogDirs}
}
