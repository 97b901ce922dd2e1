package logdir

import (
	"cmp"
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/log/internal/vfs"
)

// A replica of a deleted topic is kept in an ordinary -delete folder, with a KeptFile in it. Kafka and
// klamm's first release know nothing of that file, and remove the folder when they start.

// KeptFile holds a Kept as JSON.
const KeptFile = "klamm.kept"

const (
	keptCheckInterval = time.Second
	// checkpointWriteTime is the most that is expected between reading a checkpoint's offsets and writing its file.
	checkpointWriteTime = 10 * time.Second
	// A disk is short of space once less than a tenth of it is free, or on a large one less than maxReserve.
	reserveShare, maxReserve = 10, 10 << 30
)

// Kept describes a replica as it was when its topic was deleted.
type Kept struct {
	Topic     string   `json:"topic"`
	Partition int32    `json:"partition"`
	TopicID   [16]byte `json:"topic_id"`
	SinceMs   int64    `json:"since_ms"`
	UntilMs   int64    `json:"until_ms"`

	Start         int64 `json:"start"`
	DeletedBefore int64 `json:"deleted_before"`
	Cleaned       int64 `json:"cleaned"`
	RecoveryPoint int64 `json:"recovery_point"`
	HighWatermark int64 `json:"high_watermark"`
	End           int64 `json:"end"`
	// LastEpoch is the leader epoch of the last record, or -1.
	LastEpoch        int32 `json:"last_epoch"`
	Bytes            int64 `json:"bytes"`
	OpenTransactions int   `json:"open_transactions"`
	// MayLackWrites says that the replica may have lost writes without having left the ISR for it.
	MayLackWrites bool `json:"may_lack_writes"`
}

// TopicPartition is the name that the replica had.
func (k Kept) TopicPartition() TopicPartition { return TopicPartition{k.Topic, k.Partition} }

// KeptFolder is where a Kept lies.
type KeptFolder struct {
	Kept
	Dir  *Dir
	Path string
}

// keptFolders lists the kept folders of all dirs.
type keptFolders struct {
	set *Set
	// removing is held through a removal, so that a write that finds the disk full waits for its room.
	removing  sync.Mutex
	reclaimed atomic.Uint64

	mu      sync.Mutex    // Never held across I/O.
	folders []*KeptFolder // Oldest first.
}

// ReadKept returns nil if a folder has no KeptFile, or one that a power loss has torn.
func (d *Dir) ReadKept(folder string) (*Kept, error) {
	content, err := vfs.ReadFile(d.set.Files, filepath.Join(folder, KeptFile))
	if vfs.IsMissing(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	kept := new(Kept)
	if json.Unmarshal(content, kept) != nil || !ValidName(kept.TopicPartition()) {
		kept = nil
	}
	return kept, nil
}

// KeepFolder is DeleteFolder for a replica that may be wanted back. It is not kept if the disk has no room for the
// KeptFile. Like the records themselves, that file is left to the operating system to sync.
func (d *Dir) KeepFolder(path string, kept Kept) error {
	content, _ := json.Marshal(kept) // It has only numbers and a string.
	err := vfs.WriteFile(d.set.Files, filepath.Join(path, KeptFile), content, false)
	if err == nil {
		err = d.KeepAgain(path, kept)
	}
	if vfs.IsFull(err) {
		d.set.Logger.Warn().Stringer("partition", kept.TopicPartition()).Msg("the disk is full, so a replica of a deleted topic is not kept")
		return d.set.Files.Remove(path)
	}
	return err
}

// KeepAgain keeps a folder that has its KeptFile. Writing that anew could tear it.
func (d *Dir) KeepAgain(path string, kept Kept) error {
	renamed := d.StagedFolder(kept.TopicPartition(), Delete).Path
	if err := d.set.Files.Rename(path, renamed); err != nil {
		return err
	}
	d.set.AddKept(&KeptFolder{kept, d, renamed})
	return nil
}

// findKept lists a -delete folder as kept, or schedules its removal and returns nil.
func (d *Dir) findKept(path string) (*Kept, error) {
	kept, err := d.ReadKept(path)
	if kept != nil {
		d.set.AddKept(&KeptFolder{*kept, d, path})
	} else if err == nil {
		d.set.deletions.Add(deletion{d, path}, 0)
	}
	return kept, err
}

// mayStillBeListed reports whether a checkpoint, written at that time, may be from before the replica was kept.
// A later one that lists its name means a new topic's replica.
func (k Kept) mayStillBeListed(written time.Time) bool {
	return written.Before(time.UnixMilli(k.SinceMs).Add(checkpointWriteTime))
}

// AddKept lists a folder, or undoes TakeKept.
func (s *Set) AddKept(f *KeptFolder) {
	k := &s.kept
	k.mu.Lock()
	defer k.mu.Unlock()
	i, _ := slices.BinarySearchFunc(k.folders, f.SinceMs+1, func(f *KeptFolder, ms int64) int { return cmp.Compare(f.SinceMs, ms) })
	k.folders = slices.Insert(k.folders, i, f)
}

// KeptFolders returns those in online dirs, oldest first.
func (s *Set) KeptFolders() []*KeptFolder {
	s.kept.mu.Lock()
	defer s.kept.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.kept.folders), func(f *KeptFolder) bool { return f.Dir.Offline() != nil })
}

// TakeKept makes a folder the caller's, so that nothing else removes it. It returns false if it is gone.
func (s *Set) TakeKept(f *KeptFolder) bool {
	return s.kept.takeOldest(func(other *KeptFolder) bool { return other == f }) != nil
}

func (k *keptFolders) takeOldest(match func(*KeptFolder) bool) *KeptFolder {
	k.mu.Lock()
	defer k.mu.Unlock()
	i := slices.IndexFunc(k.folders, match)
	if i < 0 {
		return nil
	}
	f := k.folders[i]
	k.folders = slices.Delete(k.folders, i, i+1)
	return f
}

// RemoveKept removes the matching folders now, and logs the reason for each.
func (s *Set) RemoveKept(reason string, match func(Kept) bool) (err error) {
	for _, f := range s.KeptFolders() {
		if match(f.Kept) && s.Scheduler.Context().Err() == nil {
			err = errors.Join(err, f.Dir.UnlessStalled(func() error {
				_, err := s.kept.removeOldest(reason, func(other *KeptFolder) bool { return other == f })
				return err
			}))
		}
	}
	return err
}

func (k *keptFolders) removeOldest(reason string, match func(*KeptFolder) bool) (found bool, _ error) {
	k.removing.Lock()
	defer k.removing.Unlock()
	f := k.takeOldest(match)
	if f == nil {
		return false, nil
	}
	defer k.reclaimed.Add(1)
	// The KeptFile goes first, so that a crash leaves nothing that looks whole.
	err := k.set.Files.Remove(filepath.Join(f.Path, KeptFile))
	if err == nil {
		err = k.set.Files.Remove(f.Path)
	}
	if err == nil {
		k.set.Logger.Info().Stringer("partition", f.TopicPartition()).Str("reason", reason).Msg("erased a replica of a deleted topic")
	}
	return true, f.Dir.HandleError(err)
}

// Reclaimed implements vfs.Reclaimer.
func (k *keptFolders) Reclaimed() uint64 { return k.reclaimed.Load() }

// Reclaim implements vfs.Reclaimer.
func (k *keptFolders) Reclaim(path string, since uint64) bool {
	if k.Reclaimed() != since {
		return true
	}
	holders := map[*Dir]bool{}
	for _, f := range k.set.KeptFolders() {
		holders[f.Dir] = true
	}
	for d := range holders {
		holders[d] = d.Unusable() == nil && (strings.HasPrefix(path, d.Path+"/") || k.set.onOneDisk(d.Path, filepath.Dir(path)))
	}
	found, _ := k.removeOldest("the disk is full", func(f *KeptFolder) bool { return holders[f.Dir] }) // An error takes the dir offline.
	return found || k.Reclaimed() != since
}

// onOneDisk tells from their size and from how full they are whether two folders share a filesystem.
func (s *Set) onOneDisk(other, full string) bool {
	total, _, fullErr := s.Files.Space(full)
	otherTotal, usable, otherErr := s.Files.Space(other)
	return fullErr == nil && otherErr == nil && total == otherTotal && isShort(total, usable)
}

func isShort(total, usable int64) bool { return usable < min(total/reserveShare, maxReserve) }

// ScheduleKeptChecks starts the job that removes kept folders when their time is up, and the oldest while a disk is short of space.
func (s *Set) ScheduleKeptChecks() {
	s.Scheduler.Every(keptCheckInterval, func() {
		now, holders := s.NowMs(), map[*Dir]bool{}
		for _, f := range s.KeptFolders() {
			holders[f.Dir] = true
		}
		// A dir logs its own errors, and the next run tries again.
		_ = s.RemoveKept("its time is up", func(k Kept) bool { return k.UntilMs <= now })
		for _, d := range s.Dirs {
			if holders[d] {
				_ = d.UnlessStalled(d.keepReserve)
			}
		}
	})
}

func (d *Dir) keepReserve() error {
	for d.set.Scheduler.Context().Err() == nil && d.Offline() == nil {
		total, usable, err := d.set.Files.Space(d.Path)
		if err != nil || !isShort(total, usable) {
			return d.HandleError(err)
		}
		if found, err := d.set.kept.removeOldest("the disk is short of space", func(f *KeptFolder) bool { return f.Dir == d }); !found || err != nil {
			return err
		}
	}
	return nil
}
