// Package retention decides which of a log's oldest segments to delete.
//
// It deletes only whole segments, oldest first, and never one that reaches the high
// watermark. It keeps no state, and runs inside maintenance.Log.Maintain.
package retention

import (
	"github.com/klamm/klamm/log/internal/maintenance"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// Policy is a topic's retention settings.
type Policy struct {
	// Delete enables the limits. Without it, only segments below the log start offset are deleted.
	Delete bool
	// Bytes and Ms are retention.bytes and retention.ms. A negative value is no limit.
	Bytes, Ms         int64
	FileDeleteDelayMs int64
}

// Apply deletes the expired segments. If that is all of them, it first rolls an empty one.
func Apply(e maintenance.Editor, policy Policy, nowMs func() int64) error {
	n, reason, err := policy.expired(e.View(), nowMs())
	if n == 0 || err != nil {
		return err
	}
	rolling := false
	err = e.RollIf(func(segments segment.List) (_ bool, err error) {
		if n == len(segments) {
			// Check again with appends blocked, because one may have come in since.
			n, reason, err = policy.expired(e.View(), nowMs())
		}
		rolling = n == len(segments) && err == nil
		return rolling, err
	})
	if rolling && vfs.IsFull(err) {
		n, err = n-1, nil // With no room for a new segment, the active one stays.
	}
	if n == 0 || err != nil {
		return err
	}
	return e.DeleteOldest(n, policy.FileDeleteDelayMs, reason)
}

// expired counts the oldest segments that may be deleted, and names the last rule that applied.
func (p Policy) expired(v maintenance.View, now int64) (n int, reason string, err error) {
	size := v.Size
	for i, s := range v.Segments {
		next := v.Segments.Limit(i, v.End)
		if next > v.HighWatermark || s == v.Segments.Active() && s.Base == v.End {
			break
		}
		switch {
		case next <= v.Start:
			reason = "below the log start offset"
		case !p.Delete:
			return n, reason, nil
		case p.Bytes >= 0 && size-s.Size() >= p.Bytes:
			reason = "over retention.bytes"
		case p.Ms < 0:
			return n, reason, nil
		default:
			_, newest, err := s.TimeSpan()
			if err != nil || now-newest <= p.Ms {
				return n, reason, err
			}
			reason = "older than retention.ms"
		}
		n, size = n+1, size-s.Size()
	}
	return n, reason, nil
}
