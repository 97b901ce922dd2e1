package settings

import (
	"errors"
	"fmt"
	"strings"
)

// report gathers everything that is wrong, so that one run shows it all.
type report struct {
	problems, warnings []string
}

func (r *report) fail(origin, format string, args ...any) {
	r.problems = append(r.problems, located(origin, format, args...))
}

func (r *report) warn(origin, format string, args ...any) {
	r.warnings = append(r.warnings, located(origin, format, args...))
}

func located(origin, format string, args ...any) string {
	if origin == "" {
		return fmt.Sprintf(format, args...)
	}
	return origin + ": " + fmt.Sprintf(format, args...)
}

func (r *report) err() error {
	switch len(r.problems) {
	case 0:
		return nil
	case 1:
		return errors.New(r.problems[0])
	default:
		return fmt.Errorf("%d problems in the settings:\n  %s", len(r.problems), strings.Join(r.problems, "\n  "))
	}
}

// Load reads file (server.properties or YAML; "" for none), then the KAFKA_* entries
// of environ, then overrides, each a key=value. Later ones win. The error lists every
// bad setting. Warnings come back beside an error too: a misspelt key may explain it.
func Load(file string, environ, overrides []string) (s *Settings, warnings []string, err error) {
	s, r, err := load(file, environ, overrides)
	if err == nil {
		err = r.err()
	}
	if err != nil {
		return nil, r.warnings, err
	}
	return s, r.warnings, nil
}

// load leaves what it rejects at its default.
func load(file string, environ, overrides []string) (s *Settings, r report, err error) {
	given, err := gather(file, newEnvironment(environ), overrides, &r)
	if err != nil {
		return nil, report{}, err
	}
	env := newEnvironment(environ) // as it was before an image's rules changed it
	declared := newProviders(strongest(given), env, &r)

	last := map[string]int{}
	for i, a := range given {
		last[a.name] = i
	}
	static, rejected := map[string]assignment{}, map[string]bool{}
	for i, a := range given {
		if last[a.name] != i {
			continue
		}
		d := lookup(a.name)
		if d == nil {
			if r.unknown(a) {
				static[a.name] = a
			}
			continue
		}
		if a, err = declared.read(d, a); err != nil {
			r.fail(a.origin, "%v", err)
			rejected[a.name] = true
			continue
		}
		r.inspect(d, a)
		if a.filled { // the operator chose what goes here, so it is described as in Kafka
			a.raw, a.filled = a.value.text, false
		}
		static[a.name] = a
	}
	mirrorID(static, "broker.id", "node.id")
	mirrorID(static, "node.id", "broker.id")

	s = newSettings(static, nil, nil)
	s.providers, s.env = declared, env
	s.crossCheck(&r, rejected)
	return s, r, nil
}

// strongest returns the last assignment to each name.
func strongest(given []assignment) map[string]assignment {
	byName := map[string]assignment{}
	for _, a := range given {
		byName[a.name] = a
	}
	return byName
}

// inspect warns of signs that a valid value does not mean what its writer meant.
func (r *report) inspect(d *setting, a assignment) {
	switch {
	case d.has(warnIfSet) && a.value.text != d.defaultValue.text:
		r.warn(a.origin, "%s has no effect. %s", a.name, d.help)
	case d.support == honoured && syntaxHint(a.raw) != "":
		r.warn(a.origin, "%s is %s%s", a.name, d.quote(a.raw), syntaxHint(a.raw))
	}
}

// mirrorID gives the broker's id its other name too.
func mirrorID(static map[string]assignment, from, to string) {
	if _, taken := static[to]; !taken {
		if a, ok := static[from]; ok {
			static[to] = a
		}
	}
}

func readOverrides(overrides []string, r *report) []assignment {
	var given []assignment
	for i, override := range overrides {
		name, raw, ok := strings.Cut(override, "=")
		name = strings.TrimSpace(name)
		switch {
		case ok && name != "":
			given = append(given, assignment{name: name, raw: raw, origin: "--override"})
		case lookup(name) != nil:
			r.fail("--override", "%s has no value; write --override %s=VALUE", name, name)
		default:
			r.fail("--override", "number %d is not of the form key=value", i+1)
		}
	}
	return given
}
