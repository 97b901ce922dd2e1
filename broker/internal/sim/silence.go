//go:build sim

package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/leaderchange"
	"github.com/klamm/klamm/coordinator/liveness"
)

const (
	// silenceTimeout is half a session, so that either can be what ends a registration.
	silenceTimeout = sessionTimeout / 2
	silenceTick    = silenceTimeout / liveness.Timeout
	stallTimeout   = 600 * time.Millisecond
	// lastingPeriod is how long one fault may keep writes from resuming.
	lastingPeriod = 10 * time.Second
)

// sentry stands for the goroutines around a liveness.View.
type sentry struct {
	view  *liveness.View
	ticks int
	// peers holds the broker epoch of each that is pinged.
	peers map[int32]int64
	// waited counts the ticks since a suspect was asked, and is negative while it is not to be asked again.
	waited map[int32]int
	// abstainsUntil and nextYield are as in a coordinator.Member.
	abstainsUntil, nextYield time.Duration
	unanswered               map[*partition.Partition]failedFetch
}

func newSentry() sentry {
	return sentry{view: liveness.NewView(), peers: map[int32]int64{}, waited: map[int32]int{}, unanswered: map[*partition.Partition]failedFetch{}}
}

func (p *process) mindSilence() {
	y, z := &p.sentry, p.w.zooKeeper
	y.view.Tick()
	if y.ticks++; y.ticks%liveness.PingEvery == 0 {
		for _, id := range slices.Sorted(maps.Keys(y.peers)) {
			if p.w.answersPing(p.id, id) {
				y.view.OnPingResponse(id)
			}
		}
	}
	if !p.online() || p.session == nil || p.session.expired {
		return
	}
	if own := z.registrations[p.id]; own.owner == p.session && len(own.suspectedBy) > 0 {
		y.view.SuspectedBy(own.suspectedBy)
		z.registrations[p.id] = registration{owner: own.owner, epoch: own.epoch}
	}
	for id := range int32(p.w.shape.brokers) {
		r, registered := z.registrations[id]
		switch {
		case id == p.id:
		case !registered:
			delete(y.peers, id)
			y.view.Remove(id)
		case y.peers[id] != r.epoch:
			y.peers[id], y.waited[id] = r.epoch, 0
			y.view.Add(id)
		default:
			p.question(id, r)
		}
	}
}

// answersPing leaves out the delays of the network, which would be most of a run's events.
func (w *world) answersPing(from, to int32) bool {
	at := w.machines[to].process
	blocked := func(l link) bool { return max(w.network.cutUntil[l], w.network.stalledUntil[l]) > w.now }
	return at != nil && at.frozenUntil <= w.now && !at.sentry.view.Isolated() && !blocked(link{from, to}) && !blocked(link{to, from})
}

func (p *process) question(id int32, r registration) {
	y, w := &p.sentry, p.w
	switch waited := y.waited[id]; {
	case waited < 0:
		y.waited[id]++
	case !y.view.Silent(id), waited == 0 && !y.view.Suspects(id):
		y.waited[id] = 0
	case waited == 0:
		y.waited[id]++
		if !slices.Contains(r.suspectedBy, p.id) {
			w.zooKeeper.registrations[id] = registration{r.owner, r.epoch, append(slices.Clone(r.suspectedBy), p.id)}
		}
	case !slices.Contains(r.suspectedBy, p.id):
		y.waited[id] = -liveness.SuspectEvery
		y.view.OnZooKeeperResponse(id)
	case waited >= liveness.Grace && len(r.suspectedBy) >= y.view.SuspicionsNeeded():
		w.report["silent brokers removed"]++
		w.zooKeeper.evict(r.owner)
	default:
		y.waited[id]++
	}
}

// keepsAway reports whether this broker stays unregistered, and has a controller with a bad link stand down.
func (p *process) keepsAway() bool {
	y, w, z := &p.sentry, p.w, p.w.zooKeeper
	if y.view.Isolated() {
		if z.registrations[p.id].owner == p.session {
			w.report["isolated brokers gone"]++
		}
		z.evict(p.session)
		p.controller = nil
		return true
	}
	if y.view.HasBadLink() && z.seat == p.session && w.now >= y.nextYield {
		w.report["controllers with a bad link gone"]++
		z.seat, p.controller, y.nextYield = nil, nil, w.now+2*time.Second
		y.abstainsUntil = w.now + 4*silenceTick
	} else if y.view.HasBadLink() && z.seat != nil {
		y.abstainsUntil = w.now + 6*silenceTick
	}
	return false
}

type failedFetch struct {
	at          time.Duration
	leaderEpoch int32
}

// complain follows a fetch that has had no answer.
func (p *process) complain(r *partition.Partition, epoch int32) {
	first, waiting := p.sentry.unanswered[r]
	if !waiting || first.leaderEpoch != epoch {
		p.sentry.unanswered[r] = failedFetch{p.w.now, epoch}
	} else if p.w.now-first.at > silenceTimeout {
		request := &kmsg.AlterPartitionRequest{Version: 3, BrokerID: p.id, BrokerEpoch: p.epoch}
		leaderchange.SetRequests(request, []leaderchange.Request{{TopicID: topicID, Partition: r.ID().Partition, LeaderEpoch: epoch, Unreachable: true}})
		askController(p, func(planner *coordinator.SimPlanner, now time.Time) (*kmsg.AlterPartitionResponse, coordinator.SimEffects) {
			return planner.AlterPartition(now, request)
		}, func(response *kmsg.AlterPartitionResponse) {
			if response != nil && leaderchange.Results(response, 1)[0] == leaderchange.Granted {
				p.w.report["unreachable leaders replaced"]++
			}
		})
	}
}

func (w *world) stallDisk(m *machine) bool { return w.stallDiskFor(m, w.outage()) }

// stallDiskFor fails calls at once that a real disk would hold until the stall is noticed.
func (w *world) stallDiskFor(m *machine, outage time.Duration) bool {
	p := m.process
	if len(p.logs.StalledDirs()) > 0 {
		return false
	}
	report := func() {
		w.zooKeeper.failedDirs = append(slices.Clone(w.zooKeeper.failedDirs), p.id)
		w.zooKeeper.zxid++
	}
	p.logs.SetStalled(true)
	m.memory = nil // it cannot be saved
	p.after(stallTimeout, func() {
		p.replicas.SuspendStalled()
		p.changed()
		p.after(w.between(0, 200*time.Millisecond), report)
		p.after(outage, func() {
			p.logs.SetStalled(false)
			p.lastSeen.Sync()
			m.memory = p.lastSeen.Detector
			p.after(w.between(0, 200*time.Millisecond), report)
		})
	})
	return true
}

func (w *world) cutLink(m *machine) bool {
	w.cutBetween(m.id, pick(w, w.machines...).id, w.now+2*w.outage())
	return true
}

func (w *world) cutBetween(a, b int32, until time.Duration) {
	if a != b {
		w.network.cutUntil[link{a, b}], w.network.cutUntil[link{b, a}] = until, until
	}
}

// awaitsReplacement keeps a leader that is cut off from all its followers from dropping them.
// With real settings they complain long before they lag; here both take about as long.
func (p *process) awaitsReplacement(r *partition.Partition) bool {
	return p.cutFrom != nil && !slices.ContainsFunc(p.w.zooKeeper.assignments[r.ID().Partition].Replicas, func(id int32) bool { return !slices.Contains(p.cutFrom, id) })
}

// outlastFault strikes a settled cluster of three replicas with one fault that stays. Two
// healthy replicas of each partition still reach each other and ZooKeeper, so writes must resume.
func (w *world) outlastFault() {
	if w.shape.replicas < 3 {
		return
	}
	m, until := w.victim(), w.now+lastingPeriod
	cutFrom := func(ids ...int32) {
		for _, id := range ids {
			w.cutBetween(m.id, id, until)
		}
	}
	kind := pick(w, "silence", "stalled disk", "cut link", "cut from followers", "isolation")
	switch kind {
	case "silence":
		m.process.frozenUntil = until
	case "stalled disk":
		w.stallDiskFor(m, lastingPeriod)
	case "cut link":
		cutFrom(pick(w, w.machines...).id)
	case "cut from followers":
		index := w.drawPartition()
		m = w.machines[w.zooKeeper.states[index].Leader]
		m.process.cutFrom = w.zooKeeper.assignments[index].Replicas
		cutFrom(m.process.cutFrom...)
	default:
		cutFrom(0, 1, 2, 3, 4)
	}
	w.tracef("FAULT lasting %s, broker %d", kind, m.id)
	w.report["lasting "+kind]++
	w.runUntil(w.now + requestTimeout) // what was under way may still succeed
	for struck := w.now; slices.ContainsFunc(w.producers, func(p *producer) bool { return p.acknowledgedAt < struck }); w.runUntil(w.now + 100*time.Millisecond) {
		if w.now > until-requestTimeout {
			w.violate(WritesResume, "a lasting %s of broker %d stops a producer", kind, m.id)
		}
	}
}
