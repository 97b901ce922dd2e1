package settings

import (
	"runtime"
	"slices"
	"strings"
)

// support says what klamm does with a setting.
type support int8

const (
	honoured support = iota // the broker reads it
	inert                   // checked and described, but without effect
	refused                 // any value but the default stops start-up
)

// traits are the lesser facts about a setting.
type traits uint8

const (
	dynamic     traits = 1 << iota // may be set in ZooKeeper while the broker runs
	unlisted                       // DescribeConfigs lists it only when it is set
	warnIfSet                      // inert, yet whoever sets it expects something: warn
	oneBroker                      // it cannot be in the dynamic config of all brokers
	needsPrefix                    // as a dynamic value it needs a listener's prefix
	byListener                     // one listener may have a value of its own

	static traits = 0
)

// none is the default of a setting that has none.
const none = "\x00"

// row is one line of the table.
type row struct {
	name     string
	kind     kind
	fallback string // the default
	allowed  rule
	traits   traits
	help     string // empty where the section's note says it all
}

// section is a run of rows that belong together, here and in docs/settings.md.
type section struct {
	title   string
	support support
	note    string
	rows    []row
	// lines are where add was called for each row.
	lines []int
}

// add puts a row in the section, and returns what its Key is made of. A row that is read by name
// discards it: a topic's default, or one that package security reads.
func (s *section) add(r row) key {
	// Go initialises variables in the order of their dependencies, but the docs follow the source.
	_, _, line, _ := runtime.Caller(1)
	at, _ := slices.BinarySearch(s.lines, line)
	s.rows, s.lines = slices.Insert(s.rows, at, r), slices.Insert(s.lines, at, line)
	return key{r.name}
}

// setting is a row with what it takes from its section.
type setting struct {
	row
	support      support
	defaultValue value
	concealed    bool // messages must not quote the value
}

func (d *setting) has(t traits) bool { return d.traits&t != 0 }

// The table: every broker setting of Kafka 3.9, and klamm's own.
var (
	brokerSections = slices.Concat(honouredSections, refusedSections, inertSections, inertSecuritySections, unbuiltSections)
	brokerSettings map[string]*setting
)

// init runs once every Key has added its row.
func init() {
	brokerSettings = index(brokerSections)
	topicSettings = indexTopicSettings()
}

func index(sections []*section) map[string]*setting {
	settings := map[string]*setting{}
	for _, s := range sections {
		for _, r := range s.rows {
			if r.help == "" {
				r.help = s.note
			}
			settings[r.name] = newSetting(r, s.support)
		}
	}
	return settings
}

func newSetting(r row, support support) *setting {
	d := &setting{row: r, support: support, defaultValue: value{null: true}}
	if r.fallback != none {
		d.defaultValue, _ = r.kind.parse(r.fallback) // a test checks every default
	}
	return d
}

// spellings are settings that say one thing in different units, strongest first.
var spellings = [][]string{
	{"log.retention.ms", "log.retention.minutes", "log.retention.hours"},
	{"log.roll.ms", "log.roll.hours"},
	{"log.roll.jitter.ms", "log.roll.jitter.hours"},
	{"log.flush.interval.ms", "log.flush.scheduler.interval.ms"},
}

// synonymsOf returns the names that can give name its value, strongest first.
func synonymsOf(name string) []string {
	for _, names := range spellings {
		if slices.Contains(names, name) {
			return names
		}
	}
	if base := listenerBase(name); base != "" {
		return []string{name, base}
	}
	return []string{name}
}

// listenerBase returns the setting that listener.name.<listener>.<setting>
// overrides for one listener, or "". A SASL mechanism may precede <setting>.
func listenerBase(name string) string {
	rest, ok := strings.CutPrefix(name, "listener.name.")
	if !ok {
		return ""
	}
	for range 2 {
		_, rest, _ = strings.Cut(rest, ".")
		if brokerSettings[rest] != nil {
			return rest
		}
	}
	return ""
}

// lookup returns the definition of a broker setting, or nil.
func lookup(name string) *setting {
	if d := brokerSettings[name]; d != nil {
		return d
	}
	base := brokerSettings[listenerBase(name)]
	if base == nil {
		return nil
	}
	d := *base
	d.name = name
	if !d.has(dynamic) && (d.has(byListener) || d.support != honoured) {
		d.traits |= dynamic | oneBroker // a listener that is added brings all its settings along
	}
	if isHandlerOfOtherMechanism(name, base.name) {
		d.allowed, d.help = anything, noPlugIns
	}
	if d.support == honoured && !d.has(byListener) {
		d.support, d.allowed = refused, anything
		d.help = "klamm cannot set this for one listener alone; use " + base.name + "."
	}
	return &d
}
