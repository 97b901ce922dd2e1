package sim

import (
	"context"
	"errors"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/incident"
	"github.com/klamm/klamm/broker/internal/lastseen"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/reachedepoch"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/sched"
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
	// dark says that the machine answers nothing while no process runs there, not even with a refusal.
	dark bool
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
	if w.shape.retentionBytes > 0 {
		config.SegmentBytes, config.RetentionBytes = w.shape.retentionBytes/3, w.shape.retentionBytes
	}
	if w.Flush {
		config.FlushMessages = 1
	}
	p := &process{machine: m, metadata: metadata.NewCache(), exited: make(chan struct{})}
	p.scheduler = &scheduler{p: p}
	p.ctx, p.logger = sched.With(context.Background(), p.scheduler), zerolog.New(io.Discard).Level(zerolog.InfoLevel).Hook(zerolog.HookFunc(p.logged))
	var err error
	p.logs, err = m.disk.Open(log.Options{
		Dirs: []string{"/data"}, ClusterID: "simulated", BrokerID: m.id, Logger: zerolog.Nop(),
		ConfigFor: func(string) *log.Config { return &config },
		MayDiscard: func(id log.TopicPartition) bool {
			return p.replicas != nil && p.replicas.HasHadLeader(id) && p.member.TrustsZooKeeper()
		},
	})
	w.must(err)
	p.reachedEpochs, p.incidents = reachedepoch.Open(p.logs, zerolog.Nop()), incident.Open(p.logs, w.clock, zerolog.Nop())
	p.lastSeen = lastseen.Open(p.logs, zerolog.Nop())
	m.process, m.memory, m.dark = p, p.lastSeen.Detector, false
	w.tracef("broker %d boots", m.id)
	p.scheduler.Go(func() {
		if err := p.join(); err != nil {
			w.tracef("broker %d cannot start", m.id)
			if !errors.Is(err, coordinator.ErrUnavailable) {
				w.must(err)
			}
			p.after(0, p.exit)
		}
	})
	p.after(0, func() {})
}

func (m *machine) crash(lost damage) {
	if m.process == nil {
		return
	}
	m.w.checker.stopping(m.process, lost)
	m.process.end()
	if lost != nothingLost {
		m.memory = nil
	}
	m.disk.Crash(lost != nothingLost)
	if lost == diskLost {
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
