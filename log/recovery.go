package log

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/epoch"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// lastRun is what a dir's files say about one log's previous run.
type lastRun struct {
	checkpoints [checkpointKinds]int64
	clean       bool
	// crashed means that klamm ran last and left its recovery points, and powerLost
	// that its unsynced writes may also be missing in any pattern.
	crashed, powerLost bool
	// lost is called, before any file is cut, when records turn out to be gone.
	lost func() error
}

func newLog(d *dir, tp TopicPartition) *Log {
	l := &Log{tp: tp, env: d.env, folder: d.folder(tp.String()), unstable: unstable{open: math.MaxInt64}}
	l.claims.log, l.folder.OnFault = l, l.claims.noteFault
	l.home.Store(d)
	l.reconfigure()
	return l
}

// createLog makes an empty log. Nothing is synced before it holds records.
func createLog(d *dir, tp TopicPartition, id [16]byte) (*Log, error) {
	l := newLog(d, tp)
	err := d.env.files.Mkdir(l.folder.Path)
	if err == nil && id != ([16]byte{}) {
		err = vfs.WriteFile(d.env.files, filepath.Join(l.folder.Path, topicIDFile), checkpoint.FormatTopicID(id), false)
	}
	if err == nil {
		err = vfs.WriteFile(d.env.files, filepath.Join(l.folder.Path, epochFile), nil, false)
	}
	var first *segment.Segment
	if err == nil {
		first, err = l.folder.Create(0, "", d.env.nowMs())
	}
	if err != nil {
		return nil, errors.Join(err, d.env.files.Remove(l.folder.Path))
	}
	l.segments, l.topicID = []*segment.Segment{first}, id
	l.namesUnsynced.Store(true)
	l.idUnsynced.Store(true)
	return l, nil
}

// recovery loads one log. It scans from the newest producer snapshot that is
// known to be durable, which after a clean stop is the log's end.
type recovery struct {
	*Log
	lastRun
	flushed int64
	// claimed says that the log has a manifest.
	claimed bool
	// leaveDamage says that damage above the recovery point is no work of the crash, and stays in place for a repair.
	leaveDamage bool
	// savedEpochs is the whole epoch checkpoint, and scanned the offset after the last batch that the scan has seen.
	savedEpochs []checkpoint.Epoch
	scanned     int64
}

// errEpochUnknown means that damage hides where a leader epoch begins. Followers could not be told where they diverge.
var errEpochUnknown = errors.New("damage hides the start of a leader epoch")

func loadLog(d *dir, tp TopicPartition, run lastRun) (*Log, error) {
	l, err := recoverLog(d, tp, run, run.crashed && !run.powerLost)
	if errors.Is(err, errEpochUnknown) {
		return recoverLog(d, tp, run, false)
	}
	return l, err
}

func recoverLog(d *dir, tp TopicPartition, run lastRun, leaveDamage bool) (*Log, error) {
	r := recovery{Log: newLog(d, tp), lastRun: run, flushed: run.checkpoints[recoveryPoints], leaveDamage: leaveDamage}
	if run.clean {
		r.flushed = math.MaxInt64
	}
	if err := r.run(); err != nil {
		r.shut()
		return nil, fmt.Errorf("loading %s: %w", r.folder.Path, err)
	}
	return r.Log, nil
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
	r.highWatermark.Store(r.checkpoints[highWatermarks])
	for {
		from, err := r.restoreProducers(limit)
		if err == nil {
			err = r.syncNames()
		}
		if err == nil {
			err = r.scan(from)
		}
		if err != nil {
			return err
		}
		r.unsyncedFrom = from
		// A snapshot beyond the end describes records that are gone.
		if limit = r.active().Next(); from <= limit {
			break
		}
	}
	if err := errors.Join(r.checkClaims(), r.adoptCheckpoints()); err != nil {
		return err
	}
	return r.checkEpochs(epochsIntact)
}

func (r *recovery) loadTopicID() error {
	path := filepath.Join(r.folder.Path, topicIDFile)
	content, err := vfs.ReadFile(r.env.files, path)
	if vfs.IsMissing(err) {
		return nil
	}
	if err != nil {
		return err
	}
	if r.topicID, err = checkpoint.ParseTopicID(content); err != nil {
		r.env.logger.Warn().Str("file", path).Msg("the topic id is unreadable; the log will take the one the controller gives")
	}
	return nil
}

func (r *recovery) loadEpochs() (intact bool, err error) {
	content, err := vfs.ReadFile(r.env.files, filepath.Join(r.folder.Path, epochFile))
	if vfs.IsMissing(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	entries, malformed := checkpoint.ParseEpochs(content)
	r.epochs, r.savedEpochs = epoch.From(entries), slices.Clone(entries)
	r.epochs.DropFrom(r.flushed)
	return malformed == nil, nil
}

// openSegments lists the segments, and returns the offset above which no snapshot can be used.
func (r *recovery) openSegments() (limit int64, err error) {
	found, err := takeInventory(r.folder, r.config.Load().Compact)
	if err == nil {
		err = r.markVanished(found.vanished)
	}
	if err == nil {
		found.segments, err = r.replaceVanished(found.segments)
	}
	if err != nil {
		return 0, err
	}
	r.snapshots, limit = found.snapshots, r.flushed
	if len(found.segments) == 0 {
		first, err := r.folder.Create(r.checkpoints[startOffsets], "", r.env.nowMs())
		if err != nil {
			return 0, err
		}
		r.segments = []*segment.Segment{first}
		r.namesUnsynced.Store(true)
		return -1, nil
	}
	for i, files := range found.segments {
		next := int64(segment.Unsealed)
		if i+1 < len(found.segments) {
			next = found.segments[i+1].Base
		}
		s := r.folder.Open(files, next)
		r.segments = append(r.segments, s)
		whole, err := r.adoptClaim(s, next == segment.Unsealed)
		if err != nil {
			return 0, err
		}
		if slices.Contains(found.vanished, s.Base) {
			s.AddFaults(segment.Shortened)
		}
		if whole || files.Base >= limit {
			continue
		}
		// A transaction index can only be rebuilt by replaying the producers. As in
		// Kafka, a missing offset index casts doubt on it too.
		plausible, err := s.AbortsPlausible(next)
		if err == nil && plausible {
			plausible, err = s.AbortsAsClaimed()
		}
		if err != nil {
			return 0, err
		}
		if !plausible || files.Index < 0 {
			limit = files.Base
		}
	}
	return max(limit, found.segments[0].Base), nil
}

// markVanished puts an empty file in the place of each .log that is gone, so
// that its offsets are refused as damaged instead of being skipped.
func (r *recovery) markVanished(bases []int64) error {
	for _, base := range bases {
		path := r.folder.File(base, segment.LogSuffix)
		r.env.logger.Error().Str("file", path).Msg("a segment has disappeared from the middle of the log")
		if err := r.lost(); err != nil {
			return err
		}
		if err := vfs.WriteFile(r.env.files, path, nil, false); err != nil {
			return err
		}
	}
	return nil
}

// scan checks and indexes the log from an offset on, and ends it at the first break.
func (r *recovery) scan(from int64) error {
	r.unstable, r.scanned = unstable{}, from
	for i := segmentFor(r.segments, from); i < len(r.segments); i++ {
		s, limit, last := r.segments[i], int64(segment.Unsealed), i == len(r.segments)-1
		if !last {
			limit = r.segments[i+1].Base
		}
		if s.Base > from {
			r.takeSnapshot(s.Base)
		}
		scan := segment.Recovery{From: from, Flushed: r.flushed, Limit: limit, Killed: !r.clean}
		scan.NoHoles, scan.Committed = r.leaveDamage, r.checkpoints[highWatermarks]
		scan.Visit = func(c *segment.Cursor) error { return r.visit(s, c) }
		if last {
			scan.MayLeap = r.mayLeap
		}
		broken, err := s.Recover(scan)
		if err != nil {
			return err
		}
		if !last || s.Next() > from {
			s.NoteReplay()
		}
		// A segment that klamm rolled begins where the last ended, unless an offset leapt by billions.
		suspect := r.powerLost || r.crashed && !r.config.Load().Compact && s.Faults() == 0
		gap := !last && suspect && limit > r.flushed && s.Next() < limit && limit-s.Next() < 1<<30
		if gap || broken != nil && !broken.Blank {
			return r.endAt(i, broken)
		}
		if broken != nil {
			if err := s.Cut(broken.Position, s.Next(), limit); err != nil {
				return err
			}
		}
		if !last {
			s.Seal(limit)
			if err := s.WriteIndexes(); err != nil && !vfs.IsFull(err) {
				return err
			}
		}
	}
	return nil
}

// visit derives from one batch what its append would have.
func (r *recovery) visit(s *segment.Segment, c *segment.Cursor) error {
	if c.BaseOffset >= r.flushed && c.LeaderEpoch != r.epochs.Latest() {
		if err := r.beginEpoch(&c.Header); err != nil {
			return err
		}
	}
	r.scanned = c.LastOffset + 1
	ended, isEnd, err := r.replay(c, &r.unstable)
	if isEnd && ended.Aborted {
		s.AddAbort(abortEntry(ended))
	}
	return err
}

// beginEpoch takes the epochs of batches that the scan has had to step over from the checkpoint.
func (r *recovery) beginEpoch(h *batch.Header) error {
	if from := max(r.scanned, r.flushed); r.leaveDamage && h.BaseOffset > from && r.claims.faulty.Load() {
		for _, e := range r.savedEpochs {
			if e.StartOffset >= from && e.StartOffset <= h.BaseOffset {
				r.epochs.Assign(e.Epoch, e.StartOffset)
			}
		}
		if r.epochs.Latest() != h.LeaderEpoch {
			return errEpochUnknown
		}
		return nil
	}
	r.epochs.Assign(h.LeaderEpoch, h.BaseOffset)
	return nil
}

// mayLeap allows a gap before the last batch where a checkpoint confirms it, or a leader's compaction explains it.
func (r *recovery) mayLeap(lastOffset int64) bool {
	point := r.checkpoints[recoveryPoints]
	return lastOffset+1 == point || lastOffset+1 == r.checkpoints[highWatermarks] || r.config.Load().Compact && (!r.clean || point == 0)
}

// endAt makes segment i the last, cut at the break if there is one. Whatever
// might be intact records is kept in files for the operator.
func (r *recovery) endAt(i int, broken *segment.Break) error {
	if err := r.lost(); err != nil {
		return err
	}
	s, later := r.segments[i], r.segments[i+1:]
	if err := r.claims.beforeCut(s.Base, r.checkpoints[startOffsets]); err != nil {
		return err
	}
	position, end := s.Size(), s.Next()
	cause := errors.New("the next segment does not follow on")
	var kept []string
	if broken != nil {
		position, cause = broken.Position, broken.Cause
	}
	aside := func(base, position int64) string {
		kept = append(kept, r.folder.File(base, fmt.Sprintf(".%d.%d.damaged", position, r.env.nowMs())))
		return kept[len(kept)-1]
	}
	if broken != nil && !broken.Blank && (!broken.Torn || end < r.flushed || len(later) > 0) {
		if err := s.Preserve(position, aside(s.Base, position)); err != nil {
			return err
		}
	}
	for _, l := range slices.Backward(later) {
		if l.Retire(); l.Size() > 0 {
			if err := r.env.files.Rename(r.folder.File(l.Base, segment.LogSuffix), aside(l.Base, 0)); err != nil {
				return err
			}
		}
	}
	if err := r.removeSegments(later); err != nil {
		return err
	}
	r.segments = slices.Clip(r.segments[:i+1])
	event, message := r.env.logger.Warn(), "cut a half-written batch from the end of the log"
	if len(kept) > 0 {
		event, message = r.env.logger.Error().Strs("kept", kept), "the log is damaged and now ends before the damage; the rest was set aside"
	}
	event.Stringer("partition", r.tp).Int64("end", end).Int64("bytes", s.Size()-position).AnErr("cause", cause).Msg(message)
	return s.Cut(position, end, segment.Unsealed)
}

func (r *recovery) adoptCheckpoints() error {
	end, start := r.active().Next(), r.checkpoints[startOffsets]
	promised := max(r.checkpoints[recoveryPoints], r.checkpoints[highWatermarks])
	if start > max(end, promised) {
		// Believing it would empty the log, and nothing else says the log ever got that far.
		r.env.logger.Warn().Stringer("partition", r.tp).Int64("start", start).Int64("end", end).Msg("ignoring a start offset checkpoint beyond the log's end")
		start = 0
	}
	if end < promised {
		r.env.logger.Warn().Stringer("partition", r.tp).Int64("end", end).Int64("checkpoint", promised).Msg("the log ends below its checkpoints, so records were lost")
		// After a clean stop the two agree. If they do not, it is one of them that is damaged.
		if committed := r.checkpoints[highWatermarks]; end < committed && (!r.clean || end < r.checkpoints[recoveryPoints]) {
			r.lostTail = Extent{From: end, To: committed}
		}
		if err := r.lost(); err != nil {
			return err
		}
	}
	r.setSegments(r.segments)
	r.end.Store(end)
	r.start.Store(min(max(start, r.segments[0].Base), end))
	r.unstable.open = r.producers.FirstOpen()
	r.settle(r.checkpoints[highWatermarks])
	r.recoveryPoint.Store(max(min(r.flushed, end), r.segments[0].Base))
	r.cleanedTo.Store(min(r.checkpoints[cleanedOffsets], r.active().Base))
	r.epochs.DropFrom(end + 1)
	r.epochs.DropBefore(r.start.Load())
	if !r.clean {
		// A killed process leaves names in the page cache that it never synced.
		r.namesUnsynced.Store(true)
		r.idUnsynced.Store(r.flushed == 0)
	}
	if start > end {
		return r.reset(start)
	}
	if r.unsyncedFrom < r.active().Base {
		r.env.flushes.add(flushTask{r.Log, false}, 0)
	}
	return nil
}

// checkEpochs compares the epochs with the newest batch, and rebuilds them from all batches if they disagree.
func (r *recovery) checkEpochs(intact bool) error {
	for _, s := range slices.Backward(r.segments) {
		if !intact || s.Size() == 0 {
			continue
		}
		h, ok, err := s.LastBatch()
		if err != nil {
			return err
		}
		if !ok || h.LeaderEpoch < 0 || h.LastOffset < r.start.Load() || r.epochs.At(h.LastOffset) == h.LeaderEpoch {
			return nil
		}
		intact = false
	}
	if intact {
		return nil
	}
	var err error
	if r.epochs, err = epochsOf(r.segments, math.MaxInt64); err != nil {
		return err
	}
	// A log in the old message formats has no epochs, and Java writes no file for it.
	if r.epochs.DropBefore(r.start.Load()); r.epochs.Latest() >= 0 {
		r.env.logger.Warn().Stringer("partition", r.tp).Msg("the leader epoch checkpoint was missing or damaged; rebuilt it from the log")
	}
	return nil
}
