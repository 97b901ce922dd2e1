package settings

import (
	"context"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Listener is one entry of listeners or advertised.listeners.
type Listener struct {
	Name     string // in upper case
	Protocol string
	Host     string // without brackets; in Listeners, "" is every interface
	Port     int
}

var (
	protocols     = []string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}
	listenerShape = regexp.MustCompile(`^([\w.-]+)://(?:\[([\w:.%-]+)\]|([\w:.%-]*)):(\d{1,5})$`)

	listenerList = rule{
		words:  "a comma-separated list of NAME://host:port, such as PLAINTEXT://localhost:9092",
		accept: func(v value) bool { _, ok := parseListeners(v.text); return ok },
	}
	protocolMap = rule{
		words:  "a comma-separated list of NAME:PROTOCOL, each name once, with a protocol from " + strings.Join(protocols, ", "),
		accept: func(v value) bool { _, ok := parseProtocolMap(v.text); return ok },
	}
)

// listenerKeys together say which listeners there are.
var listenerKeys = []Text{listenersKey, advertisedListenersKey, listenerSecurityProtocolMapKey}

func parseListeners(s string) (listeners []Listener, ok bool) {
	for _, item := range nonEmpty(s) {
		match := listenerShape.FindStringSubmatch(item)
		if match == nil {
			return nil, false
		}
		port, _ := strconv.Atoi(match[4])
		host := match[2] + match[3]
		if _, err := netip.ParseAddr(host); port > 65535 || err != nil && strings.Contains(host, ":") {
			return nil, false
		}
		listeners = append(listeners, Listener{Name: strings.ToUpper(match[1]), Host: host, Port: port})
	}
	return listeners, true
}

func parseProtocolMap(s string) (byName map[string]string, ok bool) {
	byName = map[string]string{}
	for _, item := range nonEmpty(strings.ToUpper(s)) {
		name, protocol, _ := strings.Cut(item, ":")
		name, protocol = strings.TrimSpace(name), strings.TrimSpace(protocol)
		if byName[name] != "" || !slices.Contains(protocols, protocol) {
			return nil, false
		}
		byName[name] = protocol
	}
	return byName, true
}

func (s *Settings) listenersOf(key string) []Listener {
	listeners, _ := parseListeners(s.resolved(key).text)
	byName, _ := parseProtocolMap(s.String(listenerSecurityProtocolMapKey))
	for i := range listeners {
		listeners[i].Protocol = byName[listeners[i].Name]
	}
	return listeners
}

// Listeners returns the addresses to bind.
func (s *Settings) Listeners() []Listener { return s.listenersOf(listenersKey.name) }

// Listener finds one of Listeners by name.
func (s *Settings) Listener(name string) (Listener, bool) {
	for _, l := range s.Listeners() {
		if l.Name == name {
			return l, true
		}
	}
	return Listener{}, false
}

// HasDynamicListeners reports whether this broker's dynamic config has a say in its listeners' addresses or protocols.
func (s *Settings) HasDynamicListeners() bool {
	return slices.ContainsFunc(listenerKeys, func(k Text) bool {
		_, set := s.thisBroker.assignments[k.name]
		return set
	})
}

// AdvertisedListeners returns the addresses that others should dial, each with a
// host. A port of 0 stands for whichever port that listener was bound to.
func (s *Settings) AdvertisedListeners() []Listener {
	listeners := s.listenersOf(s.advertisedKey())
	for i := range listeners {
		if listeners[i].Host == "" {
			listeners[i].Host = machineName()
		}
	}
	return listeners
}

func (s *Settings) advertisedKey() string {
	if len(nonEmpty(s.String(advertisedListenersKey))) > 0 {
		return "advertised.listeners"
	}
	return "listeners"
}

// InterBrokerListener returns the name of the listener on which brokers meet.
func (s *Settings) InterBrokerListener() string {
	return strings.ToUpper(s.resolved(s.interBrokerKey()).text)
}

func (s *Settings) interBrokerKey() string {
	if s.String(interBrokerListenerNameKey) != "" {
		return "inter.broker.listener.name"
	}
	return "security.inter.broker.protocol"
}

// machineName is the host's full name where the resolver knows one, as in Java,
// so that clients in another domain can dial it.
var machineName = sync.OnceValue(func() string {
	name, err := os.Hostname()
	if err != nil {
		return "localhost"
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupHost(ctx, name)
	for _, address := range addresses {
		names, _ := net.DefaultResolver.LookupAddr(ctx, address)
		for _, full := range names {
			full = strings.TrimSuffix(full, ".")
			if strings.HasPrefix(full, name+".") {
				return full
			}
		}
	}
	return name
})

func (c checker) listeners() {
	c.addresses()
	if !c.anyRejected("listeners", "listener.security.protocol.map", "advertised.listeners") {
		c.security(c.Listeners())
	}
}

// addresses checks that the settings of listenerKeys fit each other, and the listeners that brokers use.
func (c checker) addresses() {
	if c.anyRejected("listeners", "listener.security.protocol.map") {
		return
	}
	bound := c.Listeners()
	if len(bound) == 0 {
		c.fail("listeners", "is empty; it must be %s", listenerList.words)
		return
	}
	c.namesAreUnique("listeners", bound)
	for i, l := range bound {
		if l.Protocol == "" {
			c.fail("listeners", "has %s, which has no protocol; add %[1]s:PLAINTEXT, or another protocol, to listener.security.protocol.map", l.Name)
		}
		for _, other := range bound[:i] {
			if l.Port == other.Port && l.Port != 0 && !differInIPVersion(l.Host, other.Host) {
				c.fail("listeners", "gives port %d to both %s and %s; each needs its own", l.Port, other.Name, l.Name)
			}
		}
	}
	if !c.anyRejected("advertised.listeners") {
		c.advertised(bound)
		c.controlPlane()
	}
}

func (c checker) advertised(bound []Listener) {
	key := c.advertisedKey()
	advertised := c.listenersOf(key)
	if key != "listeners" {
		c.namesAreUnique(key, advertised)
	}
	for _, l := range advertised {
		if !slices.Contains(namesOf(bound), l.Name) {
			c.fail(key, "has %s, which is not among listeners (%s)", l.Name, strings.Join(namesOf(bound), ", "))
		}
		if ip, err := netip.ParseAddr(l.Host); err == nil && ip.Unmap().IsUnspecified() {
			c.fail(key, "would tell clients to dial %s, which is no machine's address; set advertised.listeners to one that they can reach, such as %s://localhost:%d", l.Host, l.Name, l.Port)
		}
	}
	if c.anyRejected("security.inter.broker.protocol", "inter.broker.listener.name") {
		return
	}
	names := strings.Join(namesOf(advertised), ", ")
	key = c.interBrokerKey()
	switch {
	case key == "inter.broker.listener.name" && c.IsSet(securityInterBrokerProtocolKey):
		c.fail("inter.broker.listener.name", "is set and so is security.inter.broker.protocol (%s); keep one of the two", c.origin("security.inter.broker.protocol"))
	case slices.Contains(namesOf(advertised), c.InterBrokerListener()):
	case c.isSet(key):
		c.fail(key, "is %s; it must name an advertised listener: %s", c.shown(key), names)
	default:
		c.report.fail("", "no advertised listener is named PLAINTEXT, on which brokers meet by default; add one, or set inter.broker.listener.name to one of %s", names)
	}
}

func (c checker) controlPlane() {
	plane := c.ControlPlaneListener()
	if plane != "" && (plane == c.InterBrokerListener() || !slices.Contains(namesOf(c.listenersOf(c.advertisedKey())), plane)) {
		c.fail("control.plane.listener.name", "is %s; it must name an advertised listener other than the inter-broker one", c.shown("control.plane.listener.name"))
	}
}

func (c checker) namesAreUnique(key string, listeners []Listener) {
	names := namesOf(listeners)
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			c.fail(key, "has %s twice; each listener needs a name of its own", name)
		}
	}
}

func namesOf(listeners []Listener) []string {
	names := make([]string, len(listeners))
	for i, l := range listeners {
		names[i] = l.Name
	}
	return names
}

func differInIPVersion(a, b string) bool {
	first, firstErr := netip.ParseAddr(a)
	second, secondErr := netip.ParseAddr(b)
	return firstErr == nil && secondErr == nil && first.Is4() != second.Is4()
}
