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
		readDynamic(clusterWide, "dynamic config of all brokers", &r),
		readDynamic(thisBroker, "dynamic config of this broker", &r))
	for _, problem := range r.problems {
		r.warnings = append(r.warnings, problem+". The value is skipped")
	}
	return next, r.warnings
}

// ValidateDynamic checks the whole new dynamic config of this broker, or of all
// brokers. Like Kafka it lets unknown names pass, which plug-ins and tools rely on.
func (s *Settings) ValidateDynamic(config map[string]string, perBroker bool) error {
	var r report
	assignments := readDynamic(config, "", &r)
	for _, name := range sortedNames(assignments) {
		switch d := lookup(name); {
		case d == nil:
		case d.kind == password:
			r.fail("", "%s cannot be set dynamically, because klamm would store it in ZooKeeper unencrypted", name)
		case d.has(perListener) && listenerBase(name) == "":
			r.fail("", "%s can be set dynamically only for one listener, as listener.name.<listener>.%[1]s", name)
		case d.has(perListener) && !perBroker:
			r.fail("", "%s can be set dynamically only for one broker", name)
		}
	}
	next := newSettings(s.static.assignments, assignments, s.thisBroker.assignments)
	if perBroker {
		next = newSettings(s.static.assignments, s.clusterWide.assignments, assignments)
	}
	if err := checkCompactionLags(next.topicDefaults); err != nil {
		r.fail("", "for topics, %v", err)
	}
	return oneLine(r.problems)
}

func readDynamic(config map[string]string, origin string, r *report) map[string]assignment {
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
		} else {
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
