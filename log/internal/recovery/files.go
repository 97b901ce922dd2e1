package recovery

import (
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/snapshot"
	"github.com/klamm/klamm/log/internal/vfs"
)

// listing is what a partition's folder holds.
type listing struct {
	segments  []segment.Files
	snapshots snapshot.List
	// missing holds the bases of the segments, listed as empty, of which only indexes remain.
	missing []int64
}

// listFolder finishes or undoes what a crash interrupted, and lists the
// segments. It leaves files that it does not know alone.
func listFolder(folder *segment.Folder, compacted bool) (listing, error) {
	entries, err := folder.Pool.List(folder.Path)
	if err != nil {
		return listing{}, err
	}
	if slices.ContainsFunc(entries, inTransition) {
		if err := finishSwaps(folder, entries); err != nil {
			return listing{}, err
		}
		if entries, err = folder.Pool.List(folder.Path); err != nil {
			return listing{}, err
		}
	}
	var found listing
	var all []segment.Files
	for _, e := range entries {
		base, suffix, ok := segment.SplitName(e.Name)
		if !ok || e.IsDir {
			continue
		}
		if len(all) == 0 || all[len(all)-1].Base != base {
			all = append(all, segment.Files{Base: base, Log: -1, Index: -1, TimeIndex: -1, TxnIndex: -1})
		}
		switch files := &all[len(all)-1]; suffix {
		case segment.LogSuffix:
			files.Log, files.Modified = e.Size, e.ModTime.UnixMilli()
		case segment.IndexSuffix:
			files.Index = e.Size
		case segment.TimeIndexSuffix:
			files.TimeIndex = e.Size
		case segment.TxnIndexSuffix:
			files.TxnIndex = e.Size
		case segment.SnapshotSuffix:
			found.snapshots = append(found.snapshots, snapshot.Snapshot{Offset: base})
		}
	}
	hasLog := func(files segment.Files) bool { return files.Log >= 0 }
	for i, files := range all {
		// Only compaction removes a segment from between two others.
		if files.Log < 0 && files.TimeIndex > 0 && !compacted && len(found.segments) > 0 && slices.ContainsFunc(all[i:], hasLog) {
			files.Log, found.missing = 0, append(found.missing, files.Base)
		}
		if files.Log >= 0 {
			found.segments = append(found.segments, files)
			continue
		}
		for _, orphan := range files.Suffixes() {
			if err := folder.Pool.Remove(folder.File(files.Base, orphan)); err != nil {
				return listing{}, err
			}
		}
	}
	return found, nil
}

func inTransition(e vfs.Entry) bool { return segment.InTransition(e.Name) }

// finishSwaps follows Kafka's rule, since either broker may have left the
// files: a .swap is complete unless a .cleaned file lies at or below it.
func finishSwaps(folder *segment.Folder, entries []vfs.Entry) error {
	firstCleaned := int64(math.MaxInt64)
	for _, e := range entries {
		if base, suffix, ok := segment.SplitName(e.Name); ok && strings.HasSuffix(suffix, segment.Cleaned) {
			firstCleaned = min(firstCleaned, base)
		}
	}
	var swaps []vfs.Entry
	var abandoned, cleaned []string
	for _, e := range entries {
		base, _, _ := segment.SplitName(e.Name)
		switch stage := filepath.Ext(e.Name); {
		case !inTransition(e):
		case stage == segment.Cleaned:
			cleaned = append(cleaned, e.Name)
		case stage == segment.Swap && base < firstCleaned:
			swaps = append(swaps, e)
		default:
			abandoned = append(abandoned, e.Name)
		}
	}
	// The .cleaned files go last, since they are what marks a .swap as incomplete.
	if err := removeAll(folder, abandoned); err != nil {
		return err
	}
	if err := removeAll(folder, cleaned); err != nil {
		return err
	}
	// A .log goes before its indexes, because installing it removes the old index files of the same names.
	isLog := func(e vfs.Entry) bool { return strings.HasSuffix(e.Name, segment.LogSuffix+segment.Swap) }
	rank := map[bool]int{true: 0, false: 1}
	slices.SortStableFunc(swaps, func(a, b vfs.Entry) int { return cmp.Compare(rank[isLog(a)], rank[isLog(b)]) })
	for _, e := range swaps {
		if isLog(e) {
			if err := removeReplaced(folder, e, entries); err != nil {
				return err
			}
		}
		path := folder.Named(e.Name)
		if err := folder.Pool.Rename(path, strings.TrimSuffix(path, segment.Swap)); err != nil {
			return err
		}
		if err := folder.Pool.SyncDir(folder.Path); err != nil {
			return err
		}
	}
	return nil
}

// removeReplaced removes the segments whose offsets a .log.swap file covers.
func removeReplaced(folder *segment.Folder, swap vfs.Entry, entries []vfs.Entry) error {
	base, _, _ := segment.SplitName(swap.Name)
	end, err := folder.EndOfSwap(base, swap.Size)
	if err != nil {
		return err
	}
	var replaced []string
	for _, e := range entries {
		at, suffix, ok := segment.SplitName(e.Name)
		isSegmentFile := slices.Contains(segment.Files{}.Suffixes(), suffix)
		if ok && isSegmentFile && (at == base || at > base && at < end) {
			replaced = append(replaced, e.Name)
		}
	}
	return removeAll(folder, replaced)
}

func removeAll(folder *segment.Folder, names []string) error {
	if len(names) == 0 {
		return nil
	}
	for _, name := range names {
		if err := folder.Pool.Remove(folder.Named(name)); err != nil {
			return err
		}
	}
	return folder.Pool.SyncDir(folder.Path)
}
