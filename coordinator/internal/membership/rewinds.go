package membership

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/sched"
)

// markInterval is the least time between two writes of a broker's mark.
const markInterval = 250 * time.Millisecond

// RewindDetector compares ZooKeeper with a broker's memory, on every connection and whenever
// the memory asks, and writes the record that starts a recovery. Check and Run are for one goroutine at a time.
type RewindDetector struct {
	broker      int32
	memory      *rewind.Detector
	connections func() uint64
	logger      zerolog.Logger
	needed      chan struct{}
	// checkedOn is the connection of the last comparison.
	checkedOn atomic.Uint64
	// recoveredFor keeps one log from starting recoveries without end.
	recoveredFor rewind.EpochRegression
	logged       int32
}

// NewRewindDetector is given session.Keeper.Connections.
func NewRewindDetector(self Self, memory *rewind.Detector, connections func() uint64) *RewindDetector {
	return &RewindDetector{broker: self.ID, memory: memory, connections: connections, logger: self.Logger, needed: make(chan struct{}, 1)}
}

// Trusted reports whether all that has been read from ZooKeeper so far is known not to come from its past.
func (d *RewindDetector) Trusted() bool {
	return d.checkedOn.Load() == d.connections() && d.memory.Verified()
}

// NeedsController reports whether there is a recovery to make, which only some controllers can.
func (d *RewindDetector) NeedsController() bool { return d.memory.Ahead() || d.memory.Record().Pending }

// Needed receives a value when NeedsController may have become true.
func (d *RewindDetector) Needed() <-chan struct{} { return d.needed }

// Run goes on until ctx ends.
func (d *RewindDetector) Run(ctx context.Context, s *session.Session) {
	w := s.NewWatcher()
	defer w.Close()
	for backoff := (session.Backoff{Limit: 2 * time.Second}); ctx.Err() == nil; {
		w.TakeStale()
		reading, err := d.check(ctx, s, w.Get)
		if err == nil && d.memory.TakeChange() {
			if err = d.raiseMark(ctx, s, reading); err == nil {
				sched.Sleep(ctx, markInterval)
			}
		}
		if err != nil {
			if !errors.Is(err, session.ErrUnavailable) {
				d.logger.Warn().Err(err).Msg("cannot check whether ZooKeeper has gone back in time; trying again")
			}
			sched.Sleep(ctx, backoff.Next())
			continue
		}
		backoff.Reset()
		sched.Wait(ctx, sched.Forever, w.Changed(), d.memory.Changed())
	}
}

// Check returns once ZooKeeper holds all that the broker remembers, or the record that it does not.
func (d *RewindDetector) Check(ctx context.Context, s *session.Session) error {
	_, err := d.check(ctx, s, getIfExists(s))
	return err
}

func (d *RewindDetector) check(ctx context.Context, s *session.Session, get getFunc) (rewind.Reading, error) {
	for {
		connection, before := d.connections(), d.memory.Seen()
		reading, record, err := d.read(ctx, s, get)
		if err != nil {
			return reading, err
		}
		if connection != d.connections() {
			continue // the next server may lag, and has not been synced
		}
		reason, known := d.memory.Verify(before, reading), before.HighestGeneration()
		d.checkedOn.Store(connection)
		suspicion := d.memory.TakeEpochRegression()
		if reason == "" && suspicion != nil && *suspicion != d.recoveredFor {
			reason, err = d.confirm(ctx, s, *suspicion)
			known = max(known, suspicion.LogEpoch)
		}
		if err == nil && reason == "" {
			d.announce(reading.Record)
			return reading, nil
		}
		if err == nil {
			err = d.startRecovery(ctx, s, record, reason, known)
		}
		switch {
		case suspicion == nil:
		case err == nil:
			d.recoveredFor = *suspicion
		default:
			d.memory.ReportEpochRegression(*suspicion)
		}
		if err != nil && !session.IsConflict(err) {
			return reading, err
		}
	}
}

func (d *RewindDetector) read(ctx context.Context, s *session.Session, get getFunc) (r rewind.Reading, record session.Node, err error) {
	if err := s.Sync(ctx); err != nil {
		return r, record, err
	}
	nodes, err := s.GetAll(ctx, []string{znode.HistoryPath, znode.WriteCountPath, znode.MarkPath(d.broker)})
	if err != nil {
		return r, record, err
	}
	if record, err = get(ctx, znode.RewindPath); err != nil {
		return r, record, err
	}
	r = rewind.Reading{History: znode.DecodeHistory(nodes[0].Data, nodes[1].Stat.Version), Marked: nodes[2].Exists, Mark: nodes[2].Stat.Version}
	r.Record, _ = znode.DecodeRewind(record.Data) // a malformed one is as good as none
	return r, record, nil
}

// confirm returns a reason if a partition's state is behind its log, too.
func (d *RewindDetector) confirm(ctx context.Context, s *session.Session, about rewind.EpochRegression) (reason string, err error) {
	if err := s.Sync(ctx); err != nil {
		return "", err
	}
	node, err := getIfExists(s)(ctx, znode.StatePath(about.Topic, about.Partition))
	if state, malformed := znode.DecodeState(node.Data, 0); malformed == nil && state.LeaderEpoch < about.LogEpoch && !d.memory.Record().Pending {
		reason = fmt.Sprintf("ZooKeeper has %s-%d in leader epoch %d, but its log has reached epoch %d", about.Topic, about.Partition, state.LeaderEpoch, about.LogEpoch)
	}
	return reason, err
}

// startRecovery starts a generation, in one multi: it deposes the controller, and moves each counter past all that may have been used.
func (d *RewindDetector) startRecovery(ctx context.Context, s *session.Session, old session.Node, reason string, known int32) error {
	if err := s.EnsurePaths(ctx, znode.BasePaths()...); err != nil {
		return err
	}
	election, err := readElection(ctx, s, getIfExists(s))
	if err != nil {
		return err
	}
	block, err := s.Get(ctx, znode.ProducerIDBlockPath)
	if err != nil {
		return err
	}
	now := sched.Now(ctx)
	record, _ := znode.DecodeRewind(old.Data)
	generation, err := rewind.NextGeneration(now, max(known, record.Generation, election.Epoch))
	if err != nil {
		return err
	}
	record = record.Next(generation, now, fmt.Sprintf("broker %d found that %s", d.broker, reason))
	ops := []session.Op{session.Put(znode.ControllerEpochPath, znode.EncodeControllerEpoch(generation), election.epoch)}
	if old.Exists { // made anew, so that its czxid tells which znodes are older
		ops = append(ops, session.Delete(znode.RewindPath, old.Stat.Version))
	}
	ops = append(ops, session.Create(znode.RewindPath, znode.EncodeRewind(record)))
	if election.HasController {
		ops = append(ops, session.Delete(znode.ControllerPath, session.AnyVersion))
	}
	if _, next, malformed := znode.NextProducerIDBlock(block.Data, d.broker, rewind.FirstProducerID(now)); malformed == nil {
		ops = append(ops, session.Put(znode.ProducerIDBlockPath, next, block))
	}
	for range rewind.BrokerIDMargin {
		ops = append(ops, session.Set(znode.BrokerSequencePath, nil, session.AnyVersion))
	}
	_, err = s.Multi(ctx, ops...)
	return err
}

func (d *RewindDetector) announce(record rewind.Record) {
	if record.NeedsAttention() && d.logged != record.Generation {
		d.logged = record.Generation
		d.logger.Error().Str("reason", record.Reason).Time("noticed", record.NoticedAt).Int32("generation", record.Generation).
			Msg("ZooKeeper has gone back in time. " + rewind.Advice)
	}
	if d.NeedsController() {
		sched.Signal(d.needed)
	}
}

func (d *RewindDetector) raiseMark(ctx context.Context, s *session.Session, seen rewind.Reading) (err error) {
	path := znode.MarkPath(d.broker)
	if !seen.Marked {
		err = s.EnsurePaths(ctx, path)
	}
	if err == nil {
		_, err = s.Multi(ctx, session.Set(path, nil, seen.Mark))
	}
	if err != nil {
		d.memory.SawChange()
		return err
	}
	d.memory.Marked(seen.Record.Generation, seen.Mark+1)
	return nil
}
