package maintenance

import (
	"time"

	"github.com/klamm/klamm/log/internal/segment"
)

// Rewrite is a segment that is written under .cleaned names, to replace others. Its files go through
// the steps that Kafka's recovery expects: .cleaned while they are written, .swap once they
// are complete, and their final names once the old segments are deleted.
type Rewrite struct {
	*segment.Segment
	// Limit is the base offset of the segment that will follow it.
	Limit int64

	folder *segment.Folder
	files  segment.Files
}

// NewRewrite creates an empty segment for the offsets [base, limit). The caller is inside Log.Maintain.
func NewRewrite(folder *segment.Folder, base, limit int64) (*Rewrite, error) {
	s, err := folder.Create(base, segment.Cleaned, 0)
	if err != nil {
		return nil, err
	}
	return &Rewrite{Segment: s, Limit: limit, folder: folder}, nil
}

// Finish makes the files durable. It sets the modification time, which retention uses for records without timestamps.
func (r *Rewrite) Finish(modified int64) error {
	r.Seal(r.Limit)
	err := r.WriteIndexes()
	if err == nil {
		err = r.Sync(true)
	}
	if err == nil {
		_, _, err = r.ManifestEntry(true)
	}
	if err == nil {
		err = r.folder.Pool.SetModTime(r.folder.File(r.Base, segment.LogSuffix+segment.Cleaned), time.UnixMilli(modified))
	}
	r.files = r.Files()
	r.files.Modified = modified
	return err
}

// Commit renames the files to .swap and returns the segment that they will become.
// Once it has returned, recovery completes the replacement instead of undoing it.
func (r *Rewrite) Commit() (*segment.Segment, error) {
	entry, _, err := r.ManifestEntry(true)
	if err != nil {
		return nil, err
	}
	final := r.folder.Open(r.files, r.Limit)
	final.RestoreManifestEntry(entry, false)
	if err := r.rename(segment.Cleaned, segment.Swap); err != nil {
		return nil, err
	}
	return final, r.folder.Pool.SyncDir(r.folder.Path)
}

// Install gives the files their final names. It follows Commit and the deletion of the old segments.
func (r *Rewrite) Install() error { return r.rename(segment.Swap, "") }

func (r *Rewrite) rename(from, to string) error {
	for _, suffix := range r.files.Suffixes() {
		if err := r.folder.Pool.Rename(r.folder.File(r.Base, suffix+from), r.folder.File(r.Base, suffix+to)); err != nil {
			return err
		}
	}
	return nil
}

// CleanedPaths returns the paths of the files before Commit.
func (r *Rewrite) CleanedPaths() (paths []string) {
	for _, suffix := range r.Files().Suffixes() {
		paths = append(paths, r.folder.File(r.Base, suffix+segment.Cleaned))
	}
	return paths
}
