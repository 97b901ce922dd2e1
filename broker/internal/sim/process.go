//go:build sim

package sim

import (
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/caughtup"
	"github.com/klamm/klamm/broker/internal/incident"
	"github.com/klamm/klamm/broker/internal/lastseen"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/log"
)

// process is one life of a broker.
type process struct {
	*machine
	logs      *log.Manager
	metadata  *metadata.Cache
	replicas  *replica.Manager
	lastSeen  *lastseen.Store
	caughtUp  *caughtup.Store
	incidents *incident.Store
	following map[*partition.Partition]bool
	// waiting are the acks=all writes that have no answer yet. Each reports whether it is done.
	waiting []func() bool

	session    *session
	epoch      int64
	controller *controller
	// obeyed is the highest controller epoch whose request took effect here.
	obeyed      int32
	frozenUntil time.Duration
	sentry      sentry
	// cutFrom are the brokers that a lasting fault keeps it from.
	cutFrom []int32
}

func (p *process) address() int32 { return p.id }
func (p *process) joined() bool   { return p.epoch >= 0 && !p.sentry.view.Isolated() }

func (p *process) run(do func()) {
	switch w := p.w; {
	case p.process != p:
	case p.frozenUntil > w.now:
		w.after(p.frozenUntil-w.now+w.between(0, time.Millisecond), func() { p.run(do) })
	default:
		do()
	}
}

func (p *process) after(delay time.Duration, do func()) { p.w.after(delay, func() { p.run(do) }) }

func (p *process) every(low, high time.Duration, do func()) {
	p.after(p.w.between(low, high), func() {
		do()
		p.every(low, high, do)
	})
}

func (p *process) start() {
	p.every(5*time.Millisecond, 150*time.Millisecond, p.visitZooKeeper)
	p.every(silenceTick, silenceTick+time.Millisecond, p.mindSilence)
	p.every(maxLag/4, maxLag/2, func() {
		for _, r := range p.hosted() {
			if !p.awaitsReplacement(r) {
				r.Tick()
			}
		}
		p.changed()
	})
	p.every(500*time.Millisecond, time.Second, func() {
		if p.lastSeen.Detector.Verified() {
			p.lastSeen.RememberCluster(p.metadata, nil)
		}
	})
	p.every(200*time.Millisecond, 4*time.Second, func() {
		if logs := p.logs.Logs(); len(logs) > 0 && p.w.chance(0.3) {
			p.w.must(pick(p.w, logs...).Flush())
		}
		p.logs.Tick()
		p.lastSeen.Sync()
		p.caughtUp.Flush()
	})
	p.every(50*time.Millisecond, 500*time.Millisecond, p.heal)
}

func (p *process) replica(index int32) *partition.Partition {
	r, _ := p.replicas.Get(log.TopicPartition{Topic: topic, Partition: index})
	return r
}

func (p *process) hosted() (replicas []*partition.Partition) {
	for index := range int32(p.w.shape.partitions) {
		if r := p.replica(index); r != nil {
			replicas = append(replicas, r)
		}
	}
	return replicas
}

// changed follows whatever may have moved a log, a high watermark or a role.
func (p *process) changed() {
	for _, r := range p.hosted() {
		p.w.checker.inspect(p, r)
	}
	waiting := p.waiting
	p.waiting = nil
	for _, done := range waiting {
		if !done() {
			p.waiting = append(p.waiting, done)
		}
	}
}

// visitZooKeeper stands for heartbeats and watches. Until the next visit a deposed controller knows nothing.
func (p *process) visitZooKeeper() {
	z := p.w.zooKeeper
	if !p.online() {
		return
	}
	if p.session == nil || p.session.expired {
		p.session, p.controller = z.open(p.id), nil
	}
	p.session.heard = p.w.now
	if p.controller != nil {
		p.controller.poll() // its loop may well be quicker than the news that it is deposed
	}
	if p.checkForRewind(); p.keepsAway() {
		return
	}
	if r := z.registrations[p.id]; r.owner == p.session {
		p.epoch = r.epoch
	} else {
		p.epoch = z.register(p.session, p.logs.MayHaveLostWrites() && p.w.Bug != TrustLastReplica)
		p.w.must(p.logs.ClearLostWritesFlag())
		p.w.checker.registered(p)
	}
	switch {
	case z.seat == nil && p.w.now < p.sentry.abstainsUntil:
		p.controller = nil
	case z.seat == nil:
		z.seat = p.session
		z.controllerEpoch++
		p.controller = startController(p, z.controllerEpoch)
	case z.seat != p.session:
		p.controller = nil
	}
}

// obey serves a controller's request.
func (p *process) obey(request kmsg.Request, controllerEpoch int32) (response kmsg.Response) {
	claimed := controllerEpoch
	if p.w.Bug == UnfencedCommands {
		claimed = math.MaxInt32
	}
	var code int16
	switch request := request.(type) {
	case *kmsg.LeaderAndISRRequest:
		request.ControllerEpoch = claimed
		answer, err := p.replicas.LeaderAndISR(context.Background(), request)
		if p.w.must(err); err != nil {
			return nil
		}
		response, code = answer, answer.ErrorCode
	case *kmsg.UpdateMetadataRequest:
		request.ControllerEpoch = claimed
		answer := p.replicas.UpdateMetadata(request)
		response, code = answer, answer.ErrorCode
	case *kmsg.StopReplicaRequest:
		request.ControllerEpoch = claimed
		answer := p.replicas.StopReplica(request)
		response, code = answer, answer.ErrorCode
	}
	switch {
	case code == kerr.StaleControllerEpoch.Code:
		p.w.report["deposed controller's requests refused"]++
	case code == 0 && controllerEpoch < p.obeyed:
		p.w.violate(DeposedIsPowerless, "broker %d obeyed controller epoch %d after %d", p.id, controllerEpoch, p.obeyed)
	case code == 0:
		p.obeyed = controllerEpoch
	}
	p.changed()
	return response
}

func (p *process) showLogs(m coordinator.SimMessage) []coordinator.SimLogEnd {
	ends := make([]coordinator.SimLogEnd, len(m.Probes))
	for i, probe := range m.Probes {
		if r := p.replica(probe.Partition); r != nil {
			end, err := r.OffsetForLeaderEpoch(partition.DebuggingReplica, probe.LeaderEpoch, partition.LastEpoch)
			if p.w.Bug == TrustLatestEpoch {
				end.Epoch = r.Log().LatestEpoch()
			}
			ends[i] = coordinator.SimLogEnd{Known: err == nil, Epoch: end.Epoch, Offset: end.EndOffset}
			p.w.tracef("broker %d shows %+v of partition %d", p.id, ends[i], probe.Partition)
		}
	}
	return ends
}

// askController sends a request to the controller that this broker last heard
// from. A nil response stands for NOT_CONTROLLER and for every failure.
func askController[Response any](p *process, decide func(*coordinator.SimPlanner, time.Time) (*Response, coordinator.SimEffects), handle func(*Response)) {
	to := p.metadata.Image().Controller
	if to < 0 {
		p.after(50*time.Millisecond, func() { handle(nil) })
		return
	}
	p.w.network.call(p, to, func(at *process, reply func(func())) {
		var response *Response
		c := at.controller
		c.submit(task{
			decide: func(planner *coordinator.SimPlanner) (effects coordinator.SimEffects) {
				response, effects = decide(planner, p.w.clock())
				return effects
			},
			done: func(committed bool) {
				if !committed {
					response = nil
				} else if answer, ok := any(response).(*kmsg.AlterPartitionResponse); ok {
					rewind.SetOrigin(&answer.UnknownTags, c.planner.Origin(c.history))
				}
				reply(func() { handle(response) })
			},
		})
	}, func() { handle(nil) })
}

// shutDown hands over what it can, and then stops cleanly whatever the answer.
func (p *process) shutDown(stopped func()) {
	request := &kmsg.ControlledShutdownRequest{Version: 3, BrokerID: p.id, BrokerEpoch: p.epoch}
	askController(p, func(planner *coordinator.SimPlanner, now time.Time) (*kmsg.ControlledShutdownResponse, coordinator.SimEffects) {
		return planner.ControlledShutdown(now, request)
	}, func(*kmsg.ControlledShutdownResponse) {
		p.logs.SetStalled(false) // a stop waits for the disk
		p.w.checker.stopping(p, nothingLost)
		p.lastSeen.Sync()
		p.caughtUp.Flush()
		p.w.must(p.logs.Close())
		if p.process = nil; p.online() && p.session != nil {
			p.w.zooKeeper.expire(p.session)
		}
		stopped()
	})
}
