package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/log"
)

// alterReplicaLogDirs begins to move replicas between this broker's dirs.
type alterReplicaLogDirs struct {
	logs     *log.Manager
	metadata *metadata.Cache
}

func (h alterReplicaLogDirs) serve(request *kmsg.AlterReplicaLogDirsRequest) *kmsg.AlterReplicaLogDirsResponse {
	response := kmsg.NewPtrAlterReplicaLogDirsResponse()
	for _, dir := range request.Dirs {
		for _, topic := range dir.Topics {
			out := kmsg.AlterReplicaLogDirsResponseTopic{Topic: topic.Topic}
			for _, index := range distinct(topic.Partitions, func(index int32) int32 { return index }) {
				err := h.move(log.TopicPartition{Topic: topic.Topic, Partition: index}, dir.Dir)
				out.Partitions = append(out.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: index, ErrorCode: errcode.Of(err)})
			}
			response.Topics = append(response.Topics, out)
		}
	}
	return response
}

// move answers REPLICA_NOT_AVAILABLE for a replica that is yet to come, which the
// reassignment tool takes as "asked too early": it will be made in that dir.
func (h alterReplicaLogDirs) move(id log.TopicPartition, dir string) error {
	if err := metadata.CheckTopicName(id.Topic); err != nil {
		return err
	}
	if h.logs.Get(id) == nil && h.metadata.Image().Partition(id.Topic, id.Partition) == nil {
		return kerr.UnknownTopicOrPartition
	}
	exists, err := h.logs.Move(id, dir)
	if err == nil && !exists {
		return kerr.ReplicaNotAvailable
	}
	return err
}
