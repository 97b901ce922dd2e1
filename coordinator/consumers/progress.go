package consumers

import (
	"encoding/json"
	"fmt"

	"github.com/klamm/klamm/coordinator/internal/session"
)

// Position is a record of the journal. Records are ordered by epoch first, which holds even if the log lost its tail.
type Position struct {
	LeaderEpoch int32 `json:"leader_epoch"`
	Offset      int64 `json:"offset"`
}

// Start is before every record.
var Start = Position{LeaderEpoch: -1, Offset: -1}

// Before reports whether p comes before other.
func (p Position) Before(other Position) bool {
	return p.LeaderEpoch < other.LeaderEpoch || (p.LeaderEpoch == other.LeaderEpoch && p.Offset < other.Offset)
}

// Progress is the journal position up to which the offset znodes are current.
type Progress struct {
	// All covers every record. Commits ignores queued deletions of deleted topics' offsets, and so can be ahead.
	All, Commits Position
}

// progressRecord is the content of a progress znode.
type progressRecord struct {
	Position
	Commits *Position `json:"commits"`
	// Restored stays set until the offset znodes have caught up with the journal.
	Restored bool `json:"restored"`
}

func newProgressRecord(p Progress) progressRecord {
	if p.Commits == p.All {
		return progressRecord{Position: p.All}
	}
	return progressRecord{Position: p.All, Commits: &p.Commits}
}

func (r progressRecord) progress() Progress {
	if r.Commits == nil {
		return Progress{r.Position, r.Position}
	}
	return Progress{r.Position, *r.Commits}
}

func (r progressRecord) encode() []byte {
	data := fmt.Appendf(nil, `{"version":1,"leader_epoch":%d,"offset":%d`, r.LeaderEpoch, r.Offset)
	if r.Commits != nil {
		data = fmt.Appendf(data, `,"commits":{"leader_epoch":%d,"offset":%d}`, r.Commits.LeaderEpoch, r.Commits.Offset)
	}
	if r.Restored {
		data = append(data, `,"restored":true`...)
	}
	return append(data, '}')
}

// progressNode is a fence's cached copy of its progress znode.
type progressNode struct {
	exists bool
	// data is what a multi writes back if it is not the last of its copy.
	data []byte
	// version turns negative after 2^31 multis, which a busy partition sees within a year.
	version int32
	// zxid is that of the write that recorded the position.
	zxid int64
}

// newProgressNode takes rewound as true if ZooKeeper is known to have gone back in time.
func newProgressNode(node session.Node, rewound bool) progressNode {
	n := progressNode{exists: node.Exists, data: node.Data, version: node.Stat.Version, zxid: node.Stat.Mzxid}
	// A fence creates the znode empty and then sets it, while a restore creates it with content. So
	// content at version 0 means a restore. The first multi raises the version, so the fact is saved
	// in the record.
	if record, err := n.decode(); err == nil && len(n.data) > 0 && (n.version == 0 || record.Restored || rewound) {
		record.Restored = true
		n.data, n.zxid = record.encode(), node.Stat.Czxid
	}
	return n
}

func (n progressNode) decode() (progressRecord, error) {
	record := progressRecord{Position: Start}
	if len(n.data) == 0 {
		return record, nil
	}
	err := json.Unmarshal(n.data, &record)
	return record, err
}

// isAheadOf reports whether the znode holds an earlier progress. Its version alone may not show that: a copy of
// ZooKeeper from before an earlier rewind can have counted more writes than the history that followed that rewind.
func (n progressNode) isAheadOf(node session.Node) bool {
	known, knownErr := n.decode()
	stored, storedErr := progressNode{data: node.Data}.decode()
	return knownErr == nil && storedErr == nil && stored.progress().Commits.Before(known.progress().Commits)
}
