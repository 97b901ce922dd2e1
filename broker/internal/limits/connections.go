package limits

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
)

const lookupTimeout = 2 * time.Second

// Connections holds the quotas on connections.
type Connections struct {
	settings func() *settings.Settings
	logger   zerolog.Logger

	mu sync.Mutex
	// from is the settings that the next four were worked out from.
	from      *settings.Settings
	broker    server.Quota
	listeners map[string]server.Quota
	perHost   int
	overrides map[netip.Addr]int
	// rates holds those of /config/ips, with the default under the zero address.
	rates map[netip.Addr]int
}

// FollowConnections reads the quotas, and keeps up with them until ZooKeeper's client is closed.
func FollowConnections(ctx context.Context, current func() *settings.Settings, zooKeeper liveconfig.ZooKeeper, logger zerolog.Logger) (*Connections, error) {
	c := &Connections{settings: current, logger: logger, rates: map[netip.Addr]int{}}
	return c, zooKeeper.WatchConfigs(ctx, []string{"ips"}, func(_, name string, config map[string]string) {
		c.setRate(name, config["connection_creation_rate"])
	})
}

func (c *Connections) setRate(name, text string) {
	addresses := []netip.Addr{{}}
	if name != liveconfig.DefaultEntity {
		host, _ := coordinator.UnescapeEntity(name)
		addresses = c.resolve(host)
	}
	rate, err := strconv.ParseUint(text, 10, 31)
	if err != nil && text != "" {
		c.logger.Warn().Str("znode", "/config/ips/"+name).Msg("connection_creation_rate is not a whole number, and is skipped")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, address := range addresses {
		c.rates[address] = int(rate)
		if err != nil {
			delete(c.rates, address)
		}
	}
}

func (c *Connections) resolve(host string) []netip.Addr {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		c.logger.Warn().Err(err).Str("host", host).Msg("a limit on connections is for a host that has no address")
	}
	for i := range addresses {
		addresses[i] = addresses[i].Unmap().WithZone("")
	}
	return addresses
}

// Quotas is a server.Quotas.
func (c *Connections) Quotas(listener string, host netip.Addr) (broker, ofListener, ofHost server.Quota) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.settings(); s != c.from {
		c.read(s)
	}
	ofHost = server.Quota{Open: c.perHost, Rate: server.Unlimited}
	if open, ok := c.overrides[host]; ok {
		ofHost.Open = open
	}
	for _, address := range []netip.Addr{{}, host} {
		if rate, ok := c.rates[address]; ok {
			ofHost.Rate = rate
		}
	}
	return c.broker, c.listeners[listener], ofHost
}

func (c *Connections) read(s *settings.Settings) {
	c.from, c.perHost = s, s.Int(settings.MaxConnectionsPerIP)
	c.broker = server.Quota{Open: s.Int(settings.MaxConnections), Rate: s.Int(settings.MaxConnectionCreationRate)}
	most := server.Unlimited
	if !s.IsSet(settings.MaxConnections) {
		most = affordableConnections()
		c.broker.Open = most
	}
	c.listeners = map[string]server.Quota{}
	for _, l := range s.Listeners() {
		own := func(key settings.Number, otherwise int) int {
			if s.IsSetFor(l.Name, key) {
				return s.ForListener(l.Name).Int(key)
			}
			return otherwise
		}
		c.listeners[l.Name] = server.Quota{Open: own(settings.MaxConnections, most), Rate: own(settings.MaxConnectionCreationRate, server.Unlimited)}
	}
	c.overrides = map[netip.Addr]int{}
	for host, open := range s.HostLimits() {
		for _, address := range c.resolve(host) {
			c.overrides[address] = open
		}
	}
}
