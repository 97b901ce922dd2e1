// Package recovery opens one replica's folder at start-up, and returns the state of its log.
//
// It finishes or undoes interrupted compactions, compares the files with the manifest, and scans the
// batches from the newest producer snapshot that is known to be durable. After a clean stop that is the
// log's end, so nothing is scanned. It is safe to crash during recovery.
//
// It truncates only what a crash can explain, and keeps in .damaged files whatever might be intact records.
// Other damage stays in place for package repair. Before any loss it sets the dir's lost-writes flag.
//
// Calls of Load for different replicas may run concurrently.
package recovery

import (
	"errors"
	"math"
	"slices"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/epoch"
	"github.com/klamm/klamm/log/internal/logdir"
	"github.com/klamm/klamm/log/internal/manifest"
	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/snapshot"
	"github.com/klamm/klamm/log/internal/vfs"
)

// ErrEpochUnknown means that damage hides where a leader epoch begins, so that followers could not
// be told where they diverge. The caller must call Load again without KeepDamage.
var ErrEpochUnknown = errors.New("damage hides the start of a leader epoch")

// Input is a replica to recover.
type Input struct {
	logdir.Stored
	Folder *segment.Folder
	// Manifest is a zero File, which Load fills.
	Manifest *manifest.File
	// Compact says that cleanup.policy includes compact.
	Compact bool
	// KeepDamage leaves damage above the recovery point in place for a repair, instead of truncating there.
	// That is right after a kill without a power loss, which can only leave a partial batch at the end.
	KeepDamage bool
	NowMs      func() int64
}

// Result is the state of a recovered log.
type Result struct {
	Segments  segment.List
	Snapshots snapshot.List
	Producers producer.State
	Unstable  producer.Unstable
	Epochs    epoch.History
	TopicID   [16]byte

	// Start may exceed End. The log must then be emptied and restarted at Start.
	Start, End int64
	// Flushed is the new recovery point, and UnsyncedFrom an offset in the first segment that may not be durable.
	Flushed, UnsyncedFrom int64
	// TopicIDUnsynced says that the folder and its topic id may not be durable.
	TopicIDUnsynced bool
	// LostUpTo, unless it is zero, is the checkpointed high watermark, and the committed records from End to it are gone.
	LostUpTo int64
}

type recovery struct {
	Input
	Result
	// durable is the offset below which the last run had flushed everything.
	durable int64
	// savedEpochs is the whole epoch checkpoint, and scanned the offset after the last batch that the scan has seen.
	savedEpochs []checkpoint.Epoch
	scanned     int64
}

// Load recovers a log. After an error no file is left open.
func Load(in Input) (Result, error) {
	r := recovery{Input: in, durable: in.RecoveryPoint}
	if in.Clean {
		r.durable = math.MaxInt64
	}
	if err := r.run(); err != nil {
		r.Segments.Retire()
		return Result{}, err
	}
	return r.Result, nil
}

func (r *recovery) run() error {
	if err := r.loadTopicID(); err != nil {
		return err
	}
	if err := r.loadManifest(); err != nil {
		return err
	}
	epochsIntact, err := r.loadEpochs()
	if err != nil {
		return err
	}
	limit, err := r.openSegments()
	if err != nil {
		return err
	}
	for {
		from, err := r.Snapshots.Restore(r.Folder, &r.Producers, r.Segments[0].Base, limit)
		if err == nil {
			err = r.Folder.SyncDir()
		}
		if err == nil {
			err = r.scan(from)
		}
		if err != nil {
			return err
		}
		r.UnsyncedFrom, limit = from, r.Segments.Active().Next()
		// A snapshot beyond the end describes records that are gone, so try an earlier one.
		if from <= limit {
			break
		}
	}
	if err := errors.Join(r.checkTxnIndexes(), r.applyCheckpoints()); err != nil || r.Start > r.End {
		return err
	}
	return r.checkEpochs(epochsIntact)
}

// markLost must precede any change to the files that would hide a loss of records from the next start.
func (r *recovery) markLost() error { return r.Dir.SetLostWrites(true) }

func (r *recovery) compacted() bool { return r.Compact || r.Manifest.EverCompacted() }

func (r *recovery) loadTopicID() error {
	path := r.Folder.Named(segment.TopicIDFile)
	content, err := vfs.ReadFile(r.Folder.Pool, path)
	if vfs.IsMissing(err) {
		return nil
	}
	if err != nil {
		return err
	}
	if r.TopicID, err = checkpoint.ParseTopicID(content); err != nil {
		r.Folder.Logger.Warn().Str("file", path).Msg("the topic id is unreadable; the log will take the one the controller gives")
	}
	return nil
}

// loadManifest lets the manifest override the files that have no checksum.
func (r *recovery) loadManifest() error {
	saved, found, err := r.Manifest.Load(r.Folder)
	if err != nil {
		return err
	}
	r.Manifest.Dirty.Store(true)
	if !found {
		r.Manifest.Cleaned.Store(r.CleanedOffset)
		r.Manifest.RaiseCompactedBelow(r.CleanedOffset)
		return nil
	}
	r.StartOffset, r.CleanedOffset = saved.Start, saved.Cleaned
	if saved.TopicID == r.TopicID || saved.TopicID == [16]byte{} {
		return nil
	}
	path := r.Folder.Named(segment.TopicIDFile)
	r.Folder.Logger.Warn().Str("file", path).Msg("the topic id differs from the manifest's; restoring it")
	r.TopicID = saved.TopicID
	if err := vfs.ReplaceFile(r.Folder.Pool, path, checkpoint.FormatTopicID(r.TopicID)); !vfs.IsFull(err) {
		return err
	}
	return nil
}

func (r *recovery) loadEpochs() (intact bool, err error) {
	content, err := vfs.ReadFile(r.Folder.Pool, r.Folder.Named(segment.EpochFile))
	if vfs.IsMissing(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	entries, malformed := checkpoint.ParseEpochs(content)
	r.Epochs, r.savedEpochs = epoch.From(entries), slices.Clone(entries)
	r.Epochs.DropFrom(r.durable)
	return malformed == nil, nil
}

// checkTxnIndexes follows the scan, which may have rebuilt transaction indexes without the records of a damaged segment.
func (r *recovery) checkTxnIndexes() error {
	for _, s := range r.Segments[:len(r.Segments)-1] {
		if err := r.Manifest.CheckAborts(r.Folder, s); err != nil {
			return err
		}
	}
	return nil
}

// applyCheckpoints derives the log's offsets from the checkpoints and what the scan found.
func (r *recovery) applyCheckpoints() error {
	end, start := r.Segments.Active().Next(), r.StartOffset
	expected := max(r.RecoveryPoint, r.HighWatermark)
	if start > max(end, expected) {
		// Applying it would empty the log, and no other checkpoint says that the log ever got that far.
		r.Folder.Logger.Warn().Stringer("partition", r.TopicPartition).Int64("start", start).Int64("end", end).Msg("ignoring a start offset checkpoint beyond the log's end")
		start = 0
	}
	if end < expected {
		r.Folder.Logger.Warn().Stringer("partition", r.TopicPartition).Int64("end", end).Int64("checkpoint", expected).Msg("the log ends below its checkpoints, so records were lost")
		// After a clean stop the recovery point is the log's end. If only the high watermark is above it, that checkpoint is damaged.
		if end < r.HighWatermark && (!r.Clean || end < r.RecoveryPoint) {
			r.LostUpTo = r.HighWatermark
		}
		if err := r.markLost(); err != nil {
			return err
		}
	}
	r.Start, r.End = max(start, r.Segments[0].Base), end
	r.Unstable.FirstOpen = r.Producers.FirstOpen()
	r.Flushed = max(min(r.durable, end), r.Segments[0].Base)
	r.Manifest.Cleaned.Store(min(r.CleanedOffset, r.Segments.Active().Base))
	r.Epochs.DropFrom(end + 1)
	r.Epochs.DropBefore(min(r.Start, end))
	if !r.Clean {
		// A killed process leaves names in the page cache that it never synced.
		r.Folder.MarkDirUnsynced()
		r.TopicIDUnsynced = r.durable == 0
	}
	return nil
}

// checkEpochs compares the epochs with the newest batch, and rebuilds them from all batches if they disagree.
func (r *recovery) checkEpochs(intact bool) error {
	for _, s := range slices.Backward(r.Segments) {
		if !intact || s.Size() == 0 {
			continue
		}
		h, ok, err := s.LastBatch()
		if err != nil {
			return err
		}
		if !ok || h.LeaderEpoch < 0 || h.LastOffset < r.Start || r.Epochs.At(h.LastOffset) == h.LeaderEpoch {
			return nil
		}
		intact = false
	}
	if intact {
		return nil
	}
	var err error
	if r.Epochs, err = r.Segments.Epochs(math.MaxInt64); err != nil {
		return err
	}
	r.Epochs.DropBefore(r.Start)
	// A log in the old message formats has no epochs, and Java writes no file for it.
	if r.Epochs.Latest() >= 0 {
		r.Folder.Logger.Warn().Stringer("partition", r.TopicPartition).Msg("the leader epoch checkpoint was missing or damaged; rebuilt it from the log")
	}
	return nil
}
