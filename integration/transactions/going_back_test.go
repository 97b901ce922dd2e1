package transactions

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// endV2 ends a transaction with EndTxn v5, and takes the next epoch.
func (p *producer) endV2(conn *wire.Conn, commit bool) error {
	request := p.endRequest(commit)
	request.Version = 5
	response, err := conn.Do(request)
	harness.Check(p.t, err)
	next := response.(*kmsg.EndTxnResponse)
	if next.ErrorCode == 0 {
		p.ID, p.Epoch = next.ProducerID, next.ProducerEpoch
		clear(p.sequences)
	}
	return kerr.ErrorForCode(next.ErrorCode)
}

// useUpEpochs aborts nothing until the producer has the last epoch that it may use.
func (p *producer) useUpEpochs(conn *wire.Conn) {
	for p.Epoch < math.MaxInt16-1 {
		request := p.endRequest(false)
		request.Version = 5
		pipelined := min(1000, math.MaxInt16-1-p.Epoch)
		for i := range pipelined {
			request.ProducerEpoch = p.Epoch + i
			harness.Check(p.t, conn.Send(request))
		}
		for range pipelined {
			response, err := conn.Receive(request)
			harness.Check(p.t, err)
			harness.Check(p.t, kerr.ErrorForCode(response.(*kmsg.EndTxnResponse).ErrorCode))
		}
		p.Epoch += pipelined
	}
}

// Each older broker starts on the uncompacted journal, the snapshots and the log that version 2 has left
// behind, with a transaction in every state.
func TestOlderBrokersFinishTheTransactionsOfVersion2(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	b := s.c.Broker(1)
	for i, older := range []struct {
		kind    harness.Kind
		release harness.Release
	}{{harness.Released, harness.Kafka39}, {harness.Java, harness.Kafka39}, {harness.Java, harness.Kafka24}} {
		if i > 0 {
			b.Swap(harness.Klamm)
		}
		s.c.WaitFeatures(true)
		topic, conn := fmt.Sprint("left-", i), wire.New(b.Addr(), harness.Patience)
		defer conn.Close()
		s.c.CreateTopic(topic, 1, 1)
		begin := func(name string, before func(*producer)) *producer {
			p := newProducer(t, s.c, topic+"-"+name, longTimeout)
			p.produceVersion = 12
			before(p)
			harness.Check(t, p.produce(topic, name))
			return p
		}
		abortNothing := func(p *producer) { harness.Check(t, p.endV2(conn, false)) }
		exhausted := abortNothing
		if older.release == harness.Kafka24 {
			exhausted = func(p *producer) { p.useUpEpochs(conn) }
		}
		complete, last := begin("complete", abortNothing), begin("last epoch", exhausted)
		committing, aborting := begin("committing", abortNothing), begin("aborting", abortNothing)
		kept, dropped := begin("open, then committed", abortNothing), begin("open, then fenced", abortNothing)
		harness.Check(t, complete.endV2(conn, true))
		complete.waitForState("CompleteCommit")
		committing.commitOffset(topic, 7)

		s.on(kmsg.WriteTxnMarkers, topic, func([]byte) bool { return true })
		harness.Check(t, committing.endV2(conn, true))
		harness.Check(t, aborting.endV2(conn, false))
		_ = last.endV2(conn, true) // in the last epoch the answer waits for the markers
		for p, state := range map[*producer]string{committing: "PrepareCommit", aborting: "PrepareAbort", last: "PrepareCommit"} {
			p.waitForState(state)
		}
		b.Stop()
		s.passAll()
		b.Kind, s.c.JavaRelease = older.kind, older.release
		b.Start()

		for _, p := range []*producer{complete, committing, aborting, kept} {
			p.produceVersion, p.client = 8, s.c.Client()
		}
		harness.Check(t, kept.end(true))
		newProducer(t, s.c, dropped.id, longTimeout)
		for _, p := range []*producer{complete, committing, aborting, newProducer(t, s.c, last.id, longTimeout)} {
			p.produceVersion = 8
			p.write(topic, "next")
			harness.Check(t, p.end(true))
		}
		want := []string{"complete", "last epoch", "committing", "open, then committed", "next", "next", "next", "next"}
		if got := s.committed(t, topic); !slices.Equal(got, want) {
			t.Fatalf("%v has %q, want %q", older, got, want)
		}
		offsets, err := s.c.Admin().FetchOffsets(harness.Context(t), committing.id)
		if offset, _ := offsets.Lookup(topic, 0); err != nil || offset.At != 7 {
			t.Fatalf("%v has the offset %+v: %v", older, offset, err)
		}
	}
}
