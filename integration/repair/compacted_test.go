package repair

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/logfile"
)

var eagerCompaction = []string{"cleanup.policy=compact", "delete.retention.ms=100", "min.cleanable.dirty.ratio=0.001"}

// put writes one batch for each "key=value". A key alone is a tombstone.
func (s *stage) put(topic string, pairs ...string) {
	s.t.Helper()
	client := s.Client(kgo.DefaultProduceTopic(topic), kgo.DisableIdempotentWrite(), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	for _, pair := range pairs {
		key, value, hasValue := strings.Cut(pair, "=")
		record := &kgo.Record{Key: []byte(key)}
		if hasValue {
			record.Value = []byte(value)
		}
		harness.Check(s.t, client.ProduceSync(harness.Context(s.t), record).FirstErr())
	}
}

// filler is n writes of one key. A segment holds eleven.
func filler(n int) []string { return slices.Repeat([]string{"filler=" + strings.Repeat("x", 150)}, n) }

// history returns the values of the key K that a replica serves.
func (s *stage) history(b *harness.Broker, topic string) (values []string) {
	s.t.Helper()
	for _, record := range s.served(b, topic, 0, 0, s.EndOffsets(topic)[0]) {
		if string(record.Key) == "K" {
			values = append(values, string(record.Value))
		}
	}
	return values
}

// compactUntil writes until the cleaners of some replicas have got so far.
func (s *stage) compactUntil(topic string, done func(*harness.Broker) bool, brokers ...*harness.Broker) {
	s.t.Helper()
	for _, b := range brokers {
		harness.Eventually(s.t, fmt.Sprintf("%s has compacted %s", b, topic), func() error {
			if s.put(topic, filler(12)...); !done(b) {
				return fmt.Errorf("it holds %q", s.history(b, topic))
			}
			return nil
		})
	}
}

func (s *stage) holdCleaners(brokers ...*harness.Broker) {
	for _, b := range brokers {
		b.Settings["log.cleaner.backoff.ms"] = "3600000"
		b.Restart()
	}
}

// spot is a batch of a segment.
type spot struct{ segment, batch int }

// damageAndVerify damages the victim's replicas, has that found, and waits for the repairs.
func (s *stage) damageAndVerify(spots map[string]spot) {
	s.t.Helper()
	s.victim.Stop()
	var repaired []string
	for topic, at := range spots {
		s.flipInBatch(s.files(s.victim, topic, ".log")[at.segment], at.batch)
		repaired = append(repaired, "repaired "+topic+" 1")
	}
	s.victim.Start()
	s.WaitHealthy()
	s.Klamm("verify")
	s.waitForIncidents(repaired...)
}

func TestARepairFromCleanerReplicasBringsNothingBack(t *testing.T) {
	s := newStage(t, klamms(3), "producer.id.expiration.ms=1000", "producer.id.expiration.check.interval.ms=200")
	s.holdCleaners(s.victim)
	for _, topic := range []string{"same-segment", "earlier-segment", "aborted"} {
		s.place(topic, eagerCompaction...)
	}
	s.put("same-segment", "a=1", "K=deleted", "b=1", "K", "c=1")
	s.put("earlier-segment", slices.Concat([]string{"K=deleted"}, filler(13), []string{"K"})...)
	s.put("aborted", "K=kept")
	client := s.Client(kgo.TransactionalID("x"), kgo.DefaultProduceTopic("aborted"))
	harness.Check(t, client.BeginTransaction())
	harness.Check(t, client.ProduceSync(harness.Context(t), kgo.KeyStringRecord("K", "aborted")).FirstErr())
	harness.Check(t, client.EndTransaction(harness.Context(t), kgo.TryAbort))
	s.history(s.victim, "aborted") // it waits for the marker
	s.put("aborted", "later=1")

	peers := s.Others(s.victim)
	for _, topic := range []string{"same-segment", "earlier-segment"} {
		s.compactUntil(topic, func(b *harness.Broker) bool { return len(s.history(b, topic)) == 0 }, peers...)
	}
	s.compactUntil("aborted", func(b *harness.Broker) bool { return !s.hasMarker(b, "aborted") }, peers...)
	// Each is the tombstone or the marker.
	s.damageAndVerify(map[string]spot{"same-segment": {0, 3}, "earlier-segment": {1, 3}, "aborted": {0, 2}})
	for topic, want := range map[string][]string{"same-segment": nil, "earlier-segment": nil, "aborted": {"kept"}} {
		if got := s.history(s.victim, topic); !slices.Equal(got, want) {
			t.Errorf("%s holds %q, want %q", topic, got, want)
		}
	}
}

// hasMarker looks for a control batch with a record in the first segment.
func (s *stage) hasMarker(b *harness.Broker, topic string) bool {
	content, err := os.ReadFile(s.files(b, topic, ".log")[0])
	return err != nil || slices.ContainsFunc(logfile.Split(content), func(raw logfile.Batch) bool {
		var batch kmsg.RecordBatch
		harness.Check(s.t, batch.ReadFrom(raw))
		return batch.Attributes&0x20 != 0 && batch.NumRecords > 0
	})
}

func TestARepairFromDirtierReplicasBringsNothingBack(t *testing.T) {
	s := newStage(t, klamms(3))
	s.holdCleaners(s.Others(s.victim)...)
	s.place("t", append(slices.Clone(eagerCompaction), "index.interval.bytes=1")...)
	s.put("t", slices.Concat([]string{"a=1", "K=deleted", "b=1", "c=1"}, filler(6), []string{"d=1", "e=1"}, filler(8), []string{"f=1", "g=1", "K", "h=1"})...)
	s.compactUntil("t", func(b *harness.Broker) bool { return len(s.history(b, "t")) == 0 }, s.victim)
	s.damageAndVerify(map[string]spot{"t": {0, 0}})
	if got := s.history(s.victim, "t"); len(got) > 0 && got[len(got)-1] != "" {
		t.Errorf("the key has the values %q", got)
	}
}

func TestGapsAreNoDamageInATopicThatWasOnceCompacted(t *testing.T) {
	s := newStage(t, klamms(3))
	s.place("t", eagerCompaction...)
	s.put("t", "K=deleted", "K")
	for i := range 40 {
		s.put("t", append(filler(1), fmt.Sprintf("key-%d=%0150d", i, i))...)
	}
	s.compactUntil("t", func(b *harness.Broker) bool { return len(s.history(b, "t")) == 0 }, s.Others(s.victim)...)
	altered, err := s.Admin().AlterTopicConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("delete")}}, "t")
	harness.Check(t, errors.Join(err, altered[0].Err))
	s.victim.Stop()
	s.victim.LoseDisk()
	s.victim.Start()
	s.WaitHealthy()

	s.victim.Stop()
	harness.Check(t, os.Remove(s.files(s.victim, "t", ".log")[1]))
	s.victim.Start()
	s.waitForIncidents("repaired t 1")
}
