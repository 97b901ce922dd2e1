package log

import (
	"slices"

	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// expired counts the oldest segments that may go, and names the last rule that applied.
func (l *Log) expired(config *Config) (n int, reason string, err error) {
	l.view.Lock()
	segments, start, highWatermark, end, size := l.segments, l.start.Load(), l.highWatermark.Load(), l.end.Load(), l.size.Load()
	l.view.Unlock()
	now := l.env.nowMs()
	for i, s := range segments {
		next, last := end, i == len(segments)-1
		if !last {
			next = segments[i+1].Base
		}
		if next > highWatermark || last && s.Base == end {
			break
		}
		switch {
		case next <= start:
			reason = "below the log start offset"
		case !config.Delete:
			return n, reason, nil
		case config.RetentionBytes >= 0 && size-s.Size() >= config.RetentionBytes:
			reason = "over retention.bytes"
		case config.RetentionMs < 0:
			return n, reason, nil
		default:
			_, newest, err := timeSpan(s)
			if err != nil || now-newest <= config.RetentionMs {
				return n, reason, err
			}
			reason = "older than retention.ms"
		}
		n, size = n+1, size-s.Size()
	}
	return n, reason, nil
}

func (l *Log) mayDiscard() bool { return l.env.mayDiscard == nil || l.env.mayDiscard(l.tp) }

// applyRetention deletes whole segments, oldest first, never one that reaches
// the high watermark. The caller holds upkeep.
func (l *Log) applyRetention() error {
	config := l.config.Load()
	if !l.mayDiscard() {
		config = &Config{FileDeleteDelayMs: config.FileDeleteDelayMs} // only what lies below the start offset
	}
	n, reason, err := l.expired(config)
	if n == 0 || err != nil {
		return err
	}
	l.writer.Lock()
	if n == len(l.segments) {
		// Asked again with appends shut out, because one may have come in between.
		if n, reason, err = l.expired(config); n == len(l.segments) && err == nil {
			if err = l.roll(l.end.Load()); vfs.IsFull(err) {
				n, err = n-1, nil
			}
		}
	}
	l.writer.Unlock()
	if n == 0 || err != nil {
		return err
	}
	// The segment and producer state that remain must be durable before their predecessors go.
	if err = l.flush(false); err == nil && !l.hasSnapshotAt(l.currentSegments()[n].Base) {
		err = l.home.Load().checkpoint(recoveryPoints) // Lets recovery use a later snapshot.
	}
	if vfs.IsFull(err) {
		_ = l.home.Load().failure(err) // Notes that the disk is full, so that files go without delay.
		err = l.syncNames()
	}
	if err == nil {
		err = l.claims.beforeRetention(l.currentSegments()[n].Base)
	}
	if err != nil {
		return err
	}

	var doomed []*segment.Segment
	var start int64
	err = l.exclusively(func() error {
		doomed, start = l.segments[:n], l.segments[n].Base
		l.view.Lock()
		l.setSegments(slices.Clone(l.segments[n:]))
		l.advanceStart(start)
		l.view.Unlock()
		return nil
	})
	if err != nil {
		return err
	}
	l.recoveryPoint.Store(max(l.recoveryPoint.Load(), start))
	for _, s := range doomed {
		if err := l.discard(s, config.FileDeleteDelayMs); err != nil {
			return vfs.Fatal(err)
		}
	}
	l.env.logger.Info().Stringer("partition", l.tp).Int("segments", n).Int64("start", l.start.Load()).Str("reason", reason).Msg("segments deleted")
	if err := l.syncNames(); err != nil {
		return err
	}
	l.writer.Lock()
	defer l.writer.Unlock()
	return l.dropSnapshots(func(at int64) bool { return at < start })
}
