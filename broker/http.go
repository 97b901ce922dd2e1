package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm/klamm/broker/doctor"
	"github.com/klamm/klamm/broker/internal/api"
	"github.com/klamm/klamm/broker/internal/console"
	"github.com/klamm/klamm/broker/internal/files"
	"github.com/klamm/klamm/broker/internal/metrics"
	"github.com/klamm/klamm/broker/internal/monitor"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/web"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/broker/security"
)

// openHTTP comes first, so that health checks are answered while the logs are recovered.
func (a *builder) openHTTP(context.Context) (err error) {
	s := a.settings
	config := web.Config{
		Address: s.String(settings.HTTPAddress), Profiler: s.Bool(settings.HTTPPprofEnable), Logger: a.logger,
		Username: s.String(settings.HTTPUsername), Password: s.String(settings.HTTPPassword),
	}
	if config.Address == "" {
		return nil
	}
	if config.TLS, err = a.httpTLS(); err != nil {
		return err
	}
	if a.web, err = web.Listen(config); err != nil {
		return err
	}
	a.onClose(a.web.Close)
	a.logger.Info().Str("url", a.web.URL()).Msg("serving metrics, health and the console")
	return nil
}

// warnOfOpenHTTP warns when the broker has or gets a secure listener beside an HTTP port without a password.
func (a *builder) warnOfOpenHTTP() {
	if a.settings.String(settings.HTTPPassword) != "" {
		return
	}
	warned := false
	a.live.OnBrokerChange(func(s *settings.Settings) {
		if !warned && slices.ContainsFunc(s.Listeners(), func(l settings.Listener) bool { return l.Protocol != "PLAINTEXT" }) {
			warned = true
			a.logger.Warn().Msg("logins and ACLs do not apply to the HTTP port: without klamm.http.password, whoever reaches it sees every topic, group and znode")
		}
	})
}

// httpTLS returns nil for plain HTTP. A key store that changes is read again at the next handshake.
func (a *builder) httpTLS() (*tls.Config, error) {
	s, logger := a.settings, a.logger
	own := security.Store{
		Location: s.String(settings.HTTPSSLKeystoreLocation),
		Password: s.String(settings.HTTPSSLKeystorePassword), KeyPassword: s.String(settings.HTTPSSLKeyPassword),
	}
	if !s.Bool(settings.HTTPSSLEnable) {
		if own.Location != "" && !s.IsSet(settings.HTTPSSLEnable) {
			return nil, errors.New("klamm.http.ssl.keystore.location is set, but the port would be plain HTTP: set klamm.http.ssl.enable")
		}
		return nil, nil
	}
	stores := security.ReadTLS(s.ByName)
	stores.Trust = (security.Store{})
	if own.Location != "" {
		stores.Keys = own
	}
	a.httpStores = &stores
	var loaded files.Reloader[*tls.Config]
	current := func() (*tls.Config, error) {
		return loaded.Get(nil, stores.Files(), func() (*tls.Config, error) { return stores.Server("none") })
	}
	if _, err := current(); err != nil {
		return nil, fmt.Errorf("klamm.http.ssl.enable needs klamm.http.ssl.keystore.location or the broker's key store: %w", err)
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config, err := current()
		if err != nil {
			logger.Error().Err(err).Msg("cannot load the HTTP port's changed key store; it goes on as it was")
		}
		return config, nil
	}}, nil
}

// observed shows the parts on the HTTP port, if there is one.
func (a *builder) observed(parts api.Parts, routes []server.Route) []server.Route {
	if a.web == nil {
		return routes
	}
	a.warnOfOpenHTTP()
	listener := a.settings.InterBrokerListener()
	credentials := a.secured.credentials(listener)
	cluster := &monitor.Monitor{
		BrokerID: a.id, Metadata: a.metadata, Settings: a.live, Logs: a.logs, Replicas: parts.Replicas, Coordinator: parts.Groups,
		Damage: parts.Healer.Report, Ledger: a.ledger, Listener: listener,
		Dial: func(address string) monitor.Peer {
			return wire.NewClient(address, fmt.Sprintf("broker-%d-survey", a.id), monitor.Timeout).With(credentials).Negotiating()
		},
	}
	sources := metrics.Sources{
		Monitor: cluster, Connections: a.server.Stats,
		IsController: a.member.IsController, UncleanElections: a.member.UncleanElections, ZooKeeperHealth: a.zooKeeperHealth, LoginTrouble: &a.trouble,
		ControllerTerms: a.member.ControllerTerms, ZooKeeper: &a.zooKeeperFigures, Events: a.partitionEvents, Quotas: a.quotas,
		Certificates: parts.Certificates, RecordTimes: new(monitor.TimeCache),
	}
	for _, route := range routes {
		sources.Served = append(sources.Served, route.Key)
	}
	pages, stopConsole := console.New(console.Config{
		ClusterID: a.clusterID, Monitor: cluster, ZooKeeper: a.zooKeeper,
		Scan: func(ctx context.Context, series *doctor.Series) (doctor.Report, []doctor.Finding, error) {
			return a.examine(ctx, series, listener, credentials)
		},
		Unguarded: a.settings.String(settings.AuthorizerClassName) != "" && a.settings.String(settings.HTTPPassword) == "",
	})
	a.web.Attach(&web.Broker{
		Monitor: cluster, Isolated: a.isolated.Load, ZooKeeperConnected: a.zooKeeper.Connected, WriteMetrics: sources.Write,
		Console: pages,
	})
	a.onClose(cluster.Close)
	a.onClose(stopConsole)
	a.onClose(a.web.Detach)
	return routes
}
