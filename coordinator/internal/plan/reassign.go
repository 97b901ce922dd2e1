package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// AlterReassignments starts, redirects or cancels partition reassignments (KIP-455), version 0.
func (p *Planner) AlterReassignments(now time.Time, request *kmsg.AlterPartitionAssignmentsRequest) (*kmsg.AlterPartitionAssignmentsResponse, Effects) {
	response := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	response.Version = request.Version
	for _, asked := range request.Topics {
		results := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: asked.Topic}
		for _, move := range asked.Partitions {
			result := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: move.Partition}
			if refusal, reason := p.reassign(p.topics[asked.Topic].partition(move.Partition), move.Replicas, true); refusal != nil {
				result.ErrorCode, result.ErrorMessage = refusal.Code, &reason
			}
			results.Partitions = append(results.Partitions, result)
		}
		response.Topics = append(response.Topics, results)
	}
	return response, p.finish(now)
}

// ListReassignments reports the moves in progress, version 0.
func (p *Planner) ListReassignments(request *kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	wanted := map[*partition]bool{}
	for _, asked := range request.Topics {
		for _, index := range asked.Partitions {
			wanted[p.topics[asked.Topic].partition(index)] = true
		}
	}
	response := &kmsg.ListPartitionReassignmentsResponse{Version: request.Version}
	for part := range p.partitions() {
		if !part.Reassigning() || part.topic.deleting || (request.Topics != nil && !wanted[part]) {
			continue
		}
		if n := len(response.Topics); n == 0 || response.Topics[n-1].Topic != part.topic.name {
			response.Topics = append(response.Topics, kmsg.ListPartitionReassignmentsResponseTopic{Topic: part.topic.name})
		}
		last := &response.Topics[len(response.Topics)-1]
		last.Partitions = append(last.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
			Partition: part.index, Replicas: part.Replicas, AddingReplicas: part.Adding, RemovingReplicas: part.Removing,
		})
	}
	return response
}

func (part *partition) originalReplicas() []int32 { return difference(part.Replicas, part.Adding) }
func (part *partition) targetReplicas() []int32   { return difference(part.Replicas, part.Removing) }

// reassign moves a partition to target, or back to where it came from if that is nil.
func (p *Planner) reassign(part *partition, target []int32, onlyToLive bool) (refusal *kerr.Error, reason string) {
	switch {
	case target == nil && (part == nil || !part.Reassigning()):
		return kerr.NoReassignmentInProgress, "the partition is not being reassigned"
	case part == nil || part.topic.deleting:
		return kerr.UnknownTopicOrPartition, "the partition does not exist or is being deleted"
	case part.unreadable:
		return kerr.UnknownServerError, znode.StatePath(part.topic.name, part.index) + " cannot be read"
	case p.writeDenied(part.topic, part.index), p.writeDenied(part.topic, znode.WholeTopic):
		return kerr.UnknownServerError, "ZooKeeper refuses the controller's writes to " + znode.TopicPath(part.topic.name) + " or below it"
	case target == nil:
		target = part.originalReplicas()
	}
	if err := znode.CheckReplicas(target); err != nil {
		return kerr.InvalidReplicaAssignment, err.Error()
	}
	absent := filter(difference(target, part.originalReplicas()), func(id int32) bool { return p.brokers[id] == nil })
	if onlyToLive && len(absent) > 0 {
		return kerr.InvalidReplicaAssignment, fmt.Sprintf("broker %d is not alive", absent[0])
	}
	if slices.Equal(target, part.targetReplicas()) {
		return nil, ""
	}
	next := p.interimAssignment(part, slices.Clone(target))
	if growth := next.EncodedBytes(part.index) - part.EncodedBytes(part.index); growth > 0 && part.topic.bytes+growth > znode.MaxTopicBytes {
		return kerr.PolicyViolation, fmt.Sprintf("%s would pass the %d bytes that a znode can hold; ask again once the topic's other moves have finished",
			znode.TopicPath(part.topic.name), znode.MaxTopicBytes)
	}
	p.assign(part, next)
	p.updateLeaderAndISR(part, updateOptions{bumpEpoch: true})
	return nil, ""
}

func (part *partition) setAssignment(a znode.Assignment) {
	part.topic.bytes += a.EncodedBytes(part.index) - part.EncodedBytes(part.index)
	part.Assignment = a
}

// interimAssignment is the assignment that holds both the old replicas and the new.
func (p *Planner) interimAssignment(part *partition, target []int32) znode.Assignment {
	if !part.hasState {
		return znode.Assignment{Replicas: target}
	}
	origin := part.originalReplicas()
	replicas := union(target, origin)
	// Replicas added for an earlier target are dropped at once, unless the data may be on them alone.
	if !overlaps(p.eligible(part, part.state.ISR), replicas) {
		replicas = union(replicas, part.Replicas)
	}
	return znode.Assignment{Replicas: replicas, Adding: difference(replicas, origin), Removing: difference(replicas, target)}
}

// maybeCompleteReassignment drops the old replicas once all the new ones are in sync, and reports whether it did.
func (p *Planner) maybeCompleteReassignment(part *partition, inSync []int32) bool {
	if !part.Reassigning() || len(difference(part.targetReplicas(), inSync)) > 0 || p.writeDenied(part.topic, znode.WholeTopic) {
		return false
	}
	p.assign(part, znode.Assignment{Replicas: part.targetReplicas()})
	return true
}

func (p *Planner) assign(part *partition, next znode.Assignment) {
	dropped := difference(part.Replicas, next.Replicas)
	pending := p.pendingFor(part)
	pending.added = union(pending.added, difference(next.Replicas, part.Replicas))
	pending.stopped = difference(pending.stopped, next.Replicas)
	part.setAssignment(next)
	part.pendingDeletion, part.offlineReplicas = difference(part.pendingDeletion, next.Replicas), difference(part.offlineReplicas, dropped)
	if part.hasState {
		p.scheduleDeletion(part, dropped)
		for _, broker := range dropped {
			part.markDropped(broker, part.state.LeaderEpoch+1) // the caller raises the epoch
		}
	}
	p.markDroppedDirty(part.topic)
	if !slices.Contains(p.step.reassigned, part.topic) {
		p.step.reassigned = append(p.step.reassigned, part.topic)
	}
}

func (p *Planner) observeReassignment(seen Reassignment) {
	p.reassignment = seen
	for _, request := range seen.Requests {
		target := append([]int32{}, request.Replicas...) // the znode cannot cancel
		if refusal, reason := p.reassign(p.topics[request.Topic].partition(request.Partition), target, false); refusal != nil {
			p.warn("%s: %s-%d is skipped: %s", znode.ReassignmentPath, request.Topic, request.Partition, reason)
		}
	}
	if len(seen.Requests) == 0 {
		p.step.Writes.Reassignment = &seen
	}
}

// pruneReassignment takes finished and overruled moves out of the znode; old tools wait for it to go.
func (p *Planner) pruneReassignment() {
	if len(p.reassignment.Requests) == 0 {
		return
	}
	remaining := slices.DeleteFunc(slices.Clone(p.reassignment.Requests), func(request znode.PartitionRequest) bool {
		part := p.topics[request.Topic].partition(request.Partition)
		return part == nil || part.topic.deleting || !part.Reassigning() || !slices.Equal(part.targetReplicas(), request.Replicas)
	})
	if len(remaining) < len(p.reassignment.Requests) {
		p.step.Writes.Reassignment = &Reassignment{Requests: remaining, Version: p.reassignment.Version}
		p.reassignment = Reassignment{Requests: remaining, Version: p.reassignment.Version + 1}
	}
}
