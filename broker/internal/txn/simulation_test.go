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

type world struct {
	t        *testing.T
	metadata *metadata.Cache
	crashes  []crash
	// hasty makes the journal report replication that has not happened.
	hasty bool

	mu         sync.Mutex
	points     int
	epoch      int32
	crashed    chan struct{}
	journal    []log.Record
	replicated int
	partitions [3]modelPartition
	current    *Coordinator
}

type modelPartition struct {
	open, committed  []int
	producerEpoch    int16
	coordinatorEpoch int32
}

// point counts one moment of the given life, and reports whether that life goes on.
func (w *world) point(epoch int32) bool {
	if epoch != w.epoch {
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
	w.epoch++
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
		switch p := &l.partitions[broker]; {
		case marker.ProducerEpoch < p.producerEpoch:
			out.ErrorCode = kerr.InvalidProducerEpoch.Code
		case marker.CoordinatorEpoch < p.coordinatorEpoch:
			out.ErrorCode = kerr.TransactionCoordinatorFenced.Code
		default:
			if marker.Committed {
				p.committed = append(p.committed, p.open...)
			}
			p.open, p.producerEpoch, p.coordinatorEpoch = nil, marker.ProducerEpoch, marker.CoordinatorEpoch
		}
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
		l := life{w, w.epoch}
		c := New(Options{
			Journal: l, Metadata: w.metadata, MaxTimeout: timeout, Logger: zerolog.Nop(),
			NextProducerID: func(context.Context) (int64, error) { return 7, nil },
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
		if err != nil {
			return err
		}
		w.mu.Lock()
		w.partitions[index].open = append(w.partitions[index].open, value)
		w.mu.Unlock()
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

// story commits 1, aborts 2, has 3 fenced by a new producer, commits 4 and lets 5 time out.
func (w *world) story() error {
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
	w.mu.Lock()
	defer w.mu.Unlock()
	for index, p := range w.partitions {
		if len(p.open) > 0 || !slices.Equal(p.committed, []int{1, 4}) {
			return fmt.Errorf("partition %d has committed %v and open %v", index, p.committed, p.open)
		}
	}
	return nil
}

// simulate returns how many points the story passed, and what went wrong.
func simulate(t *testing.T, hasty bool, crashes ...crash) (points int, err error) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, metadata: metadata.NewCache(), crashes: crashes, hasty: hasty, crashed: make(chan struct{}, len(crashes))}
		w.metadata.Update(&kmsg.UpdateMetadataRequest{Version: 8, TopicStates: []kmsg.UpdateMetadataRequestTopicState{
			{Topic: metadata.TransactionsTopic, PartitionStates: make([]kmsg.UpdateMetadataRequestTopicPartition, 1)},
			{Topic: "data", PartitionStates: []kmsg.UpdateMetadataRequestTopicPartition{{}, {Partition: 1, Leader: 1}, {Partition: 2, Leader: 2}}},
		}})
		ctx, cancel := context.WithCancel(t.Context())
		var supervisor sync.WaitGroup
		supervisor.Go(func() { w.supervise(ctx) })
		err = w.story()
		cancel()
		supervisor.Wait()
		points = w.points
	})
	return points, err
}

func TestSimulatedCrashesLeaveEveryTransactionWhole(t *testing.T) {
	points, err := simulate(t, false)
	if err != nil || points < 100 {
		t.Fatalf("without a crash: %d points, %v", points, err)
	}
	for at := 1; at <= points; at++ {
		for _, keepTail := range []bool{false, true} {
			// The second crash falls into the recovery from the first, or with gap 0 never comes.
			for gap := range 9 {
				crashes := []crash{{at, keepTail}, {at + gap, false}}
				if _, err := simulate(t, false, crashes...); err != nil {
					t.Fatalf("crashes %+v: %v", crashes, err)
				}
			}
		}
	}
}

func TestTheSimulationCatchesACoordinatorThatActsBeforeReplication(t *testing.T) {
	if _, err := simulate(t, true, crash{at: 24}); err == nil {
		t.Fatal("a lost decision went unnoticed")
	}
}
