package transactions

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// reader follows a topic as a read_committed consumer.
type reader struct {
	mu      sync.Mutex
	records []*kgo.Record
}

func readCommitted(t *testing.T, c *harness.Cluster, topic string) *reader {
	client := c.Client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(200*time.Millisecond))
	r := new(reader)
	var polling sync.WaitGroup
	t.Cleanup(polling.Wait)
	polling.Go(func() {
		for t.Context().Err() == nil {
			records := client.PollFetches(t.Context()).Records()
			r.mu.Lock()
			r.records = append(r.records, records...)
			r.mu.Unlock()
		}
	})
	return r
}

func (r *reader) all() []*kgo.Record {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.records)
}

// want waits until a partition has given as many records as values, and compares them.
func (r *reader) want(t *testing.T, partition int32, values ...string) {
	t.Helper()
	var got []string
	harness.Eventually(t, "committed records", func() error {
		got = harness.Values(slices.DeleteFunc(r.all(), func(record *kgo.Record) bool { return record.Partition != partition }))
		if len(got) < len(values) {
			return fmt.Errorf("partition %d has given %q", partition, got)
		}
		return nil
	})
	if !slices.Equal(got, values) {
		t.Fatalf("partition %d gave %q, want %q", partition, got, values)
	}
}

func waitForZnode(t *testing.T, c *harness.Cluster, group, topic string, partition int, want string) {
	t.Helper()
	harness.Eventually(t, "the offset's znode", func() error {
		got, err := c.ZooKeeper.Get(fmt.Sprintf("/consumers/%s/offsets/%s/%d", group, topic, partition))
		if errors.Is(err, harness.ErrNoNode) {
			err = nil
		}
		if err == nil && got != want {
			err = fmt.Errorf("partition %d has %q, want %q", partition, got, want)
		}
		return err
	})
}

// producer drives a transactional id request by request, in version 1 of the protocol unless it is told otherwise.
type producer struct {
	t      *testing.T
	c      *harness.Cluster
	client *kgo.Client
	id     string
	wire.Producer
	sequences map[string]int32
	// produceVersion, if set, replaces that of wire.Produce.
	produceVersion int16
}

func newProducer(t *testing.T, c *harness.Cluster, id string, timeout time.Duration) *producer {
	p := &producer{t: t, c: c, client: c.Client(kgo.MaxVersions(kversion.V3_9_0())), id: id, sequences: map[string]int32{}}
	harness.Check(t, p.until(func(ctx context.Context) (int16, error) {
		request := kmsg.NewPtrInitProducerIDRequest()
		request.TransactionalID, request.TransactionTimeoutMillis = &id, int32(timeout.Milliseconds())
		response, err := request.RequestWith(ctx, p.client)
		if err != nil {
			return 0, err
		}
		p.ID, p.Epoch = response.ProducerID, response.ProducerEpoch
		return response.ErrorCode, nil
	}))
	return p
}

// until repeats a request while a client would, and returns the final answer.
func (p *producer) until(request func(context.Context) (int16, error)) (final error) {
	p.t.Helper()
	harness.Eventually(p.t, "a final answer for "+p.id, func() error {
		code, err := request(harness.Context(p.t))
		if final = kerr.ErrorForCode(code); kerr.IsRetriable(final) || errors.Is(final, kerr.ConcurrentTransactions) {
			return final
		}
		return err
	})
	return final
}

// Partition 0 of each topic is the only one that a producer uses.
func (p *producer) add(topic string) error {
	return p.until(func(ctx context.Context) (int16, error) {
		request := &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: []int32{0}}},
		}
		response, err := request.RequestWith(ctx, p.client)
		if err != nil {
			return 0, err
		}
		return response.Topics[0].Partitions[0].ErrorCode, nil
	})
}

func (p *producer) produce(topic, value string) error {
	const attributesAt, transactional = 21, 0x10
	batch := wire.Batch(p.Producer, p.sequences[topic], []byte(value))
	batch[attributesAt+1] |= transactional
	binary.BigEndian.PutUint32(batch[attributesAt-4:], crc32.Checksum(batch[attributesAt:], crc32.MakeTable(crc32.Castagnoli)))
	err := p.until(func(context.Context) (int16, error) {
		request := wire.Produce(topic, 0, -1, harness.Patience, batch)
		request.TransactionID, request.Version = &p.id, cmp.Or(p.produceVersion, request.Version)
		conn := wire.New(p.c.Leader(topic, 0).Addr(), harness.Patience)
		defer conn.Close()
		response, err := conn.Do(request)
		if err != nil {
			return 0, err
		}
		return wire.Produced(response).ErrorCode, nil
	})
	if err == nil {
		p.sequences[topic]++
	}
	return err
}

func (p *producer) write(topic, value string) {
	p.t.Helper()
	harness.Check(p.t, p.add(topic))
	harness.Check(p.t, p.produce(topic, value))
}

// commitOffset puts an offset for partition 0 into the transaction, for the group named like the id.
func (p *producer) commitOffset(topic string, offset int64) {
	p.t.Helper()
	harness.Eventually(p.t, "a group coordinator", func() error {
		return kadm.NewClient(p.client).FindGroupCoordinators(harness.Context(p.t), p.id).Error()
	})
	harness.Check(p.t, p.until(func(ctx context.Context) (int16, error) {
		response, err := (&kmsg.AddOffsetsToTxnRequest{TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch, Group: p.id}).RequestWith(ctx, p.client)
		if err != nil {
			return 0, err
		}
		return response.ErrorCode, nil
	}))
	harness.Check(p.t, p.sendOffset(topic, offset))
}

func (p *producer) sendOffset(topic string, offset int64) error {
	return p.until(func(ctx context.Context) (int16, error) {
		response, err := (&kmsg.TxnOffsetCommitRequest{
			TransactionalID: p.id, Group: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}}},
		}).RequestWith(ctx, p.client)
		if err != nil {
			return 0, err
		}
		return response.Topics[0].Partitions[0].ErrorCode, nil
	})
}

func (p *producer) endRequest(commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{Version: 3, TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch, Commit: commit}
}

func (p *producer) end(commit bool) error {
	return p.until(func(ctx context.Context) (int16, error) {
		response, err := p.endRequest(commit).RequestWith(ctx, p.client)
		if err != nil {
			return 0, err
		}
		return response.ErrorCode, nil
	})
}

// waitForState waits for a state's name, or for "" once the id is unknown.
func (p *producer) waitForState(want string) {
	p.t.Helper()
	harness.Eventually(p.t, p.id+" to be "+want, func() error {
		response, err := (&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.id}}).RequestWith(harness.Context(p.t), p.client)
		if err != nil {
			return err
		}
		if got := response.TransactionStates[0]; got.State != want || want == "" && got.ErrorCode != kerr.TransactionalIDNotFound.Code {
			return fmt.Errorf("it is %q, with error %d", got.State, got.ErrorCode)
		}
		return nil
	})
}

func wantError(t *testing.T, what string, err error, anyOf ...error) {
	t.Helper()
	if !slices.ContainsFunc(anyOf, func(want error) bool { return errors.Is(err, want) }) {
		t.Fatalf("%s: got %v, want one of %v", what, err, anyOf)
	}
}
