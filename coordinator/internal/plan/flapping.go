package plan

import "time"

// maxDoublings bounds the wait at 31 rebalance intervals.
const maxDoublings = 5

// returns is how often a broker has come back after going without notice.
type returns struct {
	count int
	at    time.Time
	// vanished says that it has gone without a controlled shutdown, and is not back yet.
	vanished bool
}

// noteReturns follows a change of the registrations. A broker's own count covers what earlier controllers saw.
func (p *Planner) noteReturns(now time.Time, previous map[int32]*Broker, moved []int32) {
	for _, id := range moved {
		r, b := p.returns[id], p.brokers[id]
		if previous[id] != nil {
			if now.Sub(r.at) > p.config.RebalanceInterval<<maxDoublings {
				r.count = 0
			}
			r.vanished = !p.isStopping(id)
		}
		if b != nil {
			if r.vanished {
				r.count++
			}
			r.count, r.at, r.vanished = max(r.count, b.Returns), now, false
		}
		p.returns[id] = r
	}
}

// isSteady reports whether a broker has stayed long enough to be given leadership back. The first return costs no wait.
func (p *Planner) isSteady(now time.Time, id int32) bool {
	r := p.returns[id]
	intervals := 1<<min(max(r.count-1, 0), maxDoublings) - 1
	return now.Sub(r.at) >= time.Duration(intervals)*p.config.RebalanceInterval
}
