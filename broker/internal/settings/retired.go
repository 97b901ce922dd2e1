package settings

import (
	"cmp"
	"net"
	"strings"
)

// retired maps the settings that Kafka 3.0 dropped to what replaced them.
var retired = map[string]string{
	"port": "listeners", "host.name": "listeners",
	"advertised.port": "advertised.listeners", "advertised.host.name": "advertised.listeners",
}

// retiredAddresses returns what a Kafka before 3.0 makes of the retired settings, where that differs from
// what a later one uses.
func (s *sources) retiredAddresses() (changes []assignment) {
	address := func(host, port string) string { return "PLAINTEXT://" + net.JoinHostPort(host, port) }
	change := func(name, raw string, from ...string) {
		for _, old := range from {
			if a, given := s.get(old); given {
				changes = append(changes, assignment{name: name, raw: raw, origin: a.origin})
				return
			}
		}
	}
	host, port := s.text("host.name"), cmp.Or(s.text("port"), "9092")
	bound := s.text("listeners")
	if old := address(host, port); !s.hasAny("listeners") && old != bound {
		bound = old
		change("listeners", old, "host.name", "port")
	}
	old := address(cmp.Or(s.text("advertised.host.name"), host), cmp.Or(s.text("advertised.port"), port))
	if !s.hasAny("advertised.listeners") && s.hasAny("advertised.host.name", "advertised.port") && old != bound {
		change("advertised.listeners", old, "advertised.host.name", "advertised.port")
	}
	return changes
}

// checkRetiredAddresses refuses settings whose addresses depend on the Java broker's release, unless that
// is known to be 3.0 or later. A wrong guess would cut its clients off.
func (s *sources) checkRetiredAddresses() {
	if a, _ := s.get("inter.broker.protocol.version"); strings.HasPrefix(strings.TrimSpace(a.raw), "3.") {
		return
	}
	for _, a := range s.retiredAddresses() {
		var names []string
		for _, old := range sortedNames(retired) {
			if retired[old] == a.name && s.hasAny(old) {
				names = append(names, old)
			}
		}
		s.report.fail(a.origin, "Kafka heeds %s before 3.0 but not since, and klamm refuses to guess. Coming from an older one, set %s to %s; otherwise remove the old setting",
			strings.Join(names, " and "), a.name, lookup(a.name).quote(a.raw))
	}
}
