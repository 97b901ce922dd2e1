package cluster

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/status"
)

// Move is a reassignment under way.
type Move struct{ From, To []int32 }

// ReadMoves asks the controller for the reassignments under way.
func ReadMoves(ctx context.Context, controller kmsg.Requestor) (map[status.ID]Move, error) {
	request := kmsg.NewPtrListPartitionReassignmentsRequest()
	request.TimeoutMillis = 5000
	response, err := request.RequestWith(ctx, controller)
	if err == nil {
		err = WithMessage(kerr.ErrorForCode(response.ErrorCode), Text(response.ErrorMessage))
	}
	if err != nil {
		return nil, fmt.Errorf("listing reassignments: %w", err)
	}
	moves := map[status.ID]Move{}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			moves[status.ID{Topic: t.Topic, Index: p.Partition}] = Move{Without(p.Replicas, p.AddingReplicas), Without(p.Replicas, p.RemovingReplicas)}
		}
	}
	return moves, nil
}

// Health returns the partition's health, given the reassignments under way. Its MinISR is unknown.
func (p Partition) Health(moves map[status.ID]Move) status.Health {
	h := status.Health{Offline: p.Leader < 0, Replicas: len(p.Replicas), ISR: len(p.ISR)}
	if move, moving := moves[p.ID]; moving {
		h.Adding = len(Without(move.To, move.From))
		h.Replicas = len(move.From) + h.Adding
	}
	return h
}
