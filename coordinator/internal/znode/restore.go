package znode

import "time"

const (
	// KlammPath is the root of what only klamm knows.
	KlammPath = "/klamm"
	// RestoringPath exists from the first write of a restore to its last.
	RestoringPath = "/klamm/restoring"
	// RestoredPath says that the tree came from a backup. It has a child for each
	// broker that has since put its log dirs in order.
	RestoredPath = "/klamm/restored"
)

// SettledPath records that a broker has started since the restore.
func SettledPath(id int32) string { return child(RestoredPath, id) }

// EncodeRestored spells RestoredPath.
func EncodeRestored(backup, now time.Time) []byte {
	return encode(object{"version": 1, "timestamp": millis(now), "backup_timestamp": millis(backup)})
}
