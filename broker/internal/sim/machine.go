//go:build sim

package sim

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/caughtup"
	"github.com/klamm/klamm/broker/internal/incident"
	"github.com/klamm/klamm/broker/internal/lastseen"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/log"
)

// machine is a broker id with its disk, whether or not a process runs there.
type machine struct {
	w       *world
	id      int32
	disk    *log.SimDisk
	process *process
	// memory is that of the last process, or nil if a crash may have taken it.
	memory *rewind.Detector
	// rotten is set from damage to a file until that is repaired, and stale from an older copy until it has caught up.
	rotten, stale bool
	// staleBelow is how many records each partition had committed when the older copy was put back.
	staleBelow map[int32]int
	// offlineUntil is when it can reach ZooKeeper again.
	offlineUntil time.Duration
}

// damage is what a crash does to the disk.
type damage int

const (
	nothingLost damage = iota
	unsyncedLost
	diskLost
)

func newMachine(w *world, id int32) *machine {
	return &machine{w: w, id: id, disk: log.NewSimDisk(w.random.Uint64(), w.clock)}
}

func (m *machine) online() bool { return m.w.now >= m.offlineUntil }

func (m *machine) boot() {
	if m.process != nil {
		return
	}
	w := m.w
	config := log.DefaultConfig()
	config.SegmentBytes, config.SegmentIndexBytes, config.IndexIntervalBytes = 8<<10, 1<<10, 512
	logs, err := m.disk.Open(log.Options{
		Dirs: []string{"/data"}, ClusterID: "simulated", BrokerID: m.id, Logger: zerolog.Nop(),
		ConfigFor: func(string) log.Config { return config },
	})
	w.must(err)
	if w.Bug == TruncateToHighWatermark {
		for _, l := range logs.Logs() {
			w.must(l.TruncateTo(l.HighWatermark()))
		}
	}
	p := &process{machine: m, logs: logs, metadata: metadata.NewCache(), epoch: -1, sentry: newSentry(), following: map[*partition.Partition]bool{}}
	p.caughtUp, p.incidents = caughtup.Open(logs, zerolog.Nop()), incident.Open(logs, w.clock, zerolog.Nop())
	host := &partition.Host{
		BrokerID: m.id, MaxLag: maxLag, Now: func() time.Duration { return w.now }, Alive: p.metadata.Alive, OnProposal: p.proposed,
		OnRefusedTruncation: p.refused, CaughtUp: p.caughtUp,
	}
	configs, err := configsByMinISR[w.shape.minISR]()
	w.must(err)
	p.lastSeen = lastseen.Open(logs, zerolog.Nop())
	if w.Bug == TrustZooKeeper {
		p.lastSeen.Detector = rewind.NewUnsavedDetector()
	}
	m.memory = p.lastSeen.Detector
	p.replicas = replica.NewManager(replica.Options{
		Host: host, BrokerEpoch: func() int64 { return p.epoch }, Logs: logs, Metadata: p.metadata,
		Configs: configs, Followers: p, LastSeen: p.lastSeen, TrustsZooKeeper: m.memory.Verified, Logger: zerolog.Nop(),
		Incidents: p.incidents, MayHaveLostWrites: logs.MayHaveLostWrites(),
	})
	m.process = p
	w.tracef("broker %d boots", m.id)
	p.start()
}

func (m *machine) crash(lost damage) {
	if m.process == nil {
		return
	}
	m.w.checker.stopping(m.process, lost)
	m.process = nil
	if lost != nothingLost {
		m.memory = nil
	}
	if m.disk.Crash(lost != nothingLost); lost == diskLost {
		m.disk = log.NewSimDisk(m.w.random.Uint64(), m.w.clock)
	}
}

// configsByMinISR are never changed, so all runs share them.
var configsByMinISR = map[int]func() (*liveconfig.Store, error){1: fixedConfigs(1), 2: fixedConfigs(2)}

func fixedConfigs(minISR int) func() (*liveconfig.Store, error) {
	return sync.OnceValues(func() (*liveconfig.Store, error) {
		static, _, err := settings.Load("", nil, []string{"zookeeper.connect=simulated:2181", "log.dirs=/data", "min.insync.replicas=" + strconv.Itoa(minISR)})
		if err != nil {
			return nil, err
		}
		return liveconfig.Open(context.Background(), static, 0, noDynamicConfigs{}, zerolog.Nop())
	})
}

type noDynamicConfigs struct{}

func (noDynamicConfigs) Config(context.Context, string, string) (map[string]string, error) {
	return nil, nil
}

func (noDynamicConfigs) WatchEntities(context.Context, []string, func(coordinator.EntityConfig)) error {
	return nil
}
