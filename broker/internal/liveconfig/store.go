// Package liveconfig owns the settings in force: the broker's own under the
// dynamic ones from ZooKeeper, and each topic's on top of those.
//
// A slow read of ZooKeeper never replaces a newer change. No record is discarded by a
// default that stands in for a setting that cannot be read. A Store is safe for
// concurrent use, and Broker and Topic never wait for ZooKeeper.
package liveconfig

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
)

// The kinds of entity under /config, and the name of the entity that holds a kind's defaults.
const (
	Topics        = "topics"
	Brokers       = "brokers"
	DefaultEntity = "<default>"
)

// parallelReads bounds the ZooKeeper reads of one Refresh.
const parallelReads = 32

// ZooKeeper holds the dynamic configs.
type ZooKeeper interface {
	Config(ctx context.Context, kind, name string) (map[string]string, error)
	WatchConfigs(ctx context.Context, kinds []string, apply func(kind, name string, config map[string]string)) error
}

// source is what a Store needs of ZooKeeper. Its watch also reports malformed znodes.
type source interface {
	Config(ctx context.Context, kind, name string) (map[string]string, error)
	WatchEntities(ctx context.Context, kinds []string, apply func(coordinator.EntityConfig)) error
}

type entity struct{ kind, name string }

// read is a Refresh of one entity.
type read struct{ entity entity }

// Store holds the settings in force.
type Store struct {
	zooKeeper source
	self      string
	logger    zerolog.Logger

	// applying orders changes with their callbacks, and guards changed.
	applying sync.Mutex
	changed  []func(topic string)

	mu       sync.RWMutex
	entities map[entity]map[string]string // only those with settings
	// cleanupSuspended holds the entities whose retention settings cannot be read. No records are deleted under them.
	cleanupSuspended map[entity]bool
	// reads holds the reads in flight. The watch removes those that it has made stale.
	reads    map[*read]struct{}
	broker   *settings.Settings
	defaults *settings.Topic
	topics   map[string]*settings.Topic // only those with overrides or suspended cleanup
	// shared lets the topics that have the same overrides keep one copy of them and of their settings.
	shared map[string]resolved
}

// maxShared and maxSharedBytes bound how many sets of overrides are shared, and the length of one.
const maxShared, maxSharedBytes = 256, 1 << 10

type resolved struct {
	overrides map[string]string
	topic     *settings.Topic
	warnings  []string
}

// Open reads every dynamic config and follows changes until ZooKeeper's client is closed.
func Open(ctx context.Context, static *settings.Settings, brokerID int32, zooKeeper source, logger zerolog.Logger) (*Store, error) {
	defaults, _ := static.Topic(nil)
	s := &Store{
		zooKeeper: zooKeeper, self: strconv.Itoa(int(brokerID)), logger: logger,
		entities: map[entity]map[string]string{}, cleanupSuspended: map[entity]bool{}, reads: map[*read]struct{}{},
		broker: static, defaults: &defaults, topics: map[string]*settings.Topic{}, shared: map[string]resolved{},
	}
	err := zooKeeper.WatchEntities(ctx, []string{Brokers, Topics}, func(e coordinator.EntityConfig) {
		s.put(entity{e.Kind, e.Name}, e.Config, e.Malformed, nil)
	})
	return s, err
}

// OnChange adds a function to call after a topic's settings change, with "" for
// every topic's. It is called once at the start, for what changed before.
func (s *Store) OnChange(changed func(topic string)) {
	s.applying.Lock()
	defer s.applying.Unlock()
	s.changed = append(s.changed, changed)
	changed("")
}

// OnBrokerChange is OnChange for the broker's own settings alone.
func (s *Store) OnBrokerChange(changed func(*settings.Settings)) {
	s.OnChange(func(topic string) {
		if topic == "" {
			changed(s.Broker())
		}
	})
}

// Broker returns the broker's settings.
func (s *Store) Broker() *settings.Settings {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.broker
}

// Topic returns a topic's settings, which the caller must not change.
func (s *Store) Topic(name string) *settings.Topic {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if topic := s.topics[name]; topic != nil {
		return topic
	}
	return s.defaults
}

// Overrides returns what is set on a topic itself, which the caller must not change.
func (s *Store) Overrides(topic string) map[string]string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.entities[entity{Topics, topic}]
}

// Refresh reads entities now, for a caller that cannot wait for the watch. A malformed one is no error.
func (s *Store) Refresh(ctx context.Context, kind string, names ...string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for _, name := range names {
		group.Go(func() error {
			r := &read{entity{kind, name}}
			s.setReading(r, true)
			defer s.setReading(r, false)
			config, err := s.zooKeeper.Config(ctx, kind, name)
			malformed := errors.Is(err, coordinator.ErrMalformedConfig)
			if err != nil && !malformed {
				return err
			}
			s.put(r.entity, config, malformed, r)
			return nil
		})
	}
	return group.Wait()
}

func (s *Store) setReading(r *read, reading bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if reading {
		s.reads[r] = struct{}{}
	} else {
		delete(s.reads, r)
	}
}

// put stores a config that the watch brought, or a read if it is not nil.
func (s *Store) put(e entity, config map[string]string, malformed bool, r *read) {
	if e.kind == Brokers && e.name != s.self && e.name != DefaultEntity {
		return
	}
	s.applying.Lock()
	defer s.applying.Unlock()
	warnings, changed := s.store(e, config, malformed, r)
	for _, warning := range warnings {
		s.logger.Warn().Str("znode", "/config/"+e.kind+"/"+e.name).Msg(warning)
	}
	if !changed {
		return
	}
	topic := ""
	if e.kind == Topics {
		topic = e.name
	}
	for _, call := range s.changed {
		call(topic)
	}
}

func (s *Store) store(e entity, config map[string]string, malformed bool, r *read) (warnings []string, changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, current := s.reads[r]; r != nil && !current {
		return nil, false
	}
	if r == nil {
		maps.DeleteFunc(s.reads, func(other *read, _ struct{}) bool { return other.entity == e })
	}
	if malformed {
		config = s.entities[e] // what it last held stays in force
	}
	suspended := malformed && len(config) == 0 || settings.HasInvalidCleanup(config, e.kind == Topics)
	if maps.Equal(s.entities[e], config) && suspended == s.cleanupSuspended[e] {
		return nil, false
	}
	s.cleanupSuspended[e] = suspended
	if suspended {
		warnings = []string{"retention and compaction are suspended for what this znode governs, until it is repaired"}
	} else {
		delete(s.cleanupSuspended, e)
	}
	s.entities[e] = config
	if len(config) == 0 {
		delete(s.entities, e)
	}
	if e.kind == Topics {
		return append(s.resolve(e.name), warnings...), true
	}
	broker, skipped := s.broker.WithDynamic(s.entities[entity{Brokers, DefaultEntity}], s.entities[entity{Brokers, s.self}])
	s.broker = broker
	clear(s.shared)
	s.defaults, _ = s.topicSettings(entity{})
	for name := range s.topics {
		s.resolve(name)
	}
	return append(skipped, warnings...), true
}

func (s *Store) resolve(name string) (warnings []string) {
	e := entity{Topics, name}
	if len(s.entities[e]) == 0 && !s.cleanupSuspended[e] {
		delete(s.topics, name)
		return nil
	}
	key := fmt.Sprintf("%t %q", s.cleanupSuspended[e], s.entities[e])
	r, found := s.shared[key]
	if !found {
		r.overrides = s.entities[e]
		r.topic, r.warnings = s.topicSettings(e)
		if len(s.shared) == maxShared {
			clear(s.shared)
		}
		if len(key) <= maxSharedBytes {
			s.shared[key] = r
		}
	}
	s.topics[name] = r.topic
	if len(r.overrides) > 0 {
		s.entities[e] = r.overrides
	}
	return slices.Clone(r.warnings)
}

// topicSettings works out a topic's settings, or for no entity the defaults.
func (s *Store) topicSettings(e entity) (*settings.Topic, []string) {
	topic, warnings := s.broker.Topic(s.entities[e])
	if s.cleanupSuspended[e] || s.cleanupSuspended[entity{Brokers, DefaultEntity}] || s.cleanupSuspended[entity{Brokers, s.self}] {
		topic.KeepAllRecords()
	}
	return &topic, warnings
}
