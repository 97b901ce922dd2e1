package incremental

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// These bound the work of matching a pattern against every topic.
const (
	maxPatternBytes        = 32 << 10
	maxPatternInstructions = 20_000
)

// subscription is a list of names and a pattern. Members that subscribe alike share one.
type subscription struct {
	// key is its encoding in the journal.
	key     string
	names   []string // sorted, no name twice
	pattern string
	matcher *regexp.Regexp // nil without a pattern
	members int

	// topics are those of catalog that it names or matches, sorted by id.
	catalog *Catalog
	topics  []*Topic
	matched map[string]bool
	// allowed is the part of topics that the last member to ask may describe, for the next to share.
	allowed []*Topic
}

// compile compiles an RE2 pattern that must match a whole name.
func compile(pattern string) (*regexp.Regexp, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("it is longer than %d bytes", maxPatternBytes)
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return nil, err
	}
	if len(program.Inst) > maxPatternInstructions {
		return nil, fmt.Errorf("it takes more than %d steps", maxPatternInstructions)
	}
	// The parsed form is anchored, since the text may end inside \Q, which would swallow the anchor.
	return regexp.Compile(`\A(?:` + parsed.String() + `)\z`)
}

// subscription returns the group's subscription with these names and this pattern, or a new one.
func (g *Group) subscription(names []string, pattern string) *subscription {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	key := string(kbin.AppendCompactString(appendStrings(nil, names), pattern))
	if s := g.subscriptions[key]; s != nil {
		return s
	}
	s := &subscription{key: key, names: names, pattern: pattern}
	if pattern != "" {
		s.matcher, _ = compile(pattern) // Validate has accepted it
	}
	return s
}

func (s *subscription) covers(topic string) bool {
	_, named := slices.BinarySearch(s.names, topic)
	return named || s.matcher != nil && s.matcher.MatchString(topic)
}

// resolve brings topics up to date. Only the names that are new are matched against the pattern.
func (s *subscription) resolve(catalog *Catalog) {
	if s.catalog == catalog {
		return
	}
	var topics []*Topic
	for _, name := range s.names {
		if t := catalog.byName[name]; t != nil {
			topics = append(topics, t)
		}
	}
	if s.matcher != nil {
		matched := map[string]bool{}
		for _, t := range catalog.topics {
			known := s.catalog != nil && s.catalog.byName[t.Name] != nil
			if s.matched[t.Name] || !known && s.matcher.MatchString(t.Name) {
				topics, matched[t.Name] = append(topics, t), true
			}
		}
		s.matched = matched
	}
	slices.SortFunc(topics, func(a, b *Topic) int { return compareIDs(a.ID, b.ID) })
	topics = slices.Compact(topics)
	if !sameTopics(s.topics, topics) {
		s.topics = topics
	}
	s.catalog = catalog
}

// topicsFor returns the topics that a member may describe. Equal answers mostly share their memory.
func (s *subscription) topicsFor(catalog *Catalog, m *member) []*Topic {
	s.resolve(catalog)
	// The principal of a converted member is unknown until it rejoins, which it must do to be given anything.
	if catalog.mayDescribe == nil || m.classic != nil && m.client.Principal == "" {
		return s.topics
	}
	allowed := slices.DeleteFunc(slices.Clone(s.topics), func(t *Topic) bool { return !catalog.mayDescribe(m.client, t.Name) })
	if !sameTopics(s.allowed, allowed) {
		s.allowed = allowed
	}
	return s.allowed
}

func sameTopics(a, b []*Topic) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.EqualFunc(a, b, func(a, b *Topic) bool { return *a == *b }))
}

// resolve brings a member's topics up to date, and reports whether they changed.
func (g *Group) resolve(m *member) (changed bool) {
	topics := m.subscription.topicsFor(g.catalog, m)
	changed = !sameTopics(m.topics, topics)
	m.topics = topics
	if changed {
		m.topicsChanged, g.out.MembersChanged = true, true
	}
	return changed
}

// resolveAll reports whether a new catalog changes any member's topics. The first catalog changes none.
func (g *Group) resolveAll(catalog *Catalog) (changed bool) {
	if g.catalog == catalog {
		return false
	}
	first := g.catalog == nil
	g.catalog = catalog
	for _, m := range g.members {
		changed = g.resolve(m) || changed
	}
	return changed && !first
}

// mayOwn reports whether a partition is of one of the member's topics.
func (m *member) mayOwn(p Partition) bool {
	i, found := slices.BinarySearchFunc(m.topics, p.Topic, func(t *Topic, id [16]byte) int { return compareIDs(t.ID, id) })
	return found && p.Index < m.topics[i].Partitions
}

// Subscribed returns a test of whether any member names a topic or has a pattern that matches it.
func (g *Group) Subscribed() func(topic string) bool {
	known := map[string]bool{}
	return func(topic string) bool {
		if _, asked := known[topic]; !asked {
			known[topic] = false
			for _, s := range g.subscriptions {
				known[topic] = known[topic] || s.covers(topic)
			}
		}
		return known[topic]
	}
}
