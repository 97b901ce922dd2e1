package log

// SegmentInfo describes one segment.
type SegmentInfo struct {
	BaseOffset, Size int64
}

// Segments lists the segments, oldest first. It does no I/O.
func (l *Log) Segments() []SegmentInfo {
	segments := l.currentSegments()
	infos := make([]SegmentInfo, len(segments))
	for i, s := range segments {
		infos[i] = SegmentInfo{s.Base, s.Size()}
	}
	return infos
}
