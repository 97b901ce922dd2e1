package repair

import (
	"math"

	"github.com/klamm/klamm/log/internal/index"
	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
)

// KeepsAborts reports whether the old transaction index holds for New. It follows Run.
func (j *Job) KeepsAborts() bool {
	return j.Old.Faults()&(segment.BadAborts|segment.Unreplayed) == 0 && (!j.Compacted || j.Fetched == Extent{})
}

// CopyAborts gives New the old transaction index.
func (j *Job) CopyAborts() error {
	_, err := j.Old.Aborts(0, math.MaxInt64, j.New.AddAbort)
	return err
}

// RebuildAborts derives New's transaction index. state is that of the producers below
// the offset from, and earlier are the segments between there and New.
func (j *Job) RebuildAborts(state producer.State, from int64, earlier []*segment.Segment) error {
	for _, s := range append(earlier[:len(earlier):len(earlier)], j.New) {
		err := s.Walk(max(from, s.Base), func(c *segment.Cursor) (bool, error) {
			marker, err := c.Marker()
			if err != nil {
				return false, err
			}
			if e, isEnd := state.Apply(&c.Header, marker); isEnd && e.Aborted && s == j.New {
				s.AddAbort(index.Abort{ProducerID: e.ProducerID, FirstOffset: e.FirstOffset, MarkerOffset: e.MarkerOffset, LastStableOffset: e.LastStableOffset})
			}
			return true, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
