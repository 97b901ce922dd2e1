package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// WithDynamic returns these settings with both dynamic layers replaced: the contents
// of /config/brokers/<default> and of /config/brokers/<id>. Anyone may have written
// those, so a value that cannot be used is skipped with a warning.
func (s *Settings) WithDynamic(clusterWide, thisBroker map[string]string) (next *Settings, warnings []string) {
	var r report
	next = s.withLayers(
		s.readDynamic(clusterWide, false, "dynamic config of all brokers", &r),
		s.readDynamic(thisBroker, true, "dynamic config of this broker", &r))
	for _, problem := range r.problems {
		r.warnings = append(r.warnings, problem+". The value is skipped")
	}
	next, problems := s.withUsableListeners(next, thisBroker)
	for _, problem := range problems {
		r.warnings = append(r.warnings, problem+". The listeners stay as they were")
	}
	return next, r.warnings
}

// withUsableListeners returns next, but with the listeners of s if those in this broker's config are
// malformed or do not fit together. They also keep their prefixed settings, which may have been deleted
// in the belief that they would close.
func (s *Settings) withUsableListeners(next *Settings, config map[string]string) (_ *Settings, problems []string) {
	var r report
	for _, k := range listenerKeys {
		_, given := config[k.name]
		if _, read := next.thisBroker.assignments[k.name]; given && !read {
			r.fail("", "%s cannot be read", k.name)
		}
	}
	if len(r.problems) == 0 && next.HasDynamicListeners() {
		checker{Settings: next, report: &r}.addresses()
	}
	if len(r.problems) == 0 {
		return next, nil
	}
	own := maps.Clone(next.thisBroker.assignments)
	for _, k := range listenerKeys {
		delete(own, k.name)
	}
	for name, a := range s.thisBroker.assignments {
		if _, replaced := own[name]; !replaced && (listenerBase(name) != "" || slices.Contains(listenerKeys, Text{key{name}})) {
			own[name] = a
		}
	}
	return next.withLayer(own, true), r.problems
}

func (s *Settings) withLayer(assignments map[string]assignment, perBroker bool) *Settings {
	if perBroker {
		return s.withLayers(s.clusterWide.assignments, assignments)
	}
	return s.withLayers(assignments, s.thisBroker.assignments)
}

func (s *Settings) readDynamic(config map[string]string, perBroker bool, origin string, r *report) map[string]assignment {
	assignments, read := map[string]assignment{}, s.dynamicReader(config, origin, r)
	for _, name := range sortedNames(config) {
		a := assignment{name: name, raw: config[name], origin: origin}
		d := lookup(name)
		if d == nil {
			if r.unknown(a) {
				assignments[name] = a
			}
			continue
		}
		err := d.checkDynamic(perBroker)
		if err == nil && d.kind == password {
			a.raw, err = s.unseal(name, a.raw)
		}
		if err == nil {
			a, err = read(d, a)
		}
		if err != nil {
			r.fail(origin, "%v", err)
		} else {
			r.inspect(d, a)
			assignments[name] = a
		}
	}
	return assignments
}

// checkDynamic fails if the setting may not stand in the dynamic config of one broker, or of all (KIP-226).
func (d *setting) checkDynamic(perBroker bool) error {
	switch strongest := synonymsOf(d.name)[0]; {
	case !d.has(dynamic) && lookup(strongest).has(dynamic):
		return fmt.Errorf("%s cannot be changed dynamically; set %s instead", d.name, strongest)
	case !d.has(dynamic):
		return fmt.Errorf("%s cannot be changed dynamically; set it in the broker's file and restart", d.name)
	case d.has(needsPrefix) && listenerBase(d.name) == "":
		return fmt.Errorf("%s can be set dynamically only for one listener, as listener.name.<listener>.%[1]s", d.name)
	case d.has(oneBroker) && !perBroker:
		return fmt.Errorf("%s can be set dynamically only for one broker", d.name)
	}
	return nil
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
