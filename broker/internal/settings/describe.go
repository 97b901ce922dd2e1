package settings

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Entry is one setting in a DescribeConfigs answer.
type Entry struct {
	Name      string
	Value     *string // nil if it has none or is sensitive
	Source    kmsg.ConfigSource
	Type      kmsg.ConfigType
	ReadOnly  bool
	Sensitive bool
	Help      string
	Synonyms  []Synonym // strongest first
}

// Synonym is one of the places that give a setting a value.
type Synonym struct {
	Name   string
	Value  *string
	Source kmsg.ConfigSource
}

// DescribeBroker lists this broker's settings, by name.
func (s *Settings) DescribeBroker() []Entry {
	names := map[string]bool{}
	for name, d := range brokerSettings {
		if !d.has(unlisted) {
			names[name] = true
		}
	}
	for name := range s.inForce {
		names[name] = true
	}
	var entries []Entry
	for _, name := range sortedNames(names) {
		v := value{null: true}
		if a, ok := s.inForce[name]; ok {
			v = a.described()
		} else if d := brokerSettings[name]; d != nil {
			v = d.defaultValue
		}
		entries = append(entries, brokerEntry(name, v, synonymsIn(name, s.thisBroker, s.clusterWide, s.static)))
	}
	return entries
}

// DescribeClusterDefaults lists the dynamic settings that all brokers share, by name.
func (s *Settings) DescribeClusterDefaults() []Entry {
	var entries []Entry
	for _, name := range sortedNames(s.clusterWide.assignments) {
		a := s.clusterWide.assignments[name]
		synonyms := slices.DeleteFunc(synonymsIn(name, s.clusterWide), func(y Synonym) bool { return y.Source != s.clusterWide.source })
		entries = append(entries, brokerEntry(name, a.described(), synonyms))
	}
	return entries
}

// DescribeTopic lists every setting of a topic that has these overrides, by name.
func (s *Settings) DescribeTopic(overrides map[string]string) []Entry {
	values, used, _ := s.topicValues(overrides)
	var entries []Entry
	for _, name := range sortedNames(topicSettings) {
		d, shown := topicSettings[name], values[name].text
		var synonyms []Synonym
		if slices.Contains(used, name) {
			synonyms = append(synonyms, Synonym{name, &shown, kmsg.ConfigSourceDynamicTopicConfig})
		}
		if d.inherits != "" {
			synonyms = append(synonyms, synonymsIn(d.inherits, s.thisBroker, s.clusterWide, s.static)...)
		}
		entries = append(entries, Entry{
			Name: name, Value: &shown, Source: sourceOf(synonyms), Type: kmsg.ConfigType(d.kind),
			Help: d.explanation(), Synonyms: synonyms,
		})
	}
	return entries
}

// described returns the value to show. What a provider gave to a dynamic setting may be any secret of the broker's.
func (a assignment) described() value {
	if a.filled {
		return value{text: a.raw}
	}
	return a.value
}

func brokerEntry(name string, v value, synonyms []Synonym) Entry {
	entry := Entry{Name: name, Source: sourceOf(synonyms), ReadOnly: true, Sensitive: isSensitive(name), Synonyms: synonyms}
	if d := lookup(name); d != nil {
		entry.Type, entry.Help = kmsg.ConfigType(d.kind), d.explanation()
		// Kafka calls these read-only although it lets them change.
		entry.ReadOnly = !d.has(dynamic) || d.has(unlisted) || listenerBase(name) != ""
	}
	if IsSecretURL(name, &v.text) || slices.ContainsFunc(synonyms, func(y Synonym) bool { return IsSecretURL(name, y.Value) }) {
		entry.Sensitive = true
		for i := range synonyms {
			synonyms[i].Value = nil
		}
	}
	if !entry.Sensitive && !v.null {
		entry.Value = &v.text
	}
	return entry
}

// ForLog returns a broker's dynamic setting as a log may show it.
func ForLog(name, value string) string {
	if isSensitive(name) || lookup(name).concealed {
		return "[hidden]"
	}
	return value
}

// isSensitive is true for an unknown name too, whose value could be anything.
func isSensitive(name string) bool {
	d := lookup(name)
	return d == nil || d.kind == password
}

func (d *setting) explanation() string {
	switch d.support {
	case inert:
		return "No effect. " + d.help
	case refused:
		return "Only the default is accepted. " + d.help
	default:
		return d.help
	}
}

// synonymsIn lists what the layers and then the defaults say about name.
func synonymsIn(name string, layers ...layer) []Synonym {
	var found []Synonym
	add := func(key, raw string, source kmsg.ConfigSource) {
		// Kafka starts at the first mention of name itself. So a topic whose retention
		// comes from log.retention.hours has no synonyms, and its source is the default.
		if len(found) == 0 && key != name {
			return
		}
		y := Synonym{Name: key, Source: source}
		if !isSensitive(name) {
			y.Value = &raw
		}
		found = append(found, y)
	}
	for _, l := range layers {
		for _, key := range synonymsOf(name) {
			if a, ok := l.assignments[key]; ok {
				add(key, a.raw, l.source)
			}
		}
	}
	for _, key := range synonymsOf(name) {
		if d := brokerSettings[key]; d != nil && !d.defaultValue.null {
			add(key, d.defaultValue.text, kmsg.ConfigSourceDefaultConfig)
		}
	}
	return found
}

func sourceOf(synonyms []Synonym) kmsg.ConfigSource {
	if len(synonyms) == 0 {
		return kmsg.ConfigSourceDefaultConfig
	}
	return synonyms[0].Source
}
