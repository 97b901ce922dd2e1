package transactions

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

const longTimeout = 10 * time.Minute

func single(t *testing.T, kind harness.Kind, settings map[string]string) *harness.Cluster {
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, kind), Settings: settings})
	c.CreateTopic("t", 1, 1)
	return c
}

func TestWritesThatComeAfterTheirAbortAreRefused(t *testing.T) {
	t.Parallel()
	c := single(t, harness.Klamm, nil)
	p := newProducer(t, c, "late", longTimeout)
	p.write("t", "aborted")
	p.commitOffset("t", 1)
	harness.Check(t, p.end(false))
	wantError(t, "a late record", p.produce("t", "late"), kerr.TransactionAbortable, kerr.InvalidTxnState)
	wantError(t, "a late offset", p.sendOffset("t", 2), kerr.TransactionAbortable)
	c.Produce("t", 0, "plain")
	readCommitted(t, c, "t").want(t, 0, "plain")
}

func TestADelayedEndDoesNotEndTheNextTransaction(t *testing.T) {
	t.Parallel()
	c := single(t, harness.Klamm, nil)
	stalled := wire.New(c.Broker(1).Addr(), harness.Patience)
	defer stalled.Close()
	_, err := stalled.Do(new(kmsg.ApiVersionsRequest))
	harness.Check(t, err)

	p := newProducer(t, c, "delayed", longTimeout)
	p.write("t", "first")
	harness.Check(t, p.end(true))
	p.write("t", "aborted")
	if response, err := stalled.Do(p.endRequest(true)); err == nil {
		t.Fatalf("the delayed commit was answered with %+v", response)
	}
	harness.Check(t, p.end(false))
	c.Produce("t", 0, "plain")
	readCommitted(t, c, "t").want(t, 0, "first", "plain")
}

func TestAnAbandonedTransactionTimesOutAndItsIDExpires(t *testing.T) {
	t.Parallel()
	c := single(t, harness.Klamm, map[string]string{"transaction.abort.timed.out.transaction.cleanup.interval.ms": "50"})
	p := newProducer(t, c, "abandoned", 3*time.Second)
	p.write("t", "abandoned")
	c.Produce("t", 0, "plain")
	readCommitted(t, c, "t").want(t, 0, "plain")
	wantError(t, "the late commit", p.end(true), kerr.ProducerFenced)

	b := c.Broker(1)
	b.Settings["transactional.id.expiration.ms"], b.Settings["transaction.remove.expired.transaction.cleanup.interval.ms"] = "1", "50"
	b.Restart()
	p.waitForState("")
	delete(b.Settings, "transactional.id.expiration.ms")
	b.Restart()
	p.waitForState("")
}

func TestAPreparedTransactionFinishesAfterItsCoordinatorMovesAwayAndBack(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Race: true, Settings: map[string]string{"transaction.state.log.num.partitions": "1"}})
	p := newProducer(t, c, "moving", longTimeout)
	first := c.Leader("__transaction_state", 0)
	holder, second := c.Others(first)[0], c.Others(first)[1]
	c.CreateTopicOn("lone", [][]int32{{holder.ID}})
	c.CreateTopic("shared", 1, 3)
	p.write("lone", "a")
	p.write("shared", "b")
	p.commitOffset("shared", 7)

	holder.Stop() // so that one marker cannot be written
	harness.Check(t, p.end(true))
	for _, b := range []*harness.Broker{first, second} {
		p.waitForState("PrepareCommit")
		b.Kill()
		b.Start()
		c.WaitForISR("__transaction_state", 0, first, second)
	}
	p.waitForState("PrepareCommit")
	holder.Start()
	p.waitForState("CompleteCommit")
	readCommitted(t, c, "lone").want(t, 0, "a")
	readCommitted(t, c, "shared").want(t, 0, "b")
	waitForZnode(t, c, "moving", "shared", 0, "7")
}

func TestOpenAndAbortedTransactionsPassBetweenKlammAndKafka(t *testing.T) {
	t.Parallel()
	c := single(t, harness.Klamm, nil)
	var want []string
	// Each broker aborts one transaction and leaves two open, of which the next broker commits one.
	for i, next := range []harness.Kind{harness.Java, harness.Klamm} {
		name := string(c.Broker(1).Kind)
		kept, dropped := newProducer(t, c, "kept", longTimeout), newProducer(t, c, "dropped", longTimeout)
		dropped.write("t", "aborted on "+name)
		harness.Check(t, dropped.end(false))
		kept.write("t", "begun on "+name)
		kept.commitOffset("t", int64(100+i))
		dropped.write("t", "left open on "+name)

		c.Broker(1).Swap(next)
		kept.waitForState("Ongoing")
		kept.write("t", "ended after "+name)
		harness.Check(t, dropped.end(false))
		harness.Check(t, kept.end(true))
		want = append(want, "begun on "+name, "ended after "+name)
		readCommitted(t, c, "t").want(t, 0, want...)
	}
	waitForZnode(t, c, "kept", "t", 0, "101")
}
