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
	for r := range p.partitions() {
		if !r.Reassigning() || r.topic.deleting || (request.Topics != nil && !wanted[r]) {
			continue
		}
		if n := len(response.Topics); n == 0 || response.Topics[n-1].Topic != r.topic.name {
			response.Topics = append(response.Topics, kmsg.ListPartitionReassignmentsResponseTopic{Topic: r.topic.name})
		}
		last := &response.Topics[len(response.Topics)-1]
		last.Partitions = append(last.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
			Partition: r.index, Replicas: r.Replicas, AddingReplicas: r.Adding, RemovingReplicas: r.Removing,
		})
	}
	return response
}

func (r *partition) originalReplicas() []int32 { return difference(r.Replicas, r.Adding) }
func (r *partition) targetReplicas() []int32   { return difference(r.Replicas, r.Removing) }

// reassign moves a partition to target, or back to where it came from if that is nil.
func (p *Planner) reassign(r *partition, target []int32, onlyToLive bool) (refusal *kerr.Error, reason string) {
	switch {
	case target == nil && (r == nil || !r.Reassigning()):
		return kerr.NoReassignmentInProgress, "the partition is not being reassigned"
	case r == nil || r.topic.deleting:
		return kerr.UnknownTopicOrPartition, "the partition does not exist or is being deleted"
	case r.unreadable:
		return kerr.UnknownServerError, znode.StatePath(r.topic.name, r.index) + " cannot be read"
	case p.writeDenied(r.topic, r.index), p.writeDenied(r.topic, znode.WholeTopic):
		return kerr.UnknownServerError, "ZooKeeper refuses the controller's writes to " + znode.TopicPath(r.topic.name) + " or below it"
	case target == nil:
		target = r.originalReplicas()
	}
	if err := znode.CheckReplicas(target); err != nil {
		return kerr.InvalidReplicaAssignment, err.Error()
	}
	absent := filter(difference(target, r.originalReplicas()), func(id int32) bool { return p.brokers[id] == nil })
	if onlyToLive && len(absent) > 0 {
		return kerr.InvalidReplicaAssignment, fmt.Sprintf("broker %d is not alive", absent[0])
	}
	if slices.Equal(target, r.targetReplicas()) {
		return nil, ""
	}
	next := p.interimAssignment(r, slices.Clone(target))
	if growth := next.EncodedBytes(r.index) - r.EncodedBytes(r.index); growth > 0 && r.topic.bytes+growth > znode.MaxTopicBytes {
		return kerr.PolicyViolation, fmt.Sprintf("%s would pass the %d bytes that a znode can hold; ask again once the topic's other moves have finished",
			znode.TopicPath(r.topic.name), znode.MaxTopicBytes)
	}
	p.assign(r, next)
	p.reconcile(r, reconcileOptions{bumpEpoch: true})
	return nil, ""
}

func (r *partition) setAssignment(a znode.Assignment) {
	r.topic.bytes += a.EncodedBytes(r.index) - r.EncodedBytes(r.index)
	r.Assignment = a
}

// interimAssignment is the assignment that holds both the old replicas and the new.
func (p *Planner) interimAssignment(r *partition, target []int32) znode.Assignment {
	if !r.hasState {
		return znode.Assignment{Replicas: target}
	}
	origin := r.originalReplicas()
	replicas := union(target, origin)
	// Replicas added for an earlier target are dropped at once, unless the data may be on them alone.
	if !overlaps(p.eligible(r, r.state.ISR), replicas) {
		replicas = union(replicas, r.Replicas)
	}
	return znode.Assignment{Replicas: replicas, Adding: difference(replicas, origin), Removing: difference(replicas, target)}
}

// completeReassignment drops the old replicas once all the new ones are in sync, and reports whether it did.
func (p *Planner) completeReassignment(r *partition, inSync []int32) bool {
	if !r.Reassigning() || len(difference(r.targetReplicas(), inSync)) > 0 || p.writeDenied(r.topic, znode.WholeTopic) {
		return false
	}
	p.assign(r, znode.Assignment{Replicas: r.targetReplicas()})
	return true
}

func (p *Planner) assign(r *partition, next znode.Assignment) {
	dropped := difference(r.Replicas, next.Replicas)
	pending := p.pendingFor(r)
	pending.added = union(pending.added, difference(next.Replicas, r.Replicas))
	pending.stopped = difference(pending.stopped, next.Replicas)
	r.setAssignment(next)
	r.pendingDeletion, r.failed = difference(r.pendingDeletion, next.Replicas), difference(r.failed, dropped)
	if r.hasState {
		p.scheduleDeletion(r, dropped)
		for _, broker := range dropped {
			r.markDropped(broker, r.state.LeaderEpoch+1) // the caller raises the epoch
		}
	}
	p.markDroppedDirty(r.topic)
	if !slices.Contains(p.step.reassigned, r.topic) {
		p.step.reassigned = append(p.step.reassigned, r.topic)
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
		r := p.topics[request.Topic].partition(request.Partition)
		return r == nil || r.topic.deleting || !r.Reassigning() || !slices.Equal(r.targetReplicas(), request.Replicas)
	})
	if len(remaining) < len(p.reassignment.Requests) {
		p.step.Writes.Reassignment = &Reassignment{Requests: remaining, Version: p.reassignment.Version}
		p.reassignment = Reassignment{Requests: remaining, Version: p.reassignment.Version + 1}
	}
}
