// Package authn owns authentication: each listener's TLS and SASL configuration, the SCRAM users in
// ZooKeeper, and the mapping from certificates to principals. The SASL mechanisms themselves are in
// package mechanism.
//
// A listener checks for changed settings and files at each new connection. A change that cannot be
// loaded is logged, and the old configuration stays. No error holds a secret. Everything is safe for
// concurrent use.
package authn

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/files"
	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/upkeep"
	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/coordinator/trouble"
)

// Listener is the security of one listener that is not PLAINTEXT.
type Listener struct {
	settings.Listener
	// Settings returns those in force.
	Settings func() *settings.Settings
	Users    *Users
	// InterBroker is set if this broker also connects to other brokers on this listener.
	InterBroker bool
	Logger      zerolog.Logger
	Trouble     *trouble.Board

	loaded files.Reloader[*endpoints]
	// applied are the latest settings that had this listener.
	applied atomic.Pointer[settings.Settings]
	// kept is that of the endpoints in force.
	kept atomic.Pointer[upkeep.Set]
}

// endpoints holds the server and client configuration of one listener.
type endpoints struct {
	server server.Security
	client security.Client
	stores *security.Stores // nil without TLS
	kept   *upkeep.Set
}

// Load reads the stores and logins for the first time.
func (l *Listener) Load() error {
	_, err := l.reload()
	return err
}

// Security returns the configuration for the next accepted connection.
func (l *Listener) Security() *server.Security { return &l.current().server }

// Client returns how to connect to another broker's listener of this name.
func (l *Listener) Client() security.Client { return l.current().client }

// Upkeep returns the tasks of the mechanisms in force.
func (l *Listener) Upkeep() []upkeep.Task {
	if !l.UsesSASL() {
		return nil
	}
	return l.current().kept.Tasks()
}

func (l *Listener) current() *endpoints {
	current, err := l.reload()
	if err != nil {
		l.Logger.Error().Err(err).Msg("cannot load a listener's changed security; it goes on as it was")
	}
	return current
}

// ownSettings passes over settings that lack the listener, or give it another protocol. While it is still
// open it must not lose a demand, such as for a certificate, that was deleted along with it.
func (l *Listener) ownSettings() *settings.Settings {
	s, applied := l.Settings(), l.applied.Load()
	if s == applied {
		return s
	}
	if now, _ := s.Listener(l.Name); now.Protocol != l.Protocol && applied != nil {
		return applied
	}
	l.applied.Store(s)
	return s
}

func (l *Listener) reload() (*endpoints, error) {
	s := l.ownSettings()
	watched := append(security.ReadTLS(s.ForListener(l.Name).ByName).Files(), s.String(settings.JAASFile))
	return l.loaded.Get(s, watched, func() (*endpoints, error) {
		loaded, err := l.build(s)
		if err == nil {
			l.kept.Store(loaded.kept)
		}
		if err == nil && loaded.server.TLS != nil {
			leaf := loaded.server.TLS.Certificates[0].Leaf
			l.Logger.Info().Str("listener", l.Name).Str("subject", distinguishedName(leaf)).Time("expires", leaf.NotAfter).Msg("loaded a certificate")
			l.warnOfUnusableTrust(loaded)
		}
		return loaded, err
	})
}

// Check reports why the listener could not go over to those settings.
func (l *Listener) Check(next *settings.Settings) error {
	built, err := l.build(next)
	if err != nil || built.server.TLS == nil {
		return err
	}
	was, will := l.Security().TLS.Certificates[0].Leaf, built.server.TLS.Certificates[0].Leaf
	if !next.Bool(settings.SSLAllowDNChanges) && distinguishedName(was) != distinguishedName(will) {
		return fmt.Errorf("listener %s: the new certificate is for %s, not %s, and ssl.allow.dn.changes is false", l.Name, distinguishedName(will), distinguishedName(was))
	}
	for _, host := range hostsOf(was) {
		if !next.Bool(settings.SSLAllowSANChanges) && !slices.Contains(hostsOf(will), host) {
			return fmt.Errorf("listener %s: the new certificate lacks the name %s, and ssl.allow.san.changes is false", l.Name, host)
		}
	}
	return nil
}

func hostsOf(certificate *x509.Certificate) []string {
	hosts := slices.Clone(certificate.DNSNames)
	for _, ip := range certificate.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

func (l *Listener) build(s *settings.Settings) (e *endpoints, err error) {
	e = &endpoints{kept: l.kept.Load().Next()}
	e.server.FailureDelay = s.ForListener(l.Name).Duration(settings.ConnectionFailedAuthenticationDelay)
	if l.Encrypts() {
		err = l.addTLS(e, s)
	}
	if err == nil && l.UsesSASL() {
		err = l.addSASL(e, s)
	}
	if err != nil {
		return nil, fmt.Errorf("listener %s: %w", l.Name, err)
	}
	return e, nil
}

func (l *Listener) addTLS(e *endpoints, all *settings.Settings) (err error) {
	s := all.ForListener(l.Name)
	stores, clientAuth := security.ReadTLS(s.ByName), s.String(settings.SSLClientAuth)
	// As in Kafka, a SASL_SSL listener asks for certificates only if told so by name.
	if l.UsesSASL() && !all.IsSetFor(l.Name, settings.SSLClientAuth) {
		clientAuth = "none"
	}
	if e.stores, err = stores.Load(); err != nil {
		return err
	}
	if e.server.TLS, err = e.stores.Server(clientAuth); err != nil {
		return err
	}
	e.server.Explain = e.stores.Trust.Explain
	rules, err := parseRules(s.String(settings.SSLPrincipalMappingRules))
	if err != nil {
		return err
	}
	if !l.UsesSASL() {
		e.server.UserOf = func(certificate *x509.Certificate) (string, error) {
			return rules.apply(distinguishedName(certificate))
		}
	}
	if l.InterBroker {
		e.client.Encrypt, e.client.Trouble = e.stores.Encrypt, l.Trouble.For("TLS on listener "+l.Name)
	}
	return nil
}

func (l *Listener) warnOfUnusableTrust(e *endpoints) {
	if e.server.TLS.ClientAuth == tls.NoClientCert && !l.InterBroker {
		return
	}
	for _, fault := range e.stores.Trust.Unusable() {
		l.Logger.Warn().Str("listener", l.Name).Err(fault).Msg("an entry of the trust store is not trusted")
	}
}

func (l *Listener) addSASL(e *endpoints, all *settings.Settings) error {
	s := all.ForListener(l.Name)
	e.server.MaxLoginBytes = s.Int(settings.SASLServerMaxReceiveSize)
	for _, name := range s.List(settings.SASLEnabledMechanisms) {
		m, known := mechanism.Named(name)
		if !known {
			return fmt.Errorf("sasl.enabled.mechanisms has %s, which klamm does not have", name)
		}
		setup, err := l.setup(e, all, name)
		if err != nil {
			return err
		}
		begin, err := m.NewServer(setup)
		if err != nil {
			return err
		}
		lifetime := all.ForListener(l.Name + "." + name).Duration(settings.ConnectionsMaxReauth)
		e.server.Mechanisms = append(e.server.Mechanisms, server.Mechanism{Name: name, Begin: begin, Lifetime: lifetime})
	}
	if len(e.server.Mechanisms) == 0 {
		return errors.New("sasl.enabled.mechanisms is empty")
	}
	if !l.InterBroker {
		return nil
	}
	name := s.String(settings.SASLMechanismInterBrokerProtocol)
	setup, err := l.setup(e, all, name)
	if err == nil {
		e.client.Trouble = setup.Trouble
		e.client.Login, err = security.NewLogin(name, setup)
	}
	return err
}

func (l *Listener) setup(e *endpoints, all *settings.Settings, name string) (mechanism.Setup, error) {
	modules, err := l.modules(all, name)
	scope := l.Name + "." + name
	if name == mechanism.GSSAPI { // Kafka reads none of Kerberos's settings under the mechanism's name
		scope = l.Name
	}
	return mechanism.Setup{
		Modules: modules, Setting: all.ForListener(scope).ByName, Users: l.Users,
		Logger: l.Logger.With().Str("listener", l.Name).Logger(), Trouble: l.Trouble.For(name + " on listener " + l.Name),
		Kept: e.kept, JVM: all.JVM(), TLS: security.HTTPS,
		IsUnknownURL: func(setting, url string) bool { return all.IsUnknownURL(l.Name+"."+name, setting, url) },
	}, err
}

// modules finds a mechanism's JAAS entries where Kafka does. It rejects an unknown login module, whose
// checks klamm would skip.
func (l *Listener) modules(s *settings.Settings, name string) ([]mechanism.Module, error) {
	scope, text := l.Name+"."+name, ""
	if s.IsSetFor(scope, settings.SASLJAASConfig) {
		text = s.ForListener(scope).String(settings.SASLJAASConfig)
	}
	modules, err := security.FindModules(text, s.String(settings.JAASFile), strings.ToLower(l.Name)+".KafkaServer", "KafkaServer")
	for _, m := range modules {
		if err := mechanism.CheckModule(m.Class); err != nil {
			return nil, fmt.Errorf("the JAAS entry for %s has %s, but %w", name, m.Class, err)
		}
	}
	return modules, err
}
