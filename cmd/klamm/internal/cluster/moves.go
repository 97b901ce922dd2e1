package cluster

import (
	"context"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Move is a reassignment under way.
type Move struct{ From, To []int32 }

// ReadMoves asks the controller for the reassignments under way.
func ReadMoves(ctx context.Context, client *kgo.Client) (map[ID]Move, error) {
	request := kmsg.NewPtrListPartitionReassignmentsRequest()
	request.TimeoutMillis = 5000
	response, err := request.RequestWith(ctx, client)
	if err == nil {
		err = Refusal(kerr.ErrorForCode(response.ErrorCode), Text(response.ErrorMessage))
	}
	if err != nil {
		return nil, fmt.Errorf("listing reassignments: %w", err)
	}
	moves := map[ID]Move{}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			moves[ID{t.Topic, p.Partition}] = Move{Without(p.Replicas, p.AddingReplicas), Without(p.Replicas, p.RemovingReplicas)}
		}
	}
	return moves, nil
}

// TopicNumbers reads one numeric setting of those topics, leaving out any that cannot be read.
func TopicNumbers(ctx context.Context, client *kgo.Client, key string, topics ...string) map[string]int {
	numbers := map[string]int{}
	described, _ := kadm.NewClient(client).DescribeTopicConfigs(ctx, topics...)
	for _, topic := range described {
		for _, config := range topic.Configs {
			if n, err := strconv.Atoi(config.MaybeValue()); config.Key == key && err == nil {
				numbers[topic.Name] = n
			}
		}
	}
	return numbers
}
