package log

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/vfs"
)

// machine is what a Manager runs on. Tests replace it.
type machine struct {
	fs       vfs.FS
	now      func() time.Time
	maxFiles int
	// manual means no goroutines: background work happens only in Manager.tick.
	manual bool
}

// Open locks the dirs, checks that they belong to this broker and cluster,
// recovers their logs and starts the background work. A dir that cannot be read
// is left offline, unless it is the last.
func Open(options Options) (*Manager, error) {
	// Half of the descriptors are left for connections.
	return open(options, machine{fs: vfs.OS{}, now: time.Now, maxFiles: min(vfs.DescriptorLimit()/2, 1<<16)})
}

func open(options Options, on machine) (*Manager, error) {
	m, err := newManager(options, on)
	if err != nil {
		return nil, err
	}
	if err = m.load(); err != nil {
		m.worker.stop()
		for _, d := range m.dirs {
			for _, l := range d.list() {
				l.shut()
			}
			err = errors.Join(err, d.release())
		}
		return nil, err
	}
	m.schedule()
	return m, nil
}

func newManager(options Options, on machine) (*Manager, error) {
	if len(options.Dirs) == 0 || options.ConfigFor == nil {
		return nil, errors.New("log.Options needs Dirs and ConfigFor")
	}
	m := &Manager{
		options: options, manual: on.manual, logs: map[TopicPartition]*Log{}, offline: map[TopicPartition]*dir{},
		env: &environment{manual: on.manual, now: on.now, logger: options.Logger, configFor: options.ConfigFor, mayDiscard: options.MayDiscard, onDamage: options.OnDamage},
	}
	m.unwatched, m.env.files = on.fs, vfs.NewPool(m.watch(on.fs), on.maxFiles)
	m.worker.manual = on.manual
	m.worker.ctx, m.worker.cancel = context.WithCancel(context.Background())
	for _, path := range options.Dirs {
		path, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		if m.dirAt(path) != nil {
			return nil, fmt.Errorf("log dir %s is listed twice", path)
		}
		m.dirs = append(m.dirs, &dir{path: path, env: m.env})
	}
	return m, nil
}

// eachDir runs a step of start-up on the dirs still online. It fails on a
// refusal, or when no dir is left.
func (m *Manager) eachDir(step func(*dir) error) error {
	var causes []error
	for _, d := range m.dirs {
		if d.failed() == nil {
			err := step(d)
			if isRefusal(err) {
				return err
			}
			_ = d.failure(vfs.Fatal(err)) // Collected below.
		}
		if err := d.failed(); err != nil {
			causes = append(causes, err)
		}
	}
	if len(causes) == len(m.dirs) {
		return errors.Join(causes...)
	}
	return nil
}

// loadTask is a replica's folder that awaits loading.
type loadTask struct {
	dir *dir
	tp  TopicPartition
	run lastRun
}

func (m *Manager) load() error {
	identity := checkpoint.Meta{ClusterID: m.options.ClusterID, BrokerID: m.options.BrokerID}
	// Nothing is written until every dir has passed.
	err := m.eachDir(func(d *dir) error {
		_, _, err := d.checkIdentity(identity)
		return err
	})
	if err != nil {
		return err
	}
	if err := m.eachDir((*dir).acquire); err != nil {
		return err
	}
	m.shortfalls = map[TopicPartition]Extent{}
	found := survey{homes: map[TopicPartition]*dir{}, dropped: map[TopicPartition]bool{}, vanished: m.shortfalls}
	if err := m.eachDir(found.add); err != nil {
		return err
	}
	runs := map[*dir]lastRun{}
	err = m.eachDir(func(d *dir) (err error) {
		runs[d], err = d.begin(identity, &found)
		return err
	})
	if err != nil {
		return err
	}
	m.settleFutures(&found)

	var tasks []loadTask
	for tp, d := range found.homes {
		run := runs[d]
		for kind := range checkpointKinds {
			run.checkpoints[kind] = d.saved[kind].offset(tp)
		}
		tasks = append(tasks, loadTask{d, tp, run})
	}
	slices.SortFunc(tasks, func(a, b loadTask) int { return CompareNames(a.tp, b.tp) })
	m.loadLogs(tasks)

	err = m.eachDir(func(d *dir) error {
		for _, l := range d.list() {
			if err := d.retract(l); err != nil {
				return err
			}
		}
		if err := d.checkpoint(recoveryPoints, highWatermarks, startOffsets, cleanedOffsets); !vfs.IsFull(err) {
			return err
		}
		return nil
	})
	for _, task := range tasks {
		if task.dir.failed() != nil {
			m.offline[task.tp] = task.dir
		}
	}
	for _, d := range m.env.failures.take(m.env.nowMs()) {
		m.takeOffline(d)
		for _, l := range d.list() {
			l.shut()
		}
	}
	m.resumeMoves(found.futures)
	return err
}

// survey is the folders found in the dirs.
type survey struct {
	homes   map[TopicPartition]*dir
	futures []future
	// dropped holds the replicas that were deleted or set aside, and whose folders remain.
	dropped map[TopicPartition]bool
	// vanished holds what the checkpoints say of replicas that have no folder.
	vanished map[TopicPartition]Extent
}

// future is the copy that a move between dirs left behind.
type future struct {
	tp   TopicPartition
	dir  *dir
	path string
}

func (s *survey) add(d *dir) error {
	entries, err := d.env.files.List(d.path)
	if err != nil {
		return err
	}
	for _, e := range entries {
		path := filepath.Join(d.path, e.Name)
		switch tp, stage, ok := parseFolder(e.Name); {
		case !e.IsDir:
		case stage == strayStage:
			s.dropped[tp] = true
		case !ok:
			d.env.logger.Warn().Str("folder", path).Msg("skipping a folder that is not named like a partition")
		case stage == deleteStage:
			s.dropped[tp] = true
			d.env.trash.add(trashTask{d, path}, 0)
		case stage == futureStage:
			s.futures = append(s.futures, future{tp, d, path})
		case s.homes[tp] != nil:
			return refusal{fmt.Errorf("%s is in both %s and %s: remove the stale copy", tp, s.homes[tp].path, d.path)}
		default:
			s.homes[tp] = d
		}
	}
	return nil
}

// begin learns how the last run ended, and records that a new one has begun.
func (d *dir) begin(identity checkpoint.Meta, found *survey) (run lastRun, err error) {
	stored, known, err := d.checkIdentity(identity)
	if err != nil {
		return run, err
	}
	state, err := d.readState()
	if err != nil {
		return run, err
	}
	cleanPath := filepath.Join(d.path, cleanFile)
	if _, err = vfs.ReadFile(d.env.files, cleanPath); err != nil && !vfs.IsMissing(err) {
		return run, err
	}
	run.clean = err == nil
	if err := d.loadCheckpoints(); err != nil {
		return run, err
	}
	boot := d.bootID()
	cacheLost := !run.clean && (state.boot != boot || boot == unknownBoot)
	run.crashed = !run.clean && state.boot != "" && d.saved[recoveryPoints].current
	run.powerLost = run.crashed && cacheLost
	run.lost = func() error { return d.setLost(true) }
	d.lost = state.lost || !known || cacheLost
	held := d.saved[recoveryPoints].lines
	if !run.clean {
		// Recovery points lag by a minute, and leave out the active segment.
		held = d.saved[highWatermarks].lines
	}
	for _, line := range held {
		if tp := (TopicPartition{line.Topic, line.Partition}); line.Offset > 0 && found.homes[tp] == nil && (run.clean || !found.dropped[tp]) {
			d.env.logger.Warn().Stringer("partition", tp).Str("dir", d.path).Msg("a replica's folder has disappeared")
			d.lost = true
			found.vanished[tp] = Extent{From: d.saved[startOffsets].offset(tp), To: d.saved[highWatermarks].offset(tp)}
		}
	}

	if run.powerLost {
		// The old boot id stays until recovery is over, in case that is interrupted too.
		boot = state.boot
	}
	if err := d.writeState(runState{boot, d.lost}); err != nil && !vfs.IsFull(err) {
		return run, err
	}
	if stored != identity {
		err := vfs.ReplaceFile(d.env.files, filepath.Join(d.path, metaFile), checkpoint.FormatMeta(identity))
		if err == nil {
			err = d.env.files.SyncDir(filepath.Dir(d.path))
		}
		if err != nil && (!known || !vfs.IsFull(err)) {
			return run, err
		}
	}
	if err := d.env.files.Remove(cleanPath); err != nil {
		return run, err
	}
	if !run.clean && known {
		d.env.logger.Info().Str("dir", d.path).Msg("the last stop was not clean; checking what was not flushed")
	}
	return run, d.env.files.SyncDir(d.path)
}

// progressInterval is how often a long start-up reports.
const progressInterval = 2 * time.Second

func (m *Manager) loadLogs(tasks []loadTask) {
	began := time.Now()
	var done atomic.Int64
	var mu sync.Mutex
	reported := began
	loaded := make([]*Log, len(tasks))
	m.inParallel(len(tasks), func(i int) {
		task := tasks[i]
		if task.dir.failed() != nil {
			return
		}
		l, err := loadLog(task.dir, task.tp, task.run)
		_ = task.dir.failure(vfs.Fatal(err)) // Collected by the caller.
		loaded[i] = l
		n := done.Add(1)
		mu.Lock()
		defer mu.Unlock()
		if time.Since(reported) >= progressInterval {
			reported = time.Now()
			m.env.logger.Info().Int64("done", n).Int("of", len(tasks)).Msg("loading logs")
		}
	})
	for i, l := range loaded {
		if l != nil {
			if l.lostTail != (Extent{}) {
				m.shortfalls[l.tp] = l.lostTail
			}
			m.logs[l.tp] = l
			tasks[i].dir.logs = append(tasks[i].dir.logs, l)
		}
	}
	for _, d := range m.dirs {
		if d.failed() == nil {
			if err := d.writeState(runState{d.bootID(), d.lost}); !vfs.IsFull(err) {
				_ = d.failure(vfs.Fatal(err)) // Collected by the caller.
			}
		}
	}
	m.env.logger.Info().Int("logs", len(m.logs)).Dur("took", time.Since(began)).Msg("logs loaded")
}

// inParallel calls do for 0 to n-1, on enough goroutines to keep cores and disks busy.
func (m *Manager) inParallel(n int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(min(4*runtime.GOMAXPROCS(0), 32))
	for i := range n {
		if m.manual {
			do(i)
			continue
		}
		group.Go(func() error { do(i); return nil })
	}
	_ = group.Wait() // The calls return no errors.
}
