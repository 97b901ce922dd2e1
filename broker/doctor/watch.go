package doctor

import (
	"slices"
	"time"
)

// watch tracks the findings of the first scan. Findings of later scans are ignored, or it might never
// end.
type watch struct{ suspects []suspect }

type suspect struct {
	Finding
	due                           time.Time
	firstBacklog, firstEventCount int64
	confirmed                     bool // by the latest scan
}

func newWatch(found []Finding, now time.Time, grace time.Duration) *watch {
	w := &watch{}
	for _, f := range found {
		since := f.since
		if since.IsZero() || since.After(now) {
			since = now
		}
		s := suspect{Finding: f, due: since.Add(grace), firstBacklog: f.backlog}
		if grace > 0 {
			s.firstEventCount = f.eventCount
		}
		w.suspects = append(w.suspects, s)
	}
	return w
}

// update applies the findings of a scan that began at now, and reports whether no more scans are
// needed.
func (w *watch) update(found []Finding, now time.Time) (done bool) {
	done = true
	var kept []suspect
	for _, s := range w.suspects {
		same := slices.IndexFunc(found, func(f Finding) bool { return f.Kind == s.Kind && f.subject == s.subject })
		failed := slices.IndexFunc(found, func(f Finding) bool { return f.Kind == unchecked && f.check == s.check })
		switch {
		case same >= 0 && found[same].backlog >= s.firstBacklog:
			s.Finding = found[same]
			s.confirmed = s.firstEventCount == 0 || s.eventCount > s.firstEventCount
		case same < 0 && failed >= 0: // its check failed, so the fault may still be there
			s.confirmed = false
			if !now.Before(s.due) {
				s = suspect{Finding: found[failed], confirmed: true}
			}
		default:
			continue
		}
		kept = append(kept, s)
		done = done && (!now.Before(s.due) || s.confirmed && s.firstEventCount != 0)
	}
	w.suspects = kept
	return done
}

func (w *watch) findings() []Finding {
	findings := []Finding{}
	for _, s := range w.suspects {
		if s.confirmed && !slices.Contains(findings, s.Finding) {
			findings = append(findings, s.Finding)
		}
	}
	return findings
}
