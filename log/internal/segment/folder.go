package segment

import (
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/log/internal/vfs"
)

// The kinds of file that are named after an offset.
const (
	LogSuffix       = ".log"
	IndexSuffix     = ".index"
	TimeIndexSuffix = ".timeindex"
	TxnIndexSuffix  = ".txnindex"
	SnapshotSuffix  = ".snapshot"
)

// The stages that those files pass through, added to their names.
const (
	Cleaned = ".cleaned"
	Swap    = ".swap"
	Deleted = ".deleted"
)

// ManifestName is the file that holds the Claims. Kafka, like klamm's first release, removes a file of such
// a name when it opens the log. So no claim outlives a broker that would change the files and not the claims.
const ManifestName = "09223372036854775807.klamm" + Deleted

const offsetDigits = 20

// Folder is a partition's folder, and what its segments share.
type Folder struct {
	Path   string
	Pool   *vfs.Pool
	Logger *zerolog.Logger
	// OnFault, if not nil, is told that a segment has Faults. It is called under the segment's lock.
	OnFault func()
	// IndexInterval is index.interval.bytes.
	IndexInterval atomic.Int64
}

// File returns the path of the file with that offset and suffix.
func (f *Folder) File(offset int64, suffix string) string {
	return fmt.Sprintf("%s/%0*d%s", f.Path, offsetDigits, offset, suffix)
}

// SplitName is the inverse of Folder.File for a file's name.
func SplitName(name string) (offset int64, suffix string, ok bool) {
	if len(name) <= offsetDigits || name[offsetDigits] != '.' {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:offsetDigits], 10, 63)
	return int64(n), name[offsetDigits:], err == nil
}

// Files holds the sizes of a segment's files, -1 for a missing one.
type Files struct {
	Base                            int64
	Log, Index, TimeIndex, TxnIndex int64
	// Modified is when the .log file was last written, in Unix milliseconds.
	Modified int64
}

// Suffixes lists the files that exist, the .log first.
func (f Files) Suffixes() []string {
	var suffixes []string
	for i, size := range [...]int64{f.Log, f.Index, f.TimeIndex, f.TxnIndex} {
		if size >= 0 {
			suffixes = append(suffixes, [...]string{LogSuffix, IndexSuffix, TimeIndexSuffix, TxnIndexSuffix}[i])
		}
	}
	return suffixes
}
