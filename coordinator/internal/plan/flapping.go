package plan

import "time"

// maxBackoffExponent bounds the wait at 31 rebalance intervals.
const maxBackoffExponent = 5

// rejoinHistory counts how often a broker has come back after leaving without a controlled shutdown.
// Automatic rebalancing waits exponentially longer before it returns leadership to such a broker.
type rejoinHistory struct {
	count int
	at    time.Time
	// crashed says that it has gone without a controlled shutdown, and is not back yet.
	crashed bool
}

// trackRejoins updates the history of brokers whose registration changed. Broker.Returns covers rejoins
// under earlier controllers.
func (p *Planner) trackRejoins(now time.Time, previous map[int32]*Broker, moved []int32) {
	for _, id := range moved {
		part, b := p.rejoins[id], p.brokers[id]
		if previous[id] != nil {
			if now.Sub(part.at) > p.config.RebalanceInterval<<maxBackoffExponent {
				part.count = 0
			}
			part.crashed = !p.isShuttingDown(id)
		}
		if b != nil {
			if part.crashed {
				part.count++
			}
			part.count, part.at, part.crashed = max(part.count, b.Reregistrations), now, false
		}
		p.rejoins[id] = part
	}
}

// isStable reports whether a broker has been up long enough to get leadership back. There is no wait
// after its first rejoin.
func (p *Planner) isStable(now time.Time, id int32) bool {
	part := p.rejoins[id]
	intervals := 1<<min(max(part.count-1, 0), maxBackoffExponent) - 1
	return now.Sub(part.at) >= time.Duration(intervals)*p.config.RebalanceInterval
}
