package doctor

import (
	"slices"
	"time"
)

// watch follows the suspicions of the first look. Later ones are not taken up, or it might never end.
type watch struct{ suspects []suspect }

type suspect struct {
	Finding
	due                     time.Time
	firstBacklog, firstTurn int64
	confirmed               bool // by the latest look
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
			s.firstTurn = f.turn
		}
		w.suspects = append(w.suspects, s)
	}
	return w
}

// update takes in a look that began at that time, and reports whether no more are needed.
func (w *watch) update(found []Finding, now time.Time) (settled bool) {
	settled = true
	var kept []suspect
	for _, s := range w.suspects {
		same := slices.IndexFunc(found, func(f Finding) bool { return f.Kind == s.Kind && f.subject == s.subject })
		failed := slices.IndexFunc(found, func(f Finding) bool { return f.Kind == unchecked && f.check == s.check })
		switch {
		case same >= 0 && found[same].backlog >= s.firstBacklog:
			s.Finding = found[same]
			s.confirmed = s.firstTurn == 0 || s.turn > s.firstTurn
		case same < 0 && failed >= 0: // not seen is not gone
			s.confirmed = false
			if !now.Before(s.due) {
				s = suspect{Finding: found[failed], confirmed: true}
			}
		default:
			continue
		}
		kept = append(kept, s)
		settled = settled && (!now.Before(s.due) || s.confirmed && s.firstTurn != 0)
	}
	w.suspects = kept
	return settled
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
