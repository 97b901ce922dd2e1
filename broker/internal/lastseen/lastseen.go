// Package lastseen keeps on a broker's disks what it last saw in ZooKeeper. After a restart the broker
// can then detect that ZooKeeper was rewound to an earlier state, and tell what it lost.
//
// Every log dir has a copy of each file, and the copy with the highest serial number wins. A copy that
// cannot be read is ignored. A Store is safe for concurrent use.
package lastseen

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/log"
)

const (
	// historyFile is written with every new stamp, so it fits one sector and is overwritten in place.
	historyFile = "klamm.history"
	historySize = 512
	clusterFile = "klamm.cluster"
)

type historyNote struct {
	Serial int64
	rewind.Seen
}

type clusterNote struct {
	Serial int64
	// Brokers had replicas, no earlier than Stamp.
	Brokers []int32
	Stamp   rewind.Stamp
	// Topics are those with a log here.
	Topics map[string]cleanup
}

// Store holds one broker's notes.
type Store struct {
	Detector *rewind.Detector

	logs     *log.Manager
	logger   zerolog.Logger
	unsynced atomic.Bool

	saving  sync.Mutex
	history historyNote
	// unsaved is set if a stalled dir missed the last write of history.
	unsaved bool

	mu             sync.Mutex
	cluster        clusterNote
	clusterUnsaved bool
}

// Open reads the notes.
func Open(logs *log.Manager, logger zerolog.Logger) *Store {
	history := latest(logs.ReadFileFromEachDir(historyFile), func(n historyNote) int64 { return n.Serial })
	s := &Store{logs: logs, logger: logger, history: history}
	s.cluster = latest(logs.ReadFileFromEachDir(clusterFile), func(n clusterNote) int64 { return n.Serial })
	s.Detector = rewind.NewDetector(history.Seen, s.saveHistory)
	return s
}

func latest[Note any](contents [][]byte, serial func(Note) int64) (best Note) {
	for _, content := range contents {
		var note Note
		if json.Unmarshal(content, &note) == nil && serial(note) > serial(best) {
			best = note
		}
	}
	return best
}

func (s *Store) saveHistory(seen rewind.Seen) {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.history = historyNote{s.history.Serial + 1, seen}
	s.writeHistory()
}

func (s *Store) writeHistory() {
	content, _ := json.Marshal(s.history) // it holds only numbers
	err := s.logs.OverwriteNote(historyFile, fmt.Appendf(nil, "%-*s\n", historySize-1, content))
	s.unsaved = errors.Is(err, log.ErrStalled)
	s.report(err)
	s.unsynced.Store(true)
}

// Sync makes the Memory survive a loss of power.
func (s *Store) Sync() {
	s.saving.Lock()
	if s.unsaved {
		s.writeHistory()
	}
	s.saving.Unlock()
	if s.unsynced.Swap(false) {
		s.report(s.logs.SyncNote(historyFile))
	}
}

func (s *Store) report(err error) {
	if err != nil && !errors.Is(err, log.ErrStalled) {
		s.logger.Warn().Err(err).Msg("cannot save the last seen state of ZooKeeper; after a restart this broker may not notice a rewind")
	}
}

// cleanup holds the retention and compaction settings of a topic. A limit that does not apply is MaxInt64.
type cleanup struct {
	RetentionMs, RetentionBytes, CompactionLagMs, TombstoneMs int64
}

func cleanupOf(config log.Config) cleanup {
	limit := func(inForce bool, value int64) int64 {
		if !inForce || value < 0 {
			return math.MaxInt64
		}
		return value
	}
	return cleanup{
		limit(config.Delete, config.RetentionMs), limit(config.Delete, config.RetentionBytes),
		limit(config.Compact, config.MinCompactionLagMs), limit(config.Compact, config.DeleteRetentionMs),
	}
}

func (c cleanup) discardsMoreThan(other cleanup) bool {
	return c.RetentionMs < other.RetentionMs || c.RetentionBytes < other.RetentionBytes ||
		c.CompactionLagMs < other.CompactionLagMs || c.TombstoneMs < other.TombstoneMs
}

// RememberCluster notes which brokers have replicas, and the settings of the topics held here.
func (s *Store) RememberCluster(cache *metadata.Cache, topics map[string]*log.Config) {
	stamp := s.Detector.Seen().Stamp
	image := cache.Image()
	s.mu.Lock()
	defer s.mu.Unlock()
	brokers, searching := map[int32]bool{}, false
	for _, t := range image.Topics() {
		for _, p := range t.Partitions {
			searching = searching || len(p.ISR) == 0
			for _, id := range p.Replicas {
				brokers[id] = true
			}
		}
	}
	if searching || len(image.Brokers) == 0 { // the assignments may be ZooKeeper's old ones, or not known yet
		for _, id := range s.cluster.Brokers {
			brokers[id] = true
		}
	}
	next := clusterNote{Serial: s.cluster.Serial + 1, Brokers: slices.Sorted(maps.Keys(brokers)), Topics: make(map[string]cleanup, len(topics))}
	for name, config := range topics {
		next.Topics[name] = cleanupOf(*config)
	}
	if !s.clusterUnsaved && slices.Equal(next.Brokers, s.cluster.Brokers) && maps.Equal(next.Topics, s.cluster.Topics) {
		return
	}
	next.Stamp = stamp
	if searching || len(image.Brokers) == 0 {
		next.Stamp = s.cluster.Stamp
	}
	s.cluster = next
	content, _ := json.Marshal(next) // it holds only numbers and names
	err := s.logs.WriteFileToEachDir(clusterFile, content)
	s.clusterUnsaved = errors.Is(err, log.ErrStalled)
	s.report(err)
}

// Brokers returns those that last had replicas, and since when that was so.
func (s *Store) Brokers() ([]int32, rewind.Stamp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cluster.Brokers, s.cluster.Stamp
}

// Remembers reports whether a topic's settings are noted as they are in a config.
func (s *Store) Remembers(topic string, config log.Config) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cluster.Topics[topic] == cleanupOf(config)
}

// DiscardsMore reports whether a config would delete records that a topic's remembered one keeps.
func (s *Store) DiscardsMore(topic string, config log.Config) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	remembered, known := s.cluster.Topics[topic]
	return known && !rewind.IsInternal(topic) && cleanupOf(config).discardsMoreThan(remembered)
}
