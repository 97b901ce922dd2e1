package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"

	"github.com/klamm/klamm/broker/status"
)

// checkTransactions finds hanging transactions (KIP-664), by comparing each partition's open
// transactions with those that the coordinators know.
func (e *evidence) checkTransactions(ctx context.Context) (found []Finding, _ error) {
	open, ends, err := e.openTransactions(ctx)
	if len(open) == 0 {
		return nil, err
	}
	known, knownErr := e.knownTransactions(ctx, open)
	if knownErr != nil {
		return nil, knownErr
	}
	for _, p := range open {
		id := status.ID{Topic: p.Topic, Index: p.Partition}
		f := Finding{
			Kind: "hanging-transaction", subject: fmt.Sprint(id, " ", p.ProducerID, " ", p.CurrentTxnStartOffset), since: time.UnixMilli(p.LastTimestamp),
			Problem: fmt.Sprintf("producer %d has a transaction open in %s at offset %d, which keeps %s from read_committed consumers",
				p.ProducerID, id, p.CurrentTxnStartOffset, show.Count(ends[id]-p.CurrentTxnStartOffset, "record")),
			Cause: "No coordinator has this partition in a transaction of that producer, so no marker will ever end it. A write came after its transaction was over.",
			Cure: fmt.Sprintf("Keep transaction.partition.verification.enable on, and abort it: %s abort --topic %s --partition %d --start-offset %d",
				e.tool("kafka-transactions"), p.Topic, p.Partition, p.CurrentTxnStartOffset),
		}
		if t, exists := known[p.ProducerID]; exists && t.Topics.Lookup(p.Topic, p.Partition) {
			f.since = time.UnixMilli(t.StartTimestamp + int64(t.TimeoutMillis))
			if time.Now().Before(f.since) {
				continue
			}
			f.Cause = fmt.Sprintf("Transaction %s is past its timeout and still %s: broker %d, its coordinator, cannot write its journal or its markers.", t.TxnID, t.State, t.Coordinator)
			f.Cure = "Bring the partitions that it wrote, and " + cluster.TransactionsTopic + ", back to their minimum ISR. It then ends by itself; do not abort it by hand."
		}
		found = append(found, f)
	}
	return found, err
}

// openTransactions asks only about partitions whose stable offset trails their end.
func (e *evidence) openTransactions(ctx context.Context) (open []kadm.DescribedProducer, ends status.Offsets, _ error) {
	partitions := e.withReachableLeader(e.bootstrap.Partitions())
	stable, stableErr := cluster.ReadOffsets(ctx, e.Client, partitions, cluster.Stable)
	ends, endErr := cluster.ReadOffsets(ctx, e.Client, partitions, cluster.End)
	var held kadm.TopicsSet
	for id, offset := range stable {
		if offset < ends[id] {
			held.Add(id.Topic, id.Index)
		}
	}
	failure := cmp.Or(stableErr, endErr)
	if len(held) == 0 {
		return nil, ends, failure
	}
	described, err := kadm.NewClient(e.Client).DescribeProducers(ctx, held)
	for _, partition := range described.SortedPartitions() {
		err = cmp.Or(err, partition.Err)
		for _, p := range partition.ActiveProducers.Sorted() {
			if p.CurrentTxnStartOffset >= 0 {
				open = append(open, p)
			}
		}
	}
	return open, ends, cmp.Or(failure, err)
}

// knownTransactions fails unless every coordinator answers, or a healthy transaction would look
// abandoned.
func (e *evidence) knownTransactions(ctx context.Context, open []kadm.DescribedProducer) (map[int64]kadm.DescribedTransaction, error) {
	journal, _ := e.bootstrap.Topic(cluster.TransactionsTopic)
	if len(e.withReachableLeader(journal.Partitions)) < len(journal.Partitions) {
		return nil, errors.New("a transaction coordinator does not answer")
	}
	var producers []int64
	for _, p := range open {
		producers = append(producers, p.ProducerID)
	}
	admin := kadm.NewClient(e.Client)
	listed, err := admin.ListTransactions(ctx, slices.Compact(slices.Sorted(slices.Values(producers))), nil)
	if err != nil || len(listed) == 0 {
		return nil, err
	}
	described, err := admin.DescribeTransactions(ctx, listed.TransactionalIDs()...)
	known := map[int64]kadm.DescribedTransaction{}
	for _, t := range described {
		known[t.ProducerID], err = t, cmp.Or(err, t.Err)
	}
	return known, err
}
