package pipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"

	"github.com/klamm/klamm/broker/status"
)

const (
	// idleCheck is how long a poll may stay empty before the reader asks whether anything is left.
	idleCheck     = 500 * time.Millisecond
	commitTimeout = 15 * time.Second
)

// Sink takes records. What it has flushed counts as delivered.
type Sink interface {
	Write(*kgo.Record) error
	Flush() error
}

// Consumer reads a range of some topics.
type Consumer struct {
	Topics     []string
	Partitions []int32
	// From defaults to the start, and gives way to a group's committed offsets. Without Until there is no end.
	From, Until cluster.Position
	// Count is zero for no limit.
	Count       int64
	Group       string
	Uncommitted bool
	// Keep, if not nil, chooses the records to deliver. The others do not count.
	Keep func(*kgo.Record) bool

	// starts are committed where the group has no offset, so that a position such as "end" is not
	// resolved again, later, by the next run.
	starts status.Offsets
}

// Run reads until the range is done, the count is reached or ctx ends.
func (c *Consumer) Run(ctx context.Context, dial Dial, sink Sink) error {
	from, until, err := c.resolve(ctx, dial)
	if err != nil {
		return err
	}
	return c.Read(ctx, dial, from, until, sink)
}

func (c *Consumer) resolve(ctx context.Context, dial Dial) (from, until status.Offsets, err error) {
	client, err := dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer client.Close()
	snapshot, err := cluster.Read(ctx, client, c.Topics...)
	if err != nil {
		return nil, nil, err
	}
	var partitions []cluster.Partition
	for _, topic := range snapshot.Topics {
		chosen, err := topic.Only(c.Partitions)
		if err != nil {
			return nil, nil, err
		}
		partitions = append(partitions, chosen...)
	}
	end := cluster.Stable
	if c.Uncommitted {
		end = cluster.End
	}
	bounds, err := cluster.ReadBounds(ctx, client, partitions, end)
	from = bounds.Start
	if err == nil && c.From.Given() {
		from, err = c.From.Resolve(ctx, client, bounds)
		c.starts = maps.Clone(from)
		maps.DeleteFunc(c.starts, func(id status.ID, offset int64) bool { return offset > bounds.End[id] })
	}
	if err == nil && c.Until.Given() {
		until, err = c.Until.Resolve(ctx, client, bounds)
	}
	for id := range until {
		until[id] = min(until[id], bounds.End[id])
	}
	return from, until, err
}

// Read is Run for offsets that are known. A nil until is no end.
func (c *Consumer) Read(ctx context.Context, dial Dial, from, until status.Offsets, sink Sink) error {
	r := reader{Consumer: *c, sink: sink, span: newSpan(from, until, c.Group != "")}
	if r.span.done() {
		return nil
	}
	r.isolation = kgo.ReadCommitted()
	if c.Uncommitted {
		r.isolation = kgo.ReadUncommitted()
	}
	options := []kgo.Opt{
		kgo.FetchIsolationLevel(r.isolation), kgo.FetchMaxWait(idleCheck), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.KeepControlRecords(), // a marker may be the last offset of the range
	}
	if c.Group == "" {
		options = append(options, kgo.ConsumePartitions(r.span.starts()))
	} else {
		options = append(options, kgo.ConsumerGroup(c.Group), kgo.ConsumeTopics(c.Topics...),
			kgo.Balancers(kgo.RangeBalancer(), kgo.RoundRobinBalancer(), kgo.CooperativeStickyBalancer()),
			kgo.AutoCommitMarks(), kgo.BlockRebalanceOnPoll(), kgo.AdjustFetchOffsetsFn(r.span.resume),
			kgo.OnPartitionsAssigned(r.span.assigned), kgo.OnPartitionsRevoked(r.revoked), kgo.OnPartitionsLost(r.span.released))
	}
	var err error
	if r.client, err = dial(ctx, options...); err != nil {
		return err
	}
	defer r.client.CloseAllowingRebalance()
	err = r.poll(ctx)
	if c.Group != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
		defer cancel()
		if commitErr := r.commit(ctx, r.client); commitErr != nil && err == nil {
			return fmt.Errorf("the last offsets were not committed, so those records will come again: %w", commitErr)
		}
	}
	return err
}

type reader struct {
	Consumer
	client    *kgo.Client
	isolation kgo.IsolationLevel
	sink      Sink
	span      *span
	delivered int64
}

func (r *reader) full() bool { return r.Count > 0 && r.delivered >= r.Count }

func (r *reader) poll(ctx context.Context) error {
	for ctx.Err() == nil && !r.full() && !r.span.done() {
		r.client.AllowRebalance()
		brief, cancel := context.WithTimeout(ctx, idleCheck)
		fetches := r.client.PollFetches(brief)
		cancel()
		if err := cmp.Or(r.deliver(fetches), failureOf(fetches)); err != nil {
			return err
		}
		if fetches.NumRecords() == 0 {
			r.skipInvisible(ctx)
		}
	}
	return nil
}

func (r *reader) deliver(fetches kgo.Fetches) error {
	last := map[status.ID]*kgo.Record{}
	for record := range fetches.RecordsAll() {
		if r.full() {
			break
		}
		id := status.ID{Topic: record.Topic, Index: record.Partition}
		wanted, finished := r.span.advance(id, record.Offset)
		if finished {
			r.client.PauseFetchPartitions(map[string][]int32{id.Topic: {id.Index}})
		}
		if !wanted {
			continue
		}
		last[id] = record
		if !record.Attrs.IsControl() && (r.Keep == nil || r.Keep(record)) {
			if err := r.sink.Write(record); err != nil {
				return err
			}
			r.delivered++
		}
	}
	if err := r.sink.Flush(); err != nil {
		return err
	}
	for id, record := range last {
		r.span.marked(id)
		r.client.MarkCommitRecords(record)
	}
	return nil
}

// commit records what was delivered, and the start of each partition that has delivered nothing.
func (r *reader) commit(ctx context.Context, client *kgo.Client) (err error) {
	starts := map[string]map[int32]kgo.EpochOffset{}
	for _, id := range r.span.unmarked() {
		if offset, found := r.starts[id]; found {
			if starts[id.Topic] == nil {
				starts[id.Topic] = map[int32]kgo.EpochOffset{}
			}
			starts[id.Topic][id.Index] = kgo.EpochOffset{Epoch: -1, Offset: offset}
		}
	}
	if len(starts) > 0 {
		client.CommitOffsetsSync(ctx, starts, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, failure error) {
			err = failure
			if err != nil {
				return
			}
			for _, t := range response.Topics {
				for _, p := range t.Partitions {
					err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
				}
			}
		})
	}
	return cmp.Or(client.CommitMarkedOffsets(ctx), err)
}

// revoked commits before the next owner starts; the library does so only if it has no callback.
func (r *reader) revoked(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
	_ = r.commit(ctx, client) // at worst the next owner repeats some records
	r.span.released(ctx, client, partitions)
}

// failureOf ignores what the library recovers from by itself.
func failureOf(fetches kgo.Fetches) error {
	for _, f := range fetches.Errors() {
		if _, reset := errors.AsType[*kgo.ErrDataLoss](f.Err); reset || errors.Is(f.Err, context.DeadlineExceeded) || errors.Is(f.Err, context.Canceled) || isTransient(f.Err) {
			continue
		}
		if f.Topic == "" {
			return f.Err
		}
		return fmt.Errorf("reading %s-%d: %w", f.Topic, f.Partition, f.Err)
	}
	return nil
}
