package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/log"
)

// newLeadersWait is how long the log of an election waits to learn the new leaders.
const newLeadersWait = time.Second

func (p *parts) reassign(ctx context.Context, request *kmsg.AlterPartitionAssignmentsRequest) *kmsg.AlterPartitionAssignmentsResponse {
	before, wasController := p.Metadata.Image(), p.Member.IsController()
	response := p.Member.AlterPartitionAssignments(ctx, request)
	err := kerr.ErrorForCode(response.ErrorCode)
	if wasController && response.ErrorCode == kerr.NotController.Code {
		err = audit.ErrInDoubt
	}
	var moved audit.Partitions
	for t, topic := range request.Topics {
		for i, asked := range topic.Partitions {
			if response.ErrorCode == 0 && response.Topics[t].Partitions[i].ErrorCode != 0 {
				continue
			}
			var old, target any = audit.Unknown, asked.Replicas
			if state := before.Partition(topic.Topic, asked.Partition); state != nil {
				old = state.Replicas
			}
			if asked.Replicas == nil {
				target = "cancelled"
			}
			moved.Add(topic.Topic, asked.Partition, old, target)
		}
	}
	moved.Record(ctx, "replicas.reassign", "", err)
	return response
}

func (p *parts) electLeaders(ctx context.Context, request *kmsg.ElectLeadersRequest) *kmsg.ElectLeadersResponse {
	before, wasController := p.Metadata.Image(), p.Member.IsController()
	response := p.Member.ElectLeaders(ctx, request)
	leaderOf := func(image *metadata.Image, id log.TopicPartition) any {
		if state := image.Partition(id.Topic, id.Partition); state != nil {
			return state.Leader
		}
		return audit.Unknown
	}
	var elected []log.TopicPartition
	var changes, doubtful audit.Partitions
	for _, t := range response.Topics {
		for _, result := range t.Partitions {
			id := log.TopicPartition{Topic: t.Topic, Partition: result.Partition}
			if result.ErrorCode == 0 {
				elected = append(elected, id)
			} else if wasController && result.ErrorCode == kerr.NotController.Code {
				doubtful.Add(id.Topic, id.Partition, leaderOf(before, id), audit.Unknown)
			}
		}
	}
	wait, cancel := context.WithTimeout(ctx, newLeadersWait)
	defer cancel()
	awaited := elected
	after, _ := p.Metadata.Await(wait, func(image *metadata.Image) bool {
		for len(awaited) > 0 && leaderOf(image, awaited[0]) != leaderOf(before, awaited[0]) {
			awaited = awaited[1:]
		}
		return len(awaited) == 0
	})
	for _, id := range elected {
		old, leader := leaderOf(before, id), leaderOf(after, id)
		if leader == old {
			leader = audit.Unknown
		}
		changes.Add(id.Topic, id.Partition, old, leader)
	}
	action := "leader.elect-preferred"
	if request.ElectionType != 0 {
		action = "leader.elect-unclean"
	}
	changes.Record(ctx, action, "", nil)
	doubtful.Record(ctx, action, "", audit.ErrInDoubt)
	return response
}
