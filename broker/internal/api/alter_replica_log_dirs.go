package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/clients"
	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/coordinator/maintenance"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

func alterReplicaLogDirsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.AlterReplicaLogDirs, maxVersion: 2, maxBytes: maxDefaultRequestBytes,
		authorize: onCluster(acl.Alter, refuseAlterReplicaLogDirs),
		serve:     answer(alterReplicaLogDirs{p.Logs, p.Metadata, p.Healer.Execute, p.orderRequestLog, p.orderMaintenance}.serve),
	}
}

// alterReplicaLogDirs starts moving replicas between this broker's log dirs (KIP-113).
type alterReplicaLogDirs struct {
	logs     *log.Manager
	metadata *metadata.Cache
	execute  func(context.Context, damage.Order) damage.Outcome
	orderLog func(context.Context, clients.LogOrder) clients.LogOutcome
	maintain func(context.Context, maintenance.Order) maintenance.Outcome
}

func (h alterReplicaLogDirs) serve(ctx context.Context, request *kmsg.AlterReplicaLogDirsRequest) *kmsg.AlterReplicaLogDirsResponse {
	response := kmsg.NewPtrAlterReplicaLogDirsResponse()
	if order := tagged.JSON[damage.Order](tagged.DamageOrder, &request.UnknownTags); order != nil {
		outcome := h.execute(ctx, *order)
		if order.Action != damage.Verify {
			for _, i := range outcome.Report.Incidents {
				audit.Record(ctx, audit.Change{Action: "damage." + string(order.Action), Resource: i.Topic, Old: i}, nil)
			}
		}
		tagged.DamageOrder.SetJSON(&response.UnknownTags, outcome)
	}
	if order := tagged.JSON[clients.LogOrder](tagged.RequestLogOrder, &request.UnknownTags); order != nil {
		tagged.RequestLogOrder.SetJSON(&response.UnknownTags, h.orderLog(ctx, *order))
	}
	if order := tagged.JSON[maintenance.Order](tagged.MaintenanceOrder, &request.UnknownTags); order != nil {
		tagged.MaintenanceOrder.SetJSON(&response.UnknownTags, h.maintain(ctx, *order))
	}
	var moved audit.Partitions
	for _, dir := range request.Dirs {
		for _, topic := range dir.Topics {
			out := kmsg.AlterReplicaLogDirsResponseTopic{Topic: topic.Topic}
			for _, index := range distinct(topic.Partitions, func(index int32) int32 { return index }) {
				err := h.move(log.TopicPartition{Topic: topic.Topic, Partition: index}, dir.Dir, &moved)
				out.Partitions = append(out.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: index, ErrorCode: errcode.Of(err)})
			}
			response.Topics = append(response.Topics, out)
		}
	}
	moved.Record(ctx, "log-dir.move", "", nil)
	return response
}

// move answers REPLICA_NOT_AVAILABLE for a replica that is yet to come, which the
// reassignment tool takes as "asked too early": it will be made in that dir.
func (h alterReplicaLogDirs) move(id log.TopicPartition, dir string, moved *audit.Partitions) error {
	if err := metadata.CheckTopicName(id.Topic); err != nil {
		return err
	}
	if h.logs.Get(id) == nil && h.metadata.Image().Partition(id.Topic, id.Partition) == nil {
		return kerr.UnknownTopicOrPartition
	}
	var old any
	if l := h.logs.Get(id); l != nil {
		old = l.LogDir()
	}
	exists, err := h.logs.Move(id, dir)
	if err == nil {
		moved.Add(id.Topic, id.Partition, old, dir)
	}
	if err == nil && !exists {
		return kerr.ReplicaNotAvailable
	}
	return err
}

func refuseAlterReplicaLogDirs(request *kmsg.AlterReplicaLogDirsRequest, err error) *kmsg.AlterReplicaLogDirsResponse {
	response := kmsg.NewPtrAlterReplicaLogDirsResponse()
	refusal := "this needs Alter on the cluster (" + errcode.Kafka(err).Message + ")"
	if tagged.RequestLogOrder.IsSet(&request.UnknownTags) {
		tagged.RequestLogOrder.SetJSON(&response.UnknownTags, clients.LogOutcome{Error: refusal})
	}
	if tagged.MaintenanceOrder.IsSet(&request.UnknownTags) {
		tagged.MaintenanceOrder.SetJSON(&response.UnknownTags, maintenance.Outcome{Error: refusal})
	}
	if tagged.DamageOrder.IsSet(&request.UnknownTags) {
		tagged.DamageOrder.SetJSON(&response.UnknownTags, damage.Outcome{Error: refusal})
	}
	for _, dir := range request.Dirs {
		for _, t := range dir.Topics {
			out := kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				out.Partitions = append(out.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: index, ErrorCode: errcode.Of(err)})
			}
			response.Topics = append(response.Topics, out)
		}
	}
	return response
}
