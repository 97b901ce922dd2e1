// Package reachedepoch records, for each replica, the last leader epoch whose start offset it reached. Such
// a replica has every record that was committed before that epoch.
//
// The controller needs this to find the most complete log when the ISR is empty, and the records alone
// do not show it. A leader can commit records of an earlier epoch without writing any of its own. A
// replica that lacks them but ends in a later epoch would then look more complete (figure 8 of the Raft
// paper). So a leader does not count a follower's offset until the follower has recorded the epoch
// here, and the controller ranks logs by it.
//
// A Store is safe for concurrent use. Only Open, Sync and Flush touch a disk.
package reachedepoch

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/log"
)

// file is in every log dir: a serial number, an entry for each replica, and a CRC-32, all big-endian.
const file = "klamm.epochs"

type key struct {
	TopicID   [16]byte
	Partition int32
}

// reachedEpoch says that a log's records below Offset include all that were committed before Epoch began.
type reachedEpoch struct {
	Epoch  int32
	Offset int64
}

type entry struct {
	Key     key
	Reached reachedEpoch
}

// Store holds the marks of one broker.
type Store struct {
	logs   *log.Manager
	logger zerolog.Logger
	// needsSync is set while a change that a commit may depend on is unwritten.
	needsSync atomic.Bool

	writing sync.Mutex
	serial  uint64

	mu      sync.Mutex
	reached map[*log.Log]reachedEpoch
	changed bool
}

// Open reads the marks, and drops those of logs that now end below their mark.
func Open(logs *log.Manager, logger zerolog.Logger) *Store {
	s := &Store{logs: logs, logger: logger, reached: map[*log.Log]reachedEpoch{}}
	var newest []entry
	for _, content := range logs.ReadFileFromEachDir(file) {
		if serial, entries := decode(content); serial > s.serial {
			s.serial, newest = serial, entries
		}
	}
	saved := make(map[key]reachedEpoch, len(newest))
	for _, e := range newest {
		saved[e.Key] = e.Reached
	}
	for _, l := range logs.Logs() {
		m, found := saved[key{l.TopicID(), l.TopicPartition().Partition}]
		// A folder without a manifest is not the one that klamm left, but perhaps a new topic's of the same name.
		if !found && l.HadManifest() {
			m, found = saved[keyByName(l)]
		}
		if found && m.Offset <= l.EndOffset() {
			s.reached[l] = m
		}
	}
	s.changed = len(s.reached) < len(saved)
	s.needsSync.Store(s.changed)
	return s
}

func keyOf(l *log.Log) key {
	if l.TopicID() == [16]byte{} {
		return keyByName(l)
	}
	return key{l.TopicID(), l.TopicPartition().Partition}
}

// keyByName is for a log without a topic id, in a cluster from before Kafka 2.8.
func keyByName(l *log.Log) key {
	digest := sha256.Sum256([]byte(l.TopicPartition().Topic))
	return key{[16]byte(digest[:]), l.TopicPartition().Partition}
}

// Epoch returns the last in which a log has caught up, or -1.
func (s *Store) Epoch(l *log.Log) int32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m, found := s.reached[l]; found {
		return m.Epoch
	}
	return -1
}

// Set notes that a log has reached the offset at which a leader epoch began.
func (s *Store) Set(l *log.Log, epoch int32, start int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m, found := s.reached[l]; found && m.Epoch >= epoch {
		return
	}
	s.reached[l], s.changed = reachedEpoch{epoch, start}, true
	if start > 0 { // otherwise there is nothing older to commit
		s.needsSync.Store(true)
	}
}

// LowerOffset moves a log's mark down to end, before a truncation. If it returns true the truncation should
// wait for Sync, or after a crash the log would seem to have lost records.
func (s *Store) LowerOffset(l *log.Log, end int64) (lowered bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.reached[l]; m.Offset > end {
		s.reached[l], s.changed, lowered = reachedEpoch{m.Epoch, end}, true, true
		s.needsSync.Store(true)
	}
	return lowered
}

// Sync writes the entries that the high watermark may depend on, and is free if there are none. A failure
// is only logged, so that a full disk does not stop replication; after a restart the log's records rank it.
func (s *Store) Sync() {
	if s.needsSync.Load() {
		s.Flush()
	}
}

// Flush writes all changes.
func (s *Store) Flush() {
	s.writing.Lock()
	defer s.writing.Unlock()
	entries, changed := s.takeChanges()
	if !changed {
		return
	}
	s.serial++
	err := s.logs.WriteFileToEachDir(file, encode(s.serial, entries))
	if err != nil && !errors.Is(err, log.ErrStalled) {
		s.logger.Warn().Err(err).Msg("cannot save the epochs in which the replicas caught up; after a restart they are ranked by their records")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.needsSync.Store(s.needsSync.Load() && s.changed)
	s.changed = s.changed || errors.Is(err, log.ErrStalled)
}

func (s *Store) takeChanges() (entries []entry, changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.changed {
		return nil, false
	}
	s.changed = false
	for l, m := range s.reached {
		if s.logs.Get(l.TopicPartition()) != l {
			delete(s.reached, l)
		} else {
			entries = append(entries, entry{keyOf(l), m})
		}
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(bytes.Compare(a.Key.TopicID[:], b.Key.TopicID[:]), cmp.Compare(a.Key.Partition, b.Key.Partition))
	})
	return entries, true
}

func encode(serial uint64, entries []entry) []byte {
	content, _ := binary.Append(binary.BigEndian.AppendUint64(nil, serial), binary.BigEndian, entries) // they have a fixed size
	return binary.BigEndian.AppendUint32(content, crc32.ChecksumIEEE(content))
}

// decode returns the serial number 0 for a damaged file.
func decode(content []byte) (serial uint64, entries []entry) {
	end := len(content) - crc32.Size
	if end < 8 || crc32.ChecksumIEEE(content[:end]) != binary.BigEndian.Uint32(content[end:]) {
		return 0, nil
	}
	entries = make([]entry, (end-8)/binary.Size(entry{}))
	if _, err := binary.Decode(content[8:end], binary.BigEndian, entries); err != nil {
		return 0, nil
	}
	return binary.BigEndian.Uint64(content), entries
}
