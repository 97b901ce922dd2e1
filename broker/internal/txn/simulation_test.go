package txn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/txnstate"
	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/log"
)

// The simulation runs the real coordinator on a virtual clock, against a model of
// the journal and of three partitions, and crashes it before and after every append,
// replication and marker: once at each point, and then at each pair of points.

const (
	simulatedID = "id"
	timeout     = 30 * time.Second
)

var journalID = log.TopicPartition{Topic: metadata.TransactionsTopic}

// crash names a point, and whether the next leader has what was not yet replicated.
type crash struct {
	at       int
	keepTail bool
}

// scenario is a story and the world that it is told in.
type scenario struct {
	story func(*world) error
	// epoch, unless it is 0, is the one that the transactional id has already reached.
	epoch int16
	// hasty makes the journal report replication that has not happened.
	hasty bool
	// laxMarkers makes the partitions ignore a marker's transaction version.
	laxMarkers bool
}

type world struct {
	scenario
	t        *testing.T
	metadata *metadata.Cache
	crashes  []crash

	mu         sync.Mutex
	points     int
	term       int32
	crashed    chan struct{}
	journal    []log.Record
	replicated int
	partitions [3]modelPartition
	current    *Coordinator
	lastID     int64
	// sent repeats each write, EndTxn and marker so far, as a network that had delayed a copy would.
	sent []func()
}

type modelPartition struct {
	committed []int
	producers map[int64]*modelProducer
}

type modelProducer struct {
	open             []int
	epoch            int16
	coordinatorEpoch int32
}

func (p *modelPartition) producer(id int64) *modelProducer {
	if p.producers == nil {
		p.producers = map[int64]*modelProducer{}
	}
	if p.producers[id] == nil {
		p.producers[id] = &modelProducer{}
	}
	return p.producers[id]
}

// mark applies a marker to a partition. The caller holds mu.
func (w *world) mark(index int32, marker kmsg.WriteTxnMarkersRequestMarker) int16 {
	partition := &w.partitions[index]
	p, strict := partition.producer(marker.ProducerID), marker.TransactionVersion >= 2 && !w.laxMarkers
	switch {
	case marker.ProducerEpoch < p.epoch, strict && marker.ProducerEpoch == p.epoch && len(p.open) > 0:
		return kerr.InvalidProducerEpoch.Code
	case marker.CoordinatorEpoch < p.coordinatorEpoch:
		return kerr.TransactionCoordinatorFenced.Code
	case marker.Committed:
		partition.committed = append(partition.committed, p.open...)
	}
	*p = modelProducer{epoch: marker.ProducerEpoch, coordinatorEpoch: marker.CoordinatorEpoch}
	return 0
}

func (w *world) append(index int32, producer txnstate.Producer, value int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.partitions[index].producer(producer.ID)
	if producer.Epoch < p.epoch {
		return kerr.InvalidProducerEpoch
	}
	p.open, p.epoch = append(p.open, value), producer.Epoch
	return nil
}

func (w *world) nextProducerID(context.Context) (int64, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastID++
	return w.lastID, nil
}

// point counts one moment of the given life, and reports whether that life goes on.
func (w *world) point(epoch int32) bool {
	if epoch != w.term {
		return false
	}
	w.points++
	i := slices.IndexFunc(w.crashes, func(c crash) bool { return c.at == w.points })
	if i < 0 {
		return true
	}
	if !w.crashes[i].keepTail {
		w.journal = w.journal[:w.replicated]
	}
	w.term++
	w.crashed <- struct{}{}
	return false
}

// life is what one coordinator sees of the world.
type life struct {
	*world
	epoch int32
}

// step runs an effect between two points.
func (l life) step(effect func()) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.point(l.epoch) {
		if effect(); l.point(l.epoch) {
			return nil
		}
	}
	return kerr.NotLeaderForPartition
}

func (l life) Append(_, _ int32, records []log.Record) (offset int64, err error) {
	err = l.step(func() {
		offset = int64(len(l.journal))
		records[0].Offset = offset
		l.journal = append(l.journal, records[0])
	})
	return offset, err
}

func (l life) AwaitReplicated(_ context.Context, _, _ int32, offset int64) error {
	time.Sleep(time.Millisecond)
	return l.step(func() {
		if !l.hasty {
			l.replicated = max(l.replicated, int(offset)+1)
		}
	})
}

func (l life) Scan(_ int32, visit func(log.Record) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, record := range l.journal {
		if err := visit(record); err != nil {
			return err
		}
	}
	return nil
}

// request delivers markers. Broker n leads partition n.
func (l life) request(_ context.Context, broker int32, request kmsg.Request) (kmsg.Response, error) {
	time.Sleep(time.Duration(1+broker) * time.Millisecond)
	marker := request.(*kmsg.WriteTxnMarkersRequest).Markers[0]
	out := kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: broker}
	err := l.step(func() {
		out.ErrorCode = l.mark(broker, marker)
		l.sent = append(l.sent, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.mark(broker, marker)
		})
	})
	return &kmsg.WriteTxnMarkersResponse{Markers: []kmsg.WriteTxnMarkersResponseMarker{{
		ProducerID: marker.ProducerID,
		Topics:     []kmsg.WriteTxnMarkersResponseMarkerTopic{{Topic: "data", Partitions: []kmsg.WriteTxnMarkersResponseMarkerTopicPartition{out}}},
	}}}, err
}

func (life) close() {}

// supervise elects a new coordinator after each crash, until ctx ends.
func (w *world) supervise(ctx context.Context) {
	for ctx.Err() == nil {
		w.mu.Lock()
		l := life{w, w.term}
		c := New(Options{
			Journal: l, Metadata: w.metadata, MaxTimeout: timeout, Logger: zerolog.Nop(),
			NextProducerID: w.nextProducerID, Features: feature.NewGate(feature.Transaction),
		})
		c.markers.peers, w.current = l, c
		w.mu.Unlock()
		c.Elected(journalID, l.epoch, 0)
		for alive := true; alive; {
			select {
			case <-time.After(time.Second + time.Microsecond):
				c.AbortTimedOut()
			case <-w.crashed:
				alive = false
			case <-ctx.Done():
				alive = false
			}
		}
		c.Resigned(journalID)
		defer c.Close()
	}
}

// ask repeats a request as a client would, until the answer is final.
func (w *world) ask(request func(*Coordinator) error) (err error) {
	for range 1000 {
		time.Sleep(10*time.Millisecond + 10*time.Microsecond)
		w.mu.Lock()
		c := w.current
		w.mu.Unlock()
		if err = request(c); !kerr.IsRetriable(err) && !errors.Is(err, kerr.ConcurrentTransactions) {
			break
		}
	}
	return err
}

func (w *world) init() (producer txnstate.Producer, err error) {
	err = w.ask(func(c *Coordinator) (err error) {
		producer, err = c.Init(w.t.Context(), simulatedID, int32(timeout.Milliseconds()), txnstate.NoProducer)
		return err
	})
	return producer, err
}

// write adds each partition and writes the value to it, verified as a leader would.
func (w *world) write(producer txnstate.Producer, value int) error {
	for index := range w.partitions {
		id := log.TopicPartition{Topic: "data", Partition: int32(index)}
		err := w.ask(func(c *Coordinator) error {
			return c.Add(w.t.Context(), Caller{ID: simulatedID, Producer: producer}, []log.TopicPartition{id})
		})
		if err == nil {
			err = w.ask(func(c *Coordinator) error { return c.VerifyLocal(w.t.Context(), simulatedID, producer, id) })
		}
		if err == nil {
			err = w.append(id.Partition, producer, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *world) transact(producer txnstate.Producer, value int, commit bool) error {
	if err := w.write(producer, value); err != nil {
		return err
	}
	return w.ask(func(c *Coordinator) error {
		return c.End(w.t.Context(), Caller{ID: simulatedID, Producer: producer}, commit)
	})
}

// storyV1 commits 1, aborts 2, has 3 fenced by a new producer, commits 4 and lets 5 time out.
func storyV1(w *world) error {
	zombie, err := w.init()
	if err = errors.Join(err, w.transact(zombie, 1, true), w.transact(zombie, 2, false), w.write(zombie, 3)); err != nil {
		return err
	}
	producer, err := w.init()
	if err = errors.Join(err, w.transact(producer, 4, true), w.write(producer, 5)); err != nil {
		return err
	}
	if err := w.transact(zombie, 6, true); !errors.Is(err, kerr.ProducerFenced) {
		return fmt.Errorf("the zombie got %w", err)
	}
	time.Sleep(2 * timeout)
	return w.wantCommitted(1, 4)
}

// wantCommitted checks that every partition has committed those values, and has nothing open.
func (w *world) wantCommitted(values ...int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for index, partition := range w.partitions {
		if !slices.Equal(partition.committed, values) {
			return fmt.Errorf("partition %d has committed %v", index, partition.committed)
		}
		for id, p := range partition.producers {
			if len(p.open) > 0 {
				return fmt.Errorf("producer %d has left %v open in partition %d", id, p.open, index)
			}
		}
	}
	return nil
}

// simulate returns how many points the story passed, and what went wrong.
func simulate(t *testing.T, s scenario, crashes ...crash) (points int, err error) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{scenario: s, t: t, metadata: metadata.NewCache(), crashes: crashes, crashed: make(chan struct{}, len(crashes))}
		if s.epoch > 0 {
			used := txnstate.Transaction{ID: simulatedID, Producer: txnstate.Producer{Epoch: s.epoch}, Previous: txnstate.NoProducer}
			w.journal, w.replicated = []log.Record{used.Record()}, 1
		}
		w.metadata.Update(&kmsg.UpdateMetadataRequest{Version: 8, TopicStates: []kmsg.UpdateMetadataRequestTopicState{
			{Topic: metadata.TransactionsTopic, PartitionStates: make([]kmsg.UpdateMetadataRequestTopicPartition, 1)},
			{Topic: "data", PartitionStates: []kmsg.UpdateMetadataRequestTopicPartition{{}, {Partition: 1, Leader: 1}, {Partition: 2, Leader: 2}}},
		}})
		ctx, cancel := context.WithCancel(t.Context())
		var supervisor sync.WaitGroup
		supervisor.Go(func() { w.supervise(ctx) })
		err = s.story(w)
		cancel()
		supervisor.Wait()
		points = w.points
	})
	return points, err
}

// crashEverywhere crashes at each point. A second crash follows by each gap below gaps, and so falls into
// the recovery from the first. With gap 0 it never comes.
func crashEverywhere(t *testing.T, s scenario, gaps int) {
	points, err := simulate(t, s)
	if err != nil || points < 100 {
		t.Fatalf("without a crash: %d points, %v", points, err)
	}
	for at := 1; at <= points; at++ {
		for _, keepTail := range []bool{false, true} {
			for gap := range gaps {
				crashes := []crash{{at, keepTail}, {at + gap, false}}
				if _, err := simulate(t, s, crashes...); err != nil {
					t.Fatalf("crashes %+v: %v", crashes, err)
				}
			}
		}
	}
}

func TestSimulatedCrashesLeaveEveryTransactionWhole(t *testing.T) {
	t.Parallel()
	crashEverywhere(t, scenario{story: storyV1}, 9)
}

func TestTheSimulationCatchesACoordinatorThatActsBeforeReplication(t *testing.T) {
	if _, err := simulate(t, scenario{story: storyV1, hasty: true}, crash{at: 24}); err == nil {
		t.Fatal("a lost decision went unnoticed")
	}
}
