// Package incident records on a broker's disks every loss, repair and setting aside of records, until
// an operator acknowledges it.
//
// Every incident is logged as it is added. At most damage.MaxIncidents are kept, and the rest are
// counted. A Store is safe for concurrent use. Only Open, Sync, SetAside and Acknowledge touch a disk.
package incident

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/log"
)

// file is in every log dir. The one with the highest serial number counts.
const file = "klamm.incidents"

type note struct {
	Serial int64
	damage.Report
}

// Store holds one broker's incidents.
type Store struct {
	logs   *log.Manager
	logger zerolog.Logger
	now    func() time.Time

	writing sync.Mutex

	mu      sync.Mutex
	note    note
	changed bool
}

// Open reads the incidents, and adds what the logs were found to lack.
func Open(logs *log.Manager, now func() time.Time, logger zerolog.Logger) *Store {
	s := &Store{logs: logs, now: now, logger: logger}
	for _, content := range logs.ReadFileFromEachDir(file) {
		var n note
		if err := json.Unmarshal(content, &n); err != nil {
			logger.Warn().Err(err).Str("file", file).Msg("the list of incidents is damaged; earlier lines of this log name them")
		} else if n.Serial > s.note.Serial {
			s.note = n
		}
	}
	shortfalls := logs.MissingAtStartup()
	for _, id := range slices.SortedFunc(maps.Keys(shortfalls), log.CompareNames) {
		if lacked := shortfalls[id]; lacked.From < lacked.To {
			s.Add(damage.Missing, id, lacked, "the log ended below its checkpoint when the broker started")
		}
	}
	s.Sync()
	return s
}

// Add notes an incident. It is durable after Sync.
func (s *Store) Add(kind damage.Kind, id log.TopicPartition, offsets log.Extent, detail string) {
	s.AddFetched(kind, id, offsets, 0, detail)
}

// AddFetched is Add for a repair that has copied bytes from other replicas.
func (s *Store) AddFetched(kind damage.Kind, id log.TopicPartition, offsets log.Extent, bytes int64, detail string) {
	i := damage.Incident{
		Kind: kind, Topic: id.Topic, Partition: id.Partition, From: offsets.From, To: offsets.To,
		At: s.now().UTC().Truncate(time.Second), Detail: detail, FetchedBytes: bytes,
	}
	level := zerolog.ErrorLevel
	if kind == damage.Repaired || kind == damage.Missing {
		level = zerolog.WarnLevel
	}
	s.logger.WithLevel(level).Stringer("partition", id).Str("offsets", i.Offsets()).Str("detail", detail).Msg("records " + kind.Phrase())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed = true
	list := append(s.note.Incidents, i)
	if len(list) > damage.MaxIncidents {
		// The oldest of the mildest kind goes.
		mildest := slices.MaxFunc(list, func(a, b damage.Incident) int {
			return slices.Index(damage.Kinds, a.Kind) - slices.Index(damage.Kinds, b.Kind)
		})
		if mildest.Kind != damage.Missing { // nothing would ever take those off the count
			if s.note.Omitted == nil {
				s.note.Omitted = map[damage.Kind]int{}
			}
			s.note.Omitted[mildest.Kind]++
		}
		at := slices.Index(list, mildest)
		list = slices.Delete(list, at, at+1)
	}
	s.note.Incidents = list
}

// SetAside notes that a log's records from an offset on have been copied to a folder, and are about to be dropped.
func (s *Store) SetAside(l *log.Log, from int64, folder, why string) {
	s.Add(damage.SetAside, l.TopicPartition(), log.Extent{From: max(from, l.StartOffset()), To: l.EndOffset()}, why+"; they are in "+folder)
	s.Sync()
}

// Missing returns the replicas that are yet to fetch again what they lacked at a start.
func (s *Store) Missing() map[log.TopicPartition]log.Extent {
	s.mu.Lock()
	defer s.mu.Unlock()
	missing := map[log.TopicPartition]log.Extent{}
	for _, i := range s.note.Incidents {
		if i.Kind != damage.Missing {
			continue
		}
		id, offsets := log.TopicPartition{Topic: i.Topic, Partition: i.Partition}, log.Extent{From: i.From, To: i.To}
		if earlier, found := missing[id]; found {
			offsets = log.Extent{From: min(earlier.From, i.From), To: max(earlier.To, i.To)}
		}
		missing[id] = offsets
	}
	return missing
}

// EndMissing forgets that a replica lacked records.
func (s *Store) EndMissing(id log.TopicPartition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.note.Incidents = slices.DeleteFunc(s.note.Incidents, func(i damage.Incident) bool {
		return i.Kind == damage.Missing && i.Topic == id.Topic && i.Partition == id.Partition
	})
	s.changed = true
}

// Report returns a copy of the incidents, oldest first.
func (s *Store) Report() damage.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return damage.Report{Incidents: slices.Clone(s.note.Incidents), Omitted: maps.Clone(s.note.Omitted)}
}

// Acknowledge forgets the incidents that are over, and returns them.
func (s *Store) Acknowledge() (over damage.Report) {
	defer s.Sync()
	s.mu.Lock()
	defer s.mu.Unlock()
	isOver := func(i damage.Incident) bool { return i.Kind != damage.Missing }
	over.Omitted, s.note.Omitted = s.note.Omitted, nil
	over.Incidents = slices.DeleteFunc(slices.Clone(s.note.Incidents), func(i damage.Incident) bool { return !isOver(i) })
	s.note.Incidents = slices.DeleteFunc(s.note.Incidents, isOver)
	s.changed = s.changed || len(over.Incidents)+len(over.Omitted) > 0
	return over
}

// Sync writes the changes, if there are any.
func (s *Store) Sync() {
	s.writing.Lock()
	defer s.writing.Unlock()
	if content := s.takeChanges(); content != nil {
		if err := s.logs.WriteFileToEachDir(file, content); errors.Is(err, log.ErrStalled) {
			s.mu.Lock()
			s.changed = true
			s.mu.Unlock()
		} else if err != nil {
			s.logger.Warn().Err(err).Msg("cannot save the list of incidents; after a restart only this log names them")
		}
	}
}

func (s *Store) takeChanges() (content []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed {
		s.changed = false
		s.note.Serial++
		content, _ = json.Marshal(s.note) // it holds only numbers, names and times of our own clock
	}
	return content
}
