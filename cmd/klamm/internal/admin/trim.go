package admin

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/broker/status"
)

// Trim is a Change that deletes the oldest records of a topic (KIP-107).
type Trim struct {
	steps
	Partitions []TrimmedPartition `json:"partitions"`
}

// TrimmedPartition has a partition's first offset before and after, and its end.
type TrimmedPartition struct {
	status.ID
	Was int64 `json:"was"`
	Now int64 `json:"now"`
	End int64 `json:"end"`
}

// TrimTopic plans to delete the records before a position, in those partitions or in all. The position
// is resolved here, so records that come later are never deleted.
func (a Admin) TrimTopic(ctx context.Context, name string, only []int32, before cluster.Position) (Change, error) {
	snapshot, err := cluster.Read(ctx, a.Client, name)
	if err != nil {
		return nil, err
	}
	topic, _ := snapshot.Topic(name)
	if topic.Internal {
		return nil, fmt.Errorf("topic %s cannot be trimmed: brokers keep the state of groups and transactions in it", name)
	}
	configs, _ := describe(ctx, a.Client, topicResource(name)) // trimming does not need the right to read them
	if policy := configs["cleanup.policy"].Value; policy != nil && !strings.Contains(*policy, "delete") {
		return nil, fmt.Errorf("topic %s cannot be trimmed: its cleanup.policy is %q, and must include delete", name, *policy)
	}
	partitions, err := topic.Only(only)
	if err != nil {
		return nil, err
	}
	bounds, err := cluster.ReadBounds(ctx, a.Client, partitions, cluster.End)
	if err != nil {
		return nil, err
	}
	starts, err := before.Resolve(ctx, a.Client, bounds)
	if err != nil {
		return nil, err
	}
	trim, offsets, total := &Trim{}, kadm.Offsets{}, int64(0)
	for _, p := range partitions {
		row := TrimmedPartition{p.ID, bounds.Start[p.ID], starts[p.ID], bounds.End[p.ID]}
		if row.Now > row.End {
			return nil, fmt.Errorf("%s ends at offset %d, before %d; to empty it, give --before end", p.ID, row.End, row.Now)
		}
		if row.Now > row.Was {
			offsets.AddOffset(name, p.Index, row.Now, -1)
		}
		trim.Partitions, total = append(trim.Partitions, row), total+row.Now-row.Was
	}
	if total > 0 {
		trim.question = fmt.Sprintf("Delete the records at %s of %s for good?", show.Count(total, "offset"), name)
		trim.add("trimming topic "+name, func(ctx context.Context) error { return a.deleteRecords(ctx, topic, offsets) })
	}
	return trim, nil
}

func (a Admin) deleteRecords(ctx context.Context, topic cluster.Topic, offsets kadm.Offsets) error {
	// The operator may have taken long to answer, and DeleteRecords goes by name.
	snapshot, err := cluster.Read(ctx, a.Client, topic.Name)
	if err != nil {
		return err
	}
	if now, _ := snapshot.Topic(topic.Name); now.ID != topic.ID {
		return fmt.Errorf("another topic has the name %s now, and nothing was deleted", topic.Name)
	}
	results, err := kadm.NewClient(a.Client).DeleteRecords(ctx, offsets)
	for _, result := range results.Sorted() {
		if err == nil && result.Err != nil {
			err = fmt.Errorf("partition %d: %w", result.Partition, result.Err)
		}
	}
	if err != nil {
		return fmt.Errorf("%w\n'klamm topic describe %s' shows where each partition starts now", err, topic.Name)
	}
	return nil
}

// Print writes a row for each partition.
func (t *Trim) Print(out io.Writer) {
	table := show.NewTable("PARTITION", "START WAS", "START NOW", "END", "DELETED")
	for _, p := range t.Partitions {
		table.Row(p.ID, p.Was, p.Now, p.End, p.Now-p.Was)
	}
	table.Write(out)
}
