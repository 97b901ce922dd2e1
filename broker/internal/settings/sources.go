package settings

import (
	"slices"
	"strings"
)

// sources gathers what a starting broker is told, before any of it is checked. The fields go from the
// weakest to the strongest, and within each a later assignment wins.
type sources struct {
	env    environment
	report *report

	flags     []assignment // of the JVM
	defaults  []assignment // what an image sets by itself
	file      []assignment
	derived   []assignment // what an image makes of variables of its own
	variables []assignment
	overrides []assignment

	hasFile bool
}

// gather reads every source. The error is for a file that cannot be read at all.
func gather(file string, env environment, overrides []string, r *report) ([]assignment, error) {
	s := &sources{env: env, report: r, overrides: readOverrides(overrides, r)}
	image := s.chooseImage(file != "")
	if file != "" {
		if err := s.readFile(file); err != nil {
			return nil, err
		}
	}
	if err := image.read(s); err != nil {
		return nil, err
	}
	s.defaultLogDirs(image)
	s.checkDefaultLogDirs()
	s.checkRetiredAddresses()
	s.checkClientAuthVariables()
	s.readJVMFlags(slices.ContainsFunc(s.listeners(), Listener.Encrypts))
	return s.all(), nil
}

func (s *sources) readFile(path string) (err error) {
	s.hasFile = true
	s.file, err = readFile(path, s.report)
	return err
}

func (s *sources) all() []assignment {
	return slices.Concat(s.flags, s.defaults, s.file, s.derived, s.variables, s.overrides)
}

// get returns the strongest assignment to a name so far.
func (s *sources) get(name string) (assignment, bool) {
	for _, a := range slices.Backward(s.all()) {
		if a.name == name {
			return a, true
		}
	}
	return assignment{}, false
}

// text returns a setting's value so far, filled in if it can be, or else its default.
func (s *sources) text(name string) string {
	if a, ok := s.get(name); ok {
		if filled, err := newProviders(strongest(s.all()), s.env, new(report)).fill(a.raw); err == nil {
			a.raw = filled
		}
		return strings.TrimSpace(a.raw)
	}
	if d := lookup(name); d != nil {
		return d.defaultValue.text
	}
	return ""
}

// hasAny reports whether one of these settings has been given a value that is not empty.
func (s *sources) hasAny(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		a, _ := s.get(name)
		return strings.TrimSpace(a.raw) != ""
	})
}

// listeners returns the listeners so far, or none if they are malformed.
func (s *sources) listeners() []Listener {
	listeners, _ := parseListeners(s.text("listeners"))
	byName, _ := parseProtocolMap(s.text("listener.security.protocol.map"))
	for i := range listeners {
		listeners[i].Protocol = byName[listeners[i].Name]
	}
	return listeners
}

// setDefault gives a setting a value that the file and every variable can replace.
func (s *sources) setDefault(origin, name, raw string) {
	s.defaults = append(s.defaults, assignment{name: name, raw: raw, origin: origin})
}

// derive gives a setting a value on the word of one of an image's own variables.
func (s *sources) derive(variable, name, raw string) {
	s.derived = append(s.derived, assignment{name: name, raw: raw, origin: originOf(variable)})
}
