package doctor

import (
	"context"
	"slices"
	"time"
)

// Series is an examination without an end, for a caller that scans now and then. As in Examine, a finding
// counts once every scan has shown it for the grace period. The zero value has seen nothing.
type Series struct{ watch watch }

// Scan scans once. It returns the findings that count, and those that may yet pass, each with causes first.
func (s *Series) Scan(ctx context.Context, d *Doctor) (report Report, young []Finding, _ error) {
	began := time.Now()
	d.rebalances = history{} // which would grow without bound
	e, found, err := d.scan(ctx)
	if err != nil {
		return Report{}, nil, err
	}
	counted, young := s.add(found, began, d.Grace)
	return Report{counted, append([]string{}, e.advice...), len(e.Brokers), len(e.Partitions), len(e.groups)}, young, nil
}

func (s *Series) add(found []Finding, now time.Time, grace time.Duration) (counted, young []Finding) {
	counted, young = []Finding{}, []Finding{}
	earlier := s.watch.suspects
	s.watch = *newWatch(found, now, grace)
	for i := range s.watch.suspects {
		next := &s.watch.suspects[i]
		same := slices.IndexFunc(earlier, func(e suspect) bool { return e.Kind == next.Kind && e.subject == next.subject })
		if same >= 0 && next.backlog >= earlier[same].firstBacklog {
			next.due, next.firstBacklog = earlier[same].due, earlier[same].firstBacklog
		}
		switch {
		case slices.Contains(counted, next.Finding):
		case !now.Before(next.due):
			counted = append(counted, next.Finding)
		case next.Kind != stuckReassignment: // every move is suspected of that
			young = append(young, next.Finding)
		}
	}
	return counted, young
}
