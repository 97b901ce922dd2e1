package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
)

// AlterTopics plans new settings for topics, and a new number of partitions unless that is zero.
func (a Admin) AlterTopics(ctx context.Context, names []string, values Values, partitions int32) (Change, error) {
	snapshot, err := cluster.Read(ctx, a.Client, names...)
	if err != nil {
		return nil, err
	}
	edits, grows := newEdits(), false
	for _, topic := range snapshot.Topics {
		if len(values) > 0 {
			if err := a.planConfigs(ctx, edits, topicResource(topic.Name), values); err != nil {
				return nil, err
			}
		}
		if partitions > 0 && int(partitions) != len(topic.Partitions) {
			if err := a.planPartitions(ctx, edits, topic, partitions); err != nil {
				return nil, fmt.Errorf("topic %s: %w", topic.Name, err)
			}
			grows = true
		}
	}
	if grows {
		edits.Notes = append(edits.Notes, "With more partitions a key's new records may land in another partition than its old ones.")
	}
	return edits, nil
}

func (a Admin) planPartitions(ctx context.Context, edits *Edits, topic cluster.Topic, count int32) error {
	switch {
	case topic.Internal:
		return errors.New("brokers find each group and transaction by the number of its partitions, so that must not change")
	case int(count) < len(topic.Partitions):
		return fmt.Errorf("it has %d partitions, and partitions cannot be removed", len(topic.Partitions))
	}
	edits.Edits = append(edits.Edits, Edit{"topic " + topic.Name, "partitions", new(fmt.Sprint(len(topic.Partitions))), new(fmt.Sprint(count))})
	edits.add("the partitions of topic "+topic.Name, func(ctx context.Context) error {
		if err := a.createPartitions(ctx, topic.Name, count, false); err != nil {
			return err
		}
		return a.awaitEachBroker(ctx, func(broker kmsg.Requestor) bool {
			seen, err := cluster.Read(ctx, broker, topic.Name)
			all := seen.Partitions()
			return err != nil || len(all) >= int(count) && !slices.ContainsFunc(all[len(topic.Partitions):], func(p cluster.Partition) bool { return p.Leader < 0 })
		})
	})
	return a.createPartitions(ctx, topic.Name, count, true)
}

func (a Admin) createPartitions(ctx context.Context, topic string, count int32, validateOnly bool) error {
	request := &kmsg.CreatePartitionsRequest{
		TimeoutMillis: int32(a.Timeout.Milliseconds()), ValidateOnly: validateOnly, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: count}},
	}
	response, err := request.RequestWith(ctx, a.Client)
	if err != nil {
		return err
	}
	for _, result := range response.Topics {
		err = errors.Join(err, refusal(result.ErrorCode, result.ErrorMessage))
	}
	return err
}
