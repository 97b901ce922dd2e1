package znode

import "time"

const (
	// KlammPath is the root of what only klamm knows.
	KlammPath = "/klamm"
	// RestoringPath exists from the first write of a restore to its last.
	RestoringPath = "/klamm/restoring"
	// RestoredPath says that the tree came from a backup.
	RestoredPath = "/klamm/restored"
)

// EncodeRestored encodes RestoredPath.
func EncodeRestored(backup, now time.Time) []byte {
	return encode(object{"version": 1, "timestamp": millis(now), "backup_timestamp": millis(backup)})
}
