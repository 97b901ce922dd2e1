package settings

import (
	"maps"
	"slices"
	"strings"
)

// DynamicChange leads from one dynamic config to another, of this broker or of all brokers.
type DynamicChange struct {
	PerBroker     bool
	Before, After map[string]string
	// Named are the settings that a request for single changes names. It is nil if the request sends the
	// whole config, in which kafka-configs repeats every value that it does not change.
	Named []string
}

// ValidateDynamic checks a change. Like Kafka it lets unknown names pass, which plug-ins and tools rely
// on. unusable lists why the running broker could not apply some settings; a problem of one listener
// begins "listener NAME:".
//
// A problem is no error if it was there before and has nothing to do with what the change sets. So a
// stored value that cannot be used does not stand in the way of other changes.
func (s *Settings) ValidateDynamic(change DynamicChange, unusable func(*Settings) []string) error {
	problems := s.dynamicProblems(change.After, change.PerBroker, unusable)
	if len(problems) == 0 {
		return nil
	}
	set, rest := s.setBy(change), maps.Clone(change.Before)
	for _, name := range set {
		delete(rest, name)
	}
	before, ofRest := s.dynamicProblems(change.Before, change.PerBroker, unusable), s.dynamicProblems(rest, change.PerBroker, unusable)
	return oneLine(slices.DeleteFunc(problems, func(problem string) bool {
		return slices.Contains(before, problem) && slices.Contains(ofRest, problem) && !isOfListenerIn(problem, set)
	}))
}

// setBy returns the settings that a change means to set.
func (s *Settings) setBy(change DynamicChange) (set []string) {
	var stores []string
	for name, value := range change.After {
		if old, stored := change.Before[name]; !stored || !s.sameValue(name, old, value) || slices.Contains(change.Named, name) {
			set = append(set, name)
		} else if strings.HasSuffix(name, "store.location") {
			stores = append(stores, name)
		}
	}
	if change.Named == nil && len(set) == 0 && len(change.After) == len(change.Before) {
		return stores // sending a location again is how Kafka is told to reload a store
	}
	return set
}

// sameValue allows for a password being encrypted differently each time.
func (s *Settings) sameValue(name, a, b string) bool {
	if d := lookup(name); a == b || d == nil || d.kind != password {
		return a == b
	}
	a, errA := s.unseal(name, a)
	b, errB := s.unseal(name, b)
	return errA == nil && errB == nil && a == b
}

// isOfListenerIn reports whether a problem is of a listener whose prefix is on one of those names.
func isOfListenerIn(problem string, names []string) bool {
	subject, _, _ := strings.Cut(problem, ":")
	listener, ok := strings.CutPrefix(subject, "listener ")
	return ok && slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, ListenerKey(listener, "")) })
}

func (s *Settings) dynamicProblems(config map[string]string, perBroker bool, unusable func(*Settings) []string) []string {
	var r report
	next := s.withLayer(s.readDynamic(config, perBroker, "", &r), perBroker)
	if next.Int(MaxConnectionsPerIP) == 0 && len(next.HostLimits()) == 0 {
		r.fail("", "max.connections.per.ip=0 lets nobody in without max.connections.per.ip.overrides")
	}
	if err := checkCompactionLags(next.topicDefaults); err != nil {
		r.fail("", "for topics, %v", err)
	}
	checker{Settings: next, report: &r}.listeners()
	applied := next
	if perBroker {
		applied, _ = s.withUsableListeners(next, config)
	}
	return append(next.concealFilled(r.problems), applied.concealFilled(unusable(applied))...)
}
