package txn

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/txnstate"
	"github.com/klamm/klamm/log"
)

// writeV2 writes the value to each partition, which its leader adds first. Then every request of the earlier transactions arrives once more.
func (w *world) writeV2(producer txnstate.Producer, value int) error {
	var writes []func()
	for index := range int32(len(w.partitions)) {
		write := func(c *Coordinator) error {
			err := c.AddImplicitlyLocal(w.t.Context(), Write{simulatedID, producer, []log.TopicPartition{{Topic: "data", Partition: index}}})
			if err != nil {
				return err
			}
			return w.append(index, producer, value)
		}
		if err := w.ask(write); err != nil {
			return err
		}
		writes = append(writes, func() { _ = w.ask(write) })
	}
	w.mu.Lock()
	late := slices.Clone(w.sent)
	w.sent = append(w.sent, writes...)
	w.mu.Unlock()
	for _, arrive := range late {
		arrive()
	}
	return nil
}

// endV2 loses the first answer, and gives the producer its next epoch from the second.
func (w *world) endV2(producer *txnstate.Producer, commit bool) error {
	caller := Caller{ID: simulatedID, Producer: *producer}
	end := func() (next txnstate.Producer, err error) {
		err = w.ask(func(c *Coordinator) (err error) {
			next, err = c.EndV2(w.t.Context(), caller, commit)
			return err
		})
		return next, err
	}
	first, err := end()
	if err != nil {
		return err
	}
	if second, err := end(); err != nil || second != first || first == *producer || first.Epoch == math.MaxInt16 {
		return fmt.Errorf("%v was given %v, and then %v with error %q", *producer, first, second, fmt.Sprint(err))
	}
	*producer = first
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sent = append(w.sent, func() { _, _ = end() })
	return nil
}

func (w *world) transactV2(producer *txnstate.Producer, value int, commit bool) error {
	if err := w.writeV2(*producer, value); err != nil {
		return fmt.Errorf("writing %d: %w", value, err)
	}
	return w.endV2(producer, commit)
}

func refusedWith(what string, err error, anyOf ...error) error {
	if !slices.ContainsFunc(anyOf, func(want error) bool { return errors.Is(err, want) }) {
		return fmt.Errorf("%s got %q", what, fmt.Sprint(err))
	}
	return nil
}

// epochsOfStoryV2 is how often storyV2 raises the epoch.
const epochsOfStoryV2 = 10

// storyV2 commits 1, aborts 2 and then nothing, and has 3 fenced by a new producer. That one commits 4, lets 5
// time out and goes on. It commits 6 in version 1, and 7 in version 2 again.
func storyV2(w *world) error {
	zombie, err := w.init()
	if err = errors.Join(err, w.transactV2(&zombie, 1, true), w.transactV2(&zombie, 2, false), w.endV2(&zombie, false), w.writeV2(zombie, 3)); err != nil {
		return err
	}
	producer, err := w.init()
	err = errors.Join(err, refusedWith("the zombie's abort", w.endV2(&zombie, false), kerr.ProducerFenced, kerr.InvalidProducerIDMapping),
		w.transactV2(&producer, 4, true), w.writeV2(producer, 5))
	if err != nil {
		return err
	}
	time.Sleep(2 * timeout)
	err = errors.Join(refusedWith("a commit after the timeout", w.endV2(&producer, true), kerr.ProducerFenced), w.endV2(&producer, false))
	if err != nil {
		return err
	}
	err = errors.Join(w.transact(producer, 6, true), refusedWith("version 2 in a used epoch", w.writeV2(producer, 0), kerr.TransactionAbortable),
		w.endV2(&producer, false), w.transactV2(&producer, 7, true))
	time.Sleep(timeout / 2) // for markers, but not for a timeout to clear anything up
	return errors.Join(err, w.wantCommitted(1, 4, 6, 7))
}

func TestSimulatedCrashesAndLateRequestsLeaveEveryTransactionOfVersion2Whole(t *testing.T) {
	t.Parallel()
	crashEverywhere(t, scenario{story: storyV2}, 5)
}

func TestSimulatedCrashesAsTheEpochRunsOut(t *testing.T) {
	t.Parallel()
	for left := range int16(epochsOfStoryV2) {
		t.Run(fmt.Sprint(left, " left"), func(t *testing.T) {
			crashEverywhere(t, scenario{story: storyV2, epoch: math.MaxInt16 - 1 - left}, 1)
		})
	}
}

func TestTheSimulationCatchesAPartitionThatTakesALateMarker(t *testing.T) {
	if _, err := simulate(t, scenario{story: storyV2, laxMarkers: true}); err == nil {
		t.Fatal("a torn transaction went unnoticed")
	}
}
