package isr

import "time"

// Lag is how far a follower is behind its leader. Either figure may be Unknown.
type Lag struct {
	Replica int32
	Offsets int64
	// Time is since it last had all that the leader had.
	Time time.Duration
}

// Lags returns the lag of each follower.
func (t *Tracker) Lags(now time.Duration, leaderEnd int64) []Lag {
	lags := make([]Lag, len(t.followers))
	for i, f := range t.followers {
		lags[i] = Lag{f.Replica, Unknown, Unknown}
		if f.EndOffset != Unknown {
			lags[i].Offsets = max(leaderEnd-f.EndOffset, 0)
		}
		if lags[i].Offsets == 0 {
			lags[i].Time = 0
		} else if f.lastCaughtUp != never {
			lags[i].Time = now - f.lastCaughtUp
		}
	}
	return lags
}
