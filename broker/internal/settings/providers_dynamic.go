package settings

import (
	"errors"
	"strings"
)

// dynamicReader returns a function like providers.read for the settings of one dynamic config.
//
// As in Kafka, such a config may declare providers of its own. Whoever may alter configs could then read any
// file or variable of the broker through a setting that is shown. So these fill in passwords only, and never
// replace a provider that the static settings declare and perhaps restrict.
func (s *Settings) dynamicReader(config map[string]string, origin string, r *report) func(*setting, assignment) (assignment, error) {
	given := map[string]assignment{}
	for name, raw := range config {
		if strings.HasPrefix(name, providersKey) {
			given[name] = assignment{name: name, raw: raw, origin: origin}
		}
	}
	own := newProviders(given, s.env, r)
	return func(d *setting, a assignment) (assignment, error) {
		usable := providers{}
		for name, p := range own {
			if d.kind != password {
				p = failing(errors.New("a provider that is declared dynamically fills in only passwords; declare it in the broker's file"))
			}
			usable[name] = p
		}
		// Kafka first checks a dynamic config by itself, and skips a value that fails with its placeholder left in.
		_, unfilled := d.read(a.raw)
		for name, p := range s.providers {
			if unfilled != nil && own[name] == nil {
				p = failing(errors.New("as in Kafka, this dynamic config must declare its provider too"))
			}
			usable[name] = p
		}
		return usable.read(d, a)
	}
}

// concealFilled puts the placeholders of dynamic settings back into problems that quote their values.
func (s *Settings) concealFilled(problems []string) []string {
	for _, l := range []layer{s.thisBroker, s.clusterWide} {
		for name, a := range l.assignments {
			if !a.filled || a.value.text == "" || isSensitive(name) {
				continue
			}
			for i := range problems {
				problems[i] = strings.ReplaceAll(problems[i], a.value.text, a.raw)
			}
		}
	}
	return problems
}
