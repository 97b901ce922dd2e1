package coordinator

import (
	"encoding/json"
	"fmt"

	"github.com/klamm/klamm/coordinator/internal/session"
)

// Progress is the journal record up to which the offset znodes are current.
// Records are ordered by epoch first, which holds even if the log lost its tail.
type Progress struct {
	LeaderEpoch int32 `json:"leader_epoch"`
	Offset      int64 `json:"offset"`
}

var noProgress = Progress{LeaderEpoch: -1, Offset: -1}

// Before reports whether p comes before other.
func (p Progress) Before(other Progress) bool {
	return p.LeaderEpoch < other.LeaderEpoch || (p.LeaderEpoch == other.LeaderEpoch && p.Offset < other.Offset)
}

// progressRecord is the content of a progress znode.
type progressRecord struct {
	Progress
	// Restored stays set until the offset znodes have caught up with the journal.
	Restored bool `json:"restored"`
}

func (r progressRecord) encode() []byte {
	data := fmt.Appendf(nil, `{"version":1,"leader_epoch":%d,"offset":%d`, r.LeaderEpoch, r.Offset)
	if r.Restored {
		data = append(data, `,"restored":true`...)
	}
	return append(data, '}')
}

// progressNode is what a lease knows of its progress znode.
type progressNode struct {
	exists bool
	// data is what a multi leaves there if more of the same write are to follow.
	data []byte
	// version turns negative after 2^31 multis, which a busy partition sees within a year.
	version int32
	// zxid is when it came to its position.
	zxid int64
}

func newProgressNode(node session.Node) progressNode {
	n := progressNode{exists: node.Exists, data: node.Data, version: node.Stat.Version, zxid: node.Stat.Mzxid}
	// A lease creates the znode empty and then sets it; a restore creates it with its content.
	// The first multi takes that sign away, so the content has to carry it on.
	if record, err := n.decode(); err == nil && len(n.data) > 0 && (n.version == 0 || record.Restored) {
		record.Restored = true
		n.data, n.zxid = record.encode(), node.Stat.Czxid
	}
	return n
}

func (n progressNode) decode() (progressRecord, error) {
	record := progressRecord{Progress: noProgress}
	if len(n.data) == 0 {
		return record, nil
	}
	err := json.Unmarshal(n.data, &record)
	return record, err
}
