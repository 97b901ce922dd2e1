package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/authn"
	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/upkeep"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/trouble"
)

// followUsersTimeout bounds the reading of SCRAM users for the first SASL listener of a running broker.
const followUsersTimeout = 10 * time.Second

// listenerSet keeps the server's listeners, and the endpoints that the broker advertises, in line with
// settings that change (KIP-226).
//
// Each listener succeeds or fails by itself. One that cannot be opened is not advertised, and one that
// cannot be changed goes on as it was. Both are tried again at the next change of settings.
type listenerSet struct {
	brokerID int32
	server   *server.Server
	metadata *metadata.Cache
	users    *authn.Users
	trouble  *trouble.Board
	current  func() *settings.Settings
	logger   zerolog.Logger

	mu        sync.Mutex
	open      map[string]*openListener
	endpoints []coordinator.Endpoint
	stopped   bool
}

// openListener is a listener as it was opened or last moved.
type openListener struct {
	settings.Listener
	boundPort int
	security  *authn.Listener // nil for PLAINTEXT
}

// start opens the listeners of s, whose security has been loaded, and returns the endpoints to advertise.
func (set *listenerSet) start(s *settings.Settings, secured securedListeners) ([]coordinator.Endpoint, error) {
	set.open = map[string]*openListener{}
	for _, l := range s.Listeners() {
		if err := set.listen(s, l, secured[l.Name]); err != nil {
			return nil, err
		}
	}
	set.endpoints = set.advertised(s, nil)
	return set.endpoints, nil
}

// upkeep returns the tasks of the open listeners' mechanisms.
func (set *listenerSet) upkeep() (tasks []upkeep.Task) {
	set.mu.Lock()
	open := slices.Collect(maps.Values(set.open))
	set.mu.Unlock()
	for _, l := range open {
		if l.security != nil {
			tasks = append(tasks, l.security.Upkeep()...)
			set.expectBrokers(l.security)
		}
	}
	return tasks
}

// expectBrokers has a Kerberos ticket kept for every live broker, so that a failover needs no KDC.
func (set *listenerSet) expectBrokers(l *authn.Listener) {
	if !l.InterBroker || !l.UsesSASL() {
		return
	}
	if login, ok := l.Client().Login.(mechanism.Expecter); ok {
		for _, b := range set.metadata.Image().Brokers {
			if endpoint, has := b.Endpoints[l.Name]; has {
				login.Expect(endpoint.Host)
			}
		}
	}
}

func (set *listenerSet) stop() {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.stopped = true
}

func (set *listenerSet) listen(s *settings.Settings, l settings.Listener, security *authn.Listener) error {
	config := server.Listener{Name: l.Name, Host: l.Host, Port: l.Port, Protected: betweenBrokers(s, l.Name)}
	if security != nil {
		config.Security = security.Security
	}
	port, err := set.server.Listen(config)
	if err == nil {
		set.open[l.Name] = &openListener{l, port, security}
	}
	return err
}

// update goes over to the settings in force, and calls advertise if the endpoints have changed.
func (set *listenerSet) update(advertise func([]coordinator.Endpoint) error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.stopped {
		return
	}
	s := set.current()
	for _, name := range slices.Sorted(maps.Keys(set.open)) {
		if _, kept := s.Listener(name); !kept {
			set.server.Unlisten(name)
			delete(set.open, name)
			set.logger.Info().Str("listener", name).Msg("closed a listener")
		}
	}
	failed := map[string]bool{}
	for _, l := range s.Listeners() {
		if err := errors.Join(set.openOrMove(s, l), set.checkUnclaimed(s, l.Name)); err != nil {
			failed[l.Name] = true
			set.logger.Error().Err(err).Msg("cannot apply a listener's dynamic settings; it is advertised as before, if at all")
		}
	}
	endpoints := set.advertised(s, failed)
	if slices.Equal(endpoints, set.endpoints) {
		return
	}
	if err := advertise(endpoints); err != nil {
		set.logger.Error().Err(err).Msg("cannot advertise the changed listeners")
		return
	}
	set.endpoints = endpoints
}

func (set *listenerSet) openOrMove(s *settings.Settings, l settings.Listener) error {
	open := set.open[l.Name]
	switch {
	case open == nil:
		security := secureListener(l, set.current, set.users, set.trouble, set.logger)
		if err := set.load(security); err != nil {
			return err
		}
		if err := set.listen(s, l, security); err != nil {
			return err
		}
	case open.Listener == l:
		return nil
	case open.Protocol != l.Protocol:
		return open.protocolChange(l)
	default:
		port, err := set.server.Move(l.Name, l.Host, l.Port)
		if err != nil {
			return err
		}
		open.Listener, open.boundPort = l, port
	}
	set.logger.Info().Str("listener", l.Name).Str("protocol", l.Protocol).
		Str("address", net.JoinHostPort(l.Host, strconv.Itoa(set.open[l.Name].boundPort))).Msg("opened a listener")
	return nil
}

func (set *listenerSet) load(security *authn.Listener) error {
	if security == nil {
		return nil
	}
	if err := security.Load(); err != nil || !security.UsesSASL() {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), followUsersTimeout)
	defer cancel()
	if err := set.users.Follow(ctx); err != nil {
		return fmt.Errorf("listener %s: reading the SCRAM users: %w", security.Name, err)
	}
	return nil
}

func (l *openListener) protocolChange(to settings.Listener) error {
	return fmt.Errorf("listener %s: its protocol cannot change from %s to %s while it is open; remove it first, or use another name", l.Name, l.Protocol, to.Protocol)
}

// advertised returns the endpoints under s. The listeners that have failed keep those that they had.
func (set *listenerSet) advertised(s *settings.Settings, failed map[string]bool) (endpoints []coordinator.Endpoint) {
	for _, l := range s.AdvertisedListeners() {
		if failed[l.Name] {
			if i := slices.IndexFunc(set.endpoints, func(e coordinator.Endpoint) bool { return e.Listener == l.Name }); i >= 0 {
				endpoints = append(endpoints, set.endpoints[i])
			}
			continue
		}
		if l.Port == 0 {
			l.Port = set.open[l.Name].boundPort
		}
		endpoints = append(endpoints, endpointOf(l))
	}
	return endpoints
}

func endpointOf(l settings.Listener) coordinator.Endpoint {
	return coordinator.Endpoint{Listener: l.Name, Protocol: l.Protocol, Host: l.Host, Port: int32(l.Port)}
}

// checkUnclaimed fails if a listener's new endpoint is one that another live broker advertises.
func (set *listenerSet) checkUnclaimed(s *settings.Settings, name string) error {
	for _, l := range s.AdvertisedListeners() {
		if l.Name != name || slices.Contains(set.endpoints, endpointOf(l)) {
			continue
		}
		wanted := metadata.Endpoint{Host: l.Host, Port: int32(l.Port)}
		for _, b := range set.metadata.Image().Brokers {
			if b.ID != set.brokerID && slices.Contains(slices.Collect(maps.Values(b.Endpoints)), wanted) {
				return fmt.Errorf("listener %s: broker %d already advertises %s", name, b.ID, wanted.Address())
			}
		}
	}
	return nil
}

// problems lists why the listeners could not go over to those settings.
func (set *listenerSet) problems(next *settings.Settings) (problems []string) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, l := range next.Listeners() {
		for _, err := range []error{set.checkSecurity(next, l), set.checkAddress(next, l), set.checkUnclaimed(next, l.Name)} {
			if err != nil {
				problems = append(problems, err.Error())
			}
		}
	}
	return problems
}

func (set *listenerSet) checkSecurity(next *settings.Settings, l settings.Listener) error {
	switch open := set.open[l.Name]; {
	case open == nil:
		if security := secureListener(l, func() *settings.Settings { return next }, set.users, nil, zerolog.Nop()); security != nil {
			return security.Load()
		}
	case open.Protocol != l.Protocol:
		return open.protocolChange(l)
	case open.security != nil:
		return open.security.Check(next)
	}
	return nil
}

func (set *listenerSet) checkAddress(next *settings.Settings, l settings.Listener) error {
	for _, open := range set.open {
		if open.Listener == l {
			return nil
		}
		// This broker holds the port itself, and will let go of it first. That leaves the host to try.
		if _, kept := next.Listener(open.Name); open.boundPort == l.Port && (!kept || open.Name == l.Name) {
			return server.CanListen(l.Name, l.Host, 0)
		}
	}
	return server.CanListen(l.Name, l.Host, l.Port)
}
