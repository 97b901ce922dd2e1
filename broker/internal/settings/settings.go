// Package settings owns what a broker and its topics can be told: the table of
// every setting, the reading of files, environment and flags, the dynamic layers
// from ZooKeeper, and the answers to DescribeConfigs.
//
// A Settings holds only values that passed the table's checks. No error, warning or
// description holds a secret. A setting is marked honoured exactly when the broker
// reads it; a test compares the table with the source.
//
// A Settings never changes, so any goroutine may use it.
package settings

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// assignment is one key=value from some source.
type assignment struct {
	name, raw string
	origin    string // for messages: "server.properties:12", "--override" ...
	value     value  // set once checked; unused for an unknown name
}

// layer holds the assignments of one of the sources that DescribeConfigs tells apart.
type layer struct {
	source      kmsg.ConfigSource
	assignments map[string]assignment
}

// Settings is a broker's complete, checked configuration. Its getters take Kafka's
// names and panic on a name that is not in the table, which is a bug in the caller.
type Settings struct {
	thisBroker, clusterWide, static layer
	inForce                         map[string]assignment
	topicDefaults                   map[string]value
}

func newSettings(static, clusterWide, thisBroker map[string]assignment) *Settings {
	s := &Settings{
		thisBroker:  layer{kmsg.ConfigSourceDynamicBrokerConfig, thisBroker},
		clusterWide: layer{kmsg.ConfigSourceDynamicDefaultBrokerConfig, clusterWide},
		static:      layer{kmsg.ConfigSourceStaticBrokerConfig, static},
		inForce:     map[string]assignment{},
	}
	for _, assignments := range []map[string]assignment{static, clusterWide, thisBroker} {
		// A stronger layer hides a setting under all of its spellings.
		for name := range assignments {
			if listenerBase(name) == "" {
				for _, synonym := range synonymsOf(name) {
					delete(s.inForce, synonym)
				}
			}
		}
		maps.Copy(s.inForce, assignments)
	}
	s.topicDefaults = s.deriveTopicDefaults()
	return s
}

func (s *Settings) value(key string) value {
	d := brokerSettings[key]
	if d == nil {
		panic("settings: no setting is named " + key)
	}
	if a, ok := s.inForce[key]; ok {
		return a.value
	}
	return d.defaultValue
}

// resolved is value, but an unset setting that stands for another takes that one's value.
func (s *Settings) resolved(key string) value {
	if key == "zookeeper.connection.timeout.ms" && !s.IsSet(key) {
		return s.value("zookeeper.session.timeout.ms")
	}
	return s.value(key)
}

// IsSet reports whether some source gave the setting a value.
func (s *Settings) IsSet(key string) bool {
	_, set := s.inForce[key]
	return set
}

// Int returns a whole-number setting, or 0 if it has no value.
func (s *Settings) Int(key string) int { return int(min(s.Int64(key), math.MaxInt)) }

// Int64 returns a whole-number setting, or 0 if it has no value.
func (s *Settings) Int64(key string) int64 { return s.resolved(key).number }

// Float returns a setting of type double.
func (s *Settings) Float(key string) float64 { return s.resolved(key).real }

// Bool returns a true-or-false setting.
func (s *Settings) Bool(key string) bool { return s.resolved(key).isTrue() }

// String returns any setting as text, or "" if it has no value.
func (s *Settings) String(key string) string { return s.resolved(key).text }

// Millis returns a setting that counts milliseconds.
func (s *Settings) Millis(key string) time.Duration { return s.Duration(key) }

// Duration returns a setting whose name ends in .ms, .seconds, .minutes or .hours.
// It stops at ten years, so that adding or doubling results cannot overflow.
func (s *Settings) Duration(key string) time.Duration {
	const longest = 10 * 365 * 24 * time.Hour
	unit := unitOf(key)
	if unit == 0 {
		panic("settings: " + key + " is not a length of time")
	}
	limit := int64(longest / unit)
	return time.Duration(max(-limit, min(s.Int64(key), limit))) * unit
}

func unitOf(key string) time.Duration {
	switch key[strings.LastIndexByte(key, '.')+1:] {
	case "ms":
		return time.Millisecond
	case "seconds":
		return time.Second
	case "minutes":
		return time.Minute
	case "hours":
		return time.Hour
	default:
		return 0
	}
}

// LogDirs returns the folders of log.dirs, or else of log.dir.
func (s *Settings) LogDirs() []string {
	if s.IsSet("log.dirs") {
		return nonEmpty(s.String("log.dirs"))
	}
	return nonEmpty(s.String("log.dir"))
}

// nonEmpty splits a list in which a spare comma does no harm.
func nonEmpty(s string) []string {
	return slices.DeleteFunc(splitList(s), func(item string) bool { return item == "" })
}

func sortedNames[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
