package settings

import (
	"errors"
	"fmt"
	"strings"
)

// WithDynamic returns these settings with both dynamic layers replaced: the contents
// of /config/brokers/<default> and of /config/brokers/<id>. Anyone may have written
// those, so a value that cannot be used is skipped with a warning.
func (s *Settings) WithDynamic(clusterWide, thisBroker map[string]string) (next *Settings, warnings []string) {
	var r report
	next = newSettings(s.static.assignments,
		s.readDynamic(clusterWide, "dynamic config of all brokers", &r),
		s.readDynamic(thisBroker, "dynamic config of this broker", &r))
	for _, problem := range r.problems {
		r.warnings = append(r.warnings, problem+". The value is skipped")
	}
	return next, r.warnings
}

// ValidateDynamic checks the whole new dynamic config of this broker, or of all
// brokers. Like Kafka it lets unknown names pass, which plug-ins and tools rely on.
func (s *Settings) ValidateDynamic(config map[string]string, perBroker bool) error {
	var r report
	assignments := s.readDynamic(config, "", &r)
	for _, name := range sortedNames(assignments) {
		switch d := lookup(name); {
		case d == nil:
		case d.has(perListener) && listenerBase(name) == "":
			r.fail("", "%s can be set dynamically only for one listener, as listener.name.<listener>.%[1]s", name)
		case d.has(perListener) && !perBroker:
			r.fail("", "%s can be set dynamically only for one broker", name)
		}
	}
	next := s.withLayer(assignments, perBroker)
	if next.Int(MaxConnectionsPerIP) == 0 && len(next.HostLimits()) == 0 {
		r.fail("", "max.connections.per.ip=0 lets nobody in without max.connections.per.ip.overrides")
	}
	if err := checkCompactionLags(next.topicDefaults); err != nil {
		r.fail("", "for topics, %v", err)
	}
	return oneLine(r.problems)
}

// Preview returns the settings that a config which ValidateDynamic accepts would bring.
func (s *Settings) Preview(config map[string]string, perBroker bool) *Settings {
	return s.withLayer(s.readDynamic(config, "", new(report)), perBroker)
}

func (s *Settings) withLayer(assignments map[string]assignment, perBroker bool) *Settings {
	if perBroker {
		return newSettings(s.static.assignments, s.clusterWide.assignments, assignments)
	}
	return newSettings(s.static.assignments, assignments, s.thisBroker.assignments)
}

func (s *Settings) readDynamic(config map[string]string, origin string, r *report) map[string]assignment {
	assignments := map[string]assignment{}
	for _, name := range sortedNames(config) {
		a := assignment{name: name, raw: config[name], origin: origin}
		d := lookup(name)
		if d == nil {
			if r.unknown(a) {
				assignments[name] = a
			}
			continue
		}
		var err error
		if !d.has(dynamic) {
			err = fmt.Errorf("%s cannot be changed dynamically; set it in the broker's file and restart", name)
			if strongest := synonymsOf(name)[0]; lookup(strongest).has(dynamic) {
				err = fmt.Errorf("%s cannot be changed dynamically; set %s instead", name, strongest)
			}
		} else if d.kind == password {
			a.raw, err = s.unseal(name, a.raw)
		}
		if err == nil {
			a.value, err = d.read(a.raw)
		}
		if err != nil {
			r.fail(origin, "%v", err)
		} else if r.inspect(d, a) {
			assignments[name] = a
		}
	}
	return assignments
}

// oneLine joins problems for the error message of a response.
func oneLine(problems []string) error {
	const most = 10 // the protocol limits a string's length
	if len(problems) == 0 {
		return nil
	}
	if len(problems) > most {
		problems = append(problems[:most], fmt.Sprintf("There are %d more problems", len(problems)-most))
	}
	return errors.New(strings.Join(problems, ". "))
}
