package sim

import (
	"context"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/fetch"
	"github.com/klamm/klamm/broker/internal/follower"
	"github.com/klamm/klamm/broker/internal/incident"
	"github.com/klamm/klamm/broker/internal/lastseen"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/reachedepoch"
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/log"
)

// process is one life of a broker.
type process struct {
	*machine
	scheduler *scheduler
	ctx       context.Context
	exited    chan struct{}
	logger    zerolog.Logger

	logs          *log.Manager
	metadata      *metadata.Cache
	lastSeen      *lastseen.Store
	reachedEpochs *reachedepoch.Store
	incidents     *incident.Store
	// These are set once it has registered.
	client    *coordinator.Client
	member    *coordinator.Membership
	replicas  *replica.Manager
	followers *follower.Manager
	fetches   *fetch.Service

	// waiting are the acks=all writes that have no answer yet. Each reports whether it is done.
	waiting []func() bool
	// controllerEpoch is the highest whose request took effect here.
	controllerEpoch    int32
	frozenUntil        time.Duration
	isolated, stopping bool
	// cutFrom are the brokers that a lasting fault keeps it from.
	cutFrom []int32
}

func (p *process) address() int32 { return p.id }
func (p *process) serving() bool  { return p.replicas != nil && !p.isolated }

// Run does something in the process, and then lets its coroutines and the checker see the result.
func (p *process) Run(do func()) {
	switch w := p.w; {
	case p.process != p:
	case p.frozenUntil > w.now:
		w.after(p.frozenUntil-w.now+w.between(0, time.Millisecond), func() { p.Run(do) })
	default:
		do()
		if p.process == p {
			p.scheduler.runUntilBlocked()
			p.changed()
		}
	}
}

// join takes the steps of broker.Start that follow the opening of the logs.
func (p *process) join() (err error) {
	w := p.w
	p.client, err = coordinator.Connect(p.ctx, coordinator.Options{
		Connect: "simulated", SessionTimeout: sessionTimeout, Logger: p.logger, Dialer: w.zooKeeper.Dialer(p.ctx, zooKeeperLink{p}),
	})
	if err != nil {
		return err
	}
	rebalanceInterval := pick(w, 0, 700*time.Millisecond, 3*time.Second)
	p.member, err = p.client.Join(p.ctx, coordinator.MembershipOptions{
		Broker: coordinator.Broker{ID: p.id, Endpoints: []coordinator.Endpoint{endpoint(p.id)}}, InterBrokerListener: listener,
		Dial: func(e coordinator.Endpoint) coordinator.Peer { return peer{p, e.Port - 1} }, ConnectCheck: p.probe,
		MayHaveLostWrites: p.logs.MayHaveLostWrites(), StartCounter: p.lastSeen, RewindDetector: p.lastSeen.Detector,
		MinISR:            func(string, int) int { return w.shape.minISR },
		DeleteTopicEnable: true, FastFailover: true, SilenceTimeout: silenceTimeout,
		AutoLeaderRebalance: rebalanceInterval > 0, LeaderImbalanceCheckInterval: rebalanceInterval,
		OnIsolated: func(isolated bool) { p.isolated = isolated },
	})
	if err != nil {
		return err
	}
	mayHaveLostWrites := p.logs.MayHaveLostWrites() || p.member.FoundOlderCopy()
	w.must(p.logs.ClearLostWritesFlag())
	w.checker.registered(p)

	configs, err := configsByMinISR[w.shape.minISR]()
	w.must(err)
	p.followers = follower.NewManager(p.ctx, follower.Config{
		BrokerID: p.id, BrokerEpoch: p.member.BrokerEpoch, Metadata: p.metadata, ReachedEpochs: p.reachedEpochs, Listener: listener, Logger: p.logger,
		Protocol: func() interbroker.Protocol { return interbroker.Latest },
		Connect:  func(string) follower.Connection { return &leaderConnection{from: p} },
		Fetchers: pick(w, 1, 2), MaxWait: 80 * time.Millisecond, Backoff: 80 * time.Millisecond, MinBytes: 1, PartitionMaxBytes: 1 << 20,
	})
	host := &partition.BrokerContext{
		BrokerID: p.id, MaxLag: maxLag, Now: w.Now, Alive: p.metadata.Alive, OnProposal: p.proposed, OnRefusedTruncation: p.refused, ReachedEpochs: p.reachedEpochs,
		OnFlushDue: func(r *partition.Partition) { p.after(w.between(0, slowestFlush), r.RunFlushes) },
		// The timer cannot be stopped, which is what a partition must expect of one that has just fired.
		AfterFunc: func(d time.Duration, do func()) func() bool {
			p.after(max(d, 0), do)
			return func() bool { return false }
		},
	}
	p.replicas = replica.NewManager(replica.Options{
		Broker: host, BrokerEpoch: p.member.BrokerEpoch, Logs: p.logs, Metadata: p.metadata, Configs: configs, Followers: p.followers,
		LastSeen: p.lastSeen, TrustsZooKeeper: p.member.TrustsZooKeeper, Logger: zerolog.Nop(), Incidents: p.incidents, MayHaveLostWrites: mayHaveLostWrites,
	})
	p.fetches = fetch.New(fetch.Options{Replicas: p.replicas, Metadata: p.metadata, Settings: configs.Topic, MaxBytes: 1 << 20, SessionSlots: 1 << 20})
	p.startTimers()
	return nil
}

func (p *process) startTimers() {
	p.every(complaintTick, complaintTick+time.Millisecond, p.complain)
	p.every(maxLag/4, maxLag/2, func() {
		for _, r := range p.hosted() {
			if !p.awaitsReplacement(r) {
				r.MaybeShrinkISR()
			}
		}
		p.useScratchTopic()
	})
	p.every(500*time.Millisecond, time.Second, func() {
		if p.member.TrustsZooKeeper() {
			p.lastSeen.RememberCluster(p.metadata, nil)
		}
	})
	p.every(200*time.Millisecond, 4*time.Second, func() {
		if logs := p.logs.Logs(); len(logs) > 0 && p.w.chance(0.3) {
			p.w.must(pick(p.w, logs...).Flush())
		}
		p.logs.Tick()
		p.lastSeen.Sync()
		p.reachedEpochs.Flush()
	})
	p.every(50*time.Millisecond, 500*time.Millisecond, p.heal)
}

func (p *process) after(delay time.Duration, do func()) { p.w.after(delay, func() { p.Run(do) }) }

func (p *process) every(low, high time.Duration, do func()) {
	p.after(p.w.between(low, high), func() {
		do()
		p.every(low, high, do)
	})
}

func (p *process) replica(index int32) *partition.Partition {
	if p.replicas == nil {
		return nil
	}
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

// shutDown hands over what it can, and then stops cleanly whatever the answer.
func (p *process) shutDown() {
	request := &kmsg.ControlledShutdownRequest{Version: 3, BrokerID: p.id, BrokerEpoch: p.member.BrokerEpoch()}
	askController(p, request, func(*kmsg.ControlledShutdownResponse) {
		p.scheduler.Go(func() {
			p.logs.SetStalled(false) // a stop waits for the disk
			p.member.Leave()
			p.client.Close()
			p.after(0, p.exit)
		})
	})
}

// exit closes the logs, and has the broker started again.
func (p *process) exit() {
	p.logs.SetStalled(false)
	p.w.checker.stopping(p, nothingLost)
	p.end()
	p.lastSeen.Sync()
	p.reachedEpochs.Flush()
	p.w.must(p.logs.Close())
	p.w.after(p.w.outage(), p.boot)
}

func (p *process) end() {
	p.process = nil
	p.scheduler.kill()
	close(p.exited)
}

// counted gives the name in a Report of the log lines that hold a phrase.
var counted = map[string]string{
	"the controller is reloading its state from ZooKeeper":       "controller reloads",
	"this controller has been replaced":                          "deposed controllers stopped",
	"removing the registration of a broker that has gone silent": "silent brokers removed",
	"removing the registration of a broker that refuses":         "dead brokers removed",
	"this broker is cut off from all peers":                      "isolated brokers gone",
	"the controller and a live broker cannot reach each other":   "controllers with a bad link gone",
	"truncated records that the leader does not have":            "truncations",
	"the fetch offset is out of the leader's range":              "followers out of range",
	"so it is removed from the ISR":                              "unreachable leaders replaced",
	"topic deleted":                                              "topics deleted",
}

func (p *process) logged(event *zerolog.Event, _ zerolog.Level, message string) {
	event.Discard()
	p.w.tracef("broker %d: %s", p.id, message)
	for phrase, name := range counted {
		if strings.Contains(message, phrase) {
			p.w.report[name]++
		}
	}
}
