package settings

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/broker/internal/mechanism"
)

var mechanisms = mechanism.Names()

// Encrypts reports whether the listener's protocol has TLS.
func (l Listener) Encrypts() bool { return strings.HasSuffix(l.Protocol, "SSL") }

// UsesSASL reports whether the listener's protocol has SASL.
func (l Listener) UsesSASL() bool { return strings.HasPrefix(l.Protocol, "SASL") }

// ControlPlaneListener returns the name of the listener that the controller dials, or "" for the inter-broker one.
func (s *Settings) ControlPlaneListener() string {
	return strings.ToUpper(s.String(controlPlaneListenerNameKey))
}

// ListenerKey returns the name under which a setting is given for a scope: a listener, or "<listener>.<mechanism>".
func ListenerKey(scope, key string) string {
	return "listener.name." + strings.ToLower(scope) + "." + key
}

// ForListener returns the settings as one scope has them, for its getters only.
func (s *Settings) ForListener(scope string) *Settings {
	view := &Settings{inForce: maps.Clone(s.inForce)}
	listener, _, _ := strings.Cut(scope, ".")
	for _, prefix := range []string{ListenerKey(listener, ""), ListenerKey(scope, "")} {
		for name, a := range s.inForce {
			if key, ok := strings.CutPrefix(name, prefix); ok && brokerSettings[key] != nil {
				view.inForce[key] = a
			}
		}
	}
	return view
}

// ByName returns a setting as text. It is for package security, which reads clients' settings in the same way.
func (s *Settings) ByName(name string) string { return s.resolved(name).text }

// IsSetFor reports whether a scope has a value of its own for a setting.
func (s *Settings) IsSetFor(scope string, k Key) bool { return s.isSet(ListenerKey(scope, k.Name())) }

// HostLimits returns max.connections.per.ip.overrides, by name or address.
func (s *Settings) HostLimits() map[string]int {
	limits, _ := parseHostLimits(s.String(maxConnectionsPerIPOverridesKey))
	return limits
}

func parseHostLimits(text string) (limits map[string]int, ok bool) {
	limits = map[string]int{}
	for _, item := range nonEmpty(text) {
		at := strings.LastIndexByte(item, ':')
		count, err := strconv.ParseUint(strings.TrimSpace(item[at+1:]), 10, 31)
		if at < 1 || err != nil {
			return nil, false
		}
		limits[strings.Trim(item[:at], "[] ")] = int(count)
	}
	return limits, true
}

// security checks what can be checked without opening a file.
func (c checker) security(bound []Listener) {
	plane := c.ControlPlaneListener()
	for _, l := range bound {
		if !l.UsesSASL() {
			continue
		}
		own := checker{c.ForListener(l.Name), c.report, c.rejected}
		enabled := own.List(SASLEnabledMechanisms)
		if len(enabled) == 0 || slices.ContainsFunc(enabled, func(m string) bool { return !slices.Contains(mechanisms, m) }) {
			own.fail("sasl.enabled.mechanisms", "is %s for listener %s, which klamm refuses to ignore. Choose among %s",
				own.shown("sasl.enabled.mechanisms"), l.Name, strings.Join(mechanisms, ", "))
		} else if key := "sasl.mechanism.inter.broker.protocol"; (l.Name == c.InterBrokerListener() || l.Name == plane) && !slices.Contains(enabled, own.resolved(key).text) {
			own.fail(key, "is %s; it must be one that listener %s has enabled: %s", own.shown(key), l.Name, strings.Join(enabled, ", "))
		}
	}
	for _, name := range sortedNames(c.inForce) {
		if why := ignoredListenerSetting(name, bound); why != "" {
			c.report.warn(c.origin(name), "%s has no effect: %s", name, why)
		}
	}
}

// ignoredListenerSetting says why a setting that looks like one listener's reaches none, or returns "".
func ignoredListenerSetting(name string, bound []Listener) string {
	base := listenerBase(name)
	if name != "sasl.jaas.config" && (base == "" || brokerSettings[base].support != honoured) {
		return ""
	}
	for _, l := range bound {
		if name == ListenerKey(l.Name, base) && base != "sasl.jaas.config" {
			return ""
		}
		if name == ListenerKey(l.Name+".oauthbearer", base) && isOAuthSetting(base) {
			return ""
		}
		for _, mechanism := range mechanisms {
			switch {
			case name != ListenerKey(l.Name+"."+mechanism, base):
			case base == "sasl.jaas.config" || base == "connections.max.reauth.ms":
				return ""
			default:
				return "it cannot be set for one mechanism, so write " + ListenerKey(l.Name, base)
			}
		}
	}
	if strings.HasSuffix(name, "sasl.jaas.config") {
		return "it must begin with listener.name.<listener>.<mechanism>, in lower case"
	}
	return "no listener has that name in lower case"
}
