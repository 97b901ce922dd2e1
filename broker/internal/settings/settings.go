// Package settings owns what a broker and its topics can be told: the table of
// every setting, the reading of files, environment and flags, the dynamic layers
// from ZooKeeper, and the answers to DescribeConfigs.
//
// A Settings holds only values that passed the table's checks. No error, warning or
// description holds a secret. The rest of the broker reads a setting through
// its Key, which only a setting that is marked honoured has.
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
	filled    bool   // value has something from a config provider, where raw has a placeholder
}

// layer holds the assignments of one of the sources that DescribeConfigs tells apart.
type layer struct {
	source      kmsg.ConfigSource
	assignments map[string]assignment
}

// Settings is a broker's complete, checked configuration.
type Settings struct {
	thisBroker, clusterWide, static layer
	inForce                         map[string]assignment
	topicDefaults                   map[string]value
	// providers are the static layer's, and env is for those that a dynamic config declares.
	providers providers
	env       environment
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

// withLayers returns these settings with other dynamic layers.
func (s *Settings) withLayers(clusterWide, thisBroker map[string]assignment) *Settings {
	next := newSettings(s.static.assignments, clusterWide, thisBroker)
	next.providers, next.env = s.providers, s.env
	return next
}

func (s *Settings) value(name string) value {
	if a, ok := s.inForce[name]; ok {
		return a.value
	}
	return brokerSettings[name].defaultValue
}

// resolved is value, but an unset setting that stands for another takes that one's value.
func (s *Settings) resolved(name string) value {
	if name == ZooKeeperConnectionTimeout.name && !s.isSet(name) {
		return s.value(ZooKeeperSessionTimeout.name)
	}
	return s.value(name)
}

func (s *Settings) isSet(name string) bool {
	_, set := s.inForce[name]
	return set
}

// IsSet reports whether some source gave the setting a value.
func (s *Settings) IsSet(k Key) bool { return s.isSet(k.Name()) }

// Int returns a whole-number setting, or 0 if it has no value.
func (s *Settings) Int(k Whole) int { return int(min(s.Int64(k), math.MaxInt)) }

// Int64 returns a whole-number setting, or 0 if it has no value.
func (s *Settings) Int64(k Whole) int64 { return s.resolved(k.Name()).number }

// Float returns a setting of type double.
func (s *Settings) Float(k Real) float64 { return s.resolved(k.name).real }

// Bool returns a true-or-false setting.
func (s *Settings) Bool(k Flag) bool { return s.resolved(k.name).isTrue() }

// String returns a setting's text, or "" if it has no value.
func (s *Settings) String(k Text) string { return s.resolved(k.name).text }

// List returns the items of a list.
func (s *Settings) List(k List) []string { return nonEmpty(s.resolved(k.name).text) }

// Duration returns a length of time. It stops at ten years, so that adding or doubling results cannot overflow.
func (s *Settings) Duration(k Span) time.Duration {
	const longest = 10 * 365 * 24 * time.Hour
	unit := unitOf(k.name)
	limit := int64(longest / unit)
	return time.Duration(max(-limit, min(s.Int64(k), limit))) * unit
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
	if s.IsSet(logDirsKey) {
		return nonEmpty(s.String(logDirsKey))
	}
	return nonEmpty(s.String(logDirKey))
}

// nonEmpty splits a list in which a spare comma does no harm.
func nonEmpty(s string) []string {
	return slices.DeleteFunc(splitList(s), func(item string) bool { return item == "" })
}

func sortedNames[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
