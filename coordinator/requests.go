package coordinator

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/plan"
)

// The controller serves these requests, in every version that Kafka 3.9 has. A
// broker that is not the controller, or stopped being it on the way, says so;
// the request may then have been applied or not.

// AlterPartition changes ISRs at their leader's request (KIP-497).
func (m *Membership) AlterPartition(ctx context.Context, request *kmsg.AlterPartitionRequest) *kmsg.AlterPartitionResponse {
	if response := m.controller.active().AlterPartition(ctx, request); response != nil {
		return response
	}
	return &kmsg.AlterPartitionResponse{Version: request.Version, ErrorCode: kerr.NotController.Code}
}

// AllocateProducerIDs gives a broker a block of producer ids that no other broker has (KIP-730).
func (m *Membership) AllocateProducerIDs(ctx context.Context, request *kmsg.AllocateProducerIDsRequest) *kmsg.AllocateProducerIDsResponse {
	if response := m.controller.active().AllocateProducerIDs(ctx, request); response != nil {
		return response
	}
	return &kmsg.AllocateProducerIDsResponse{Version: request.Version, ErrorCode: kerr.NotController.Code}
}

// ControlledShutdown moves a broker's leaderships away and lists those that
// nobody can take. As in Kafka, "not the controller" is STALE_CONTROLLER_EPOCH here.
func (m *Membership) ControlledShutdown(ctx context.Context, request *kmsg.ControlledShutdownRequest) *kmsg.ControlledShutdownResponse {
	if response := m.controller.active().ControlledShutdown(ctx, request); response != nil {
		return response
	}
	return &kmsg.ControlledShutdownResponse{Version: request.Version, ErrorCode: kerr.StaleControllerEpoch.Code}
}

// ElectLeaders runs preferred or unclean leader elections (KIP-460).
func (m *Membership) ElectLeaders(ctx context.Context, request *kmsg.ElectLeadersRequest) *kmsg.ElectLeadersResponse {
	if response := m.controller.active().ElectLeaders(ctx, request); response != nil {
		return response
	}
	return plan.RefuseElection(request, kerr.NotController)
}

// AlterPartitionAssignments starts, changes or cancels reassignments (KIP-455).
func (m *Membership) AlterPartitionAssignments(ctx context.Context, request *kmsg.AlterPartitionAssignmentsRequest) *kmsg.AlterPartitionAssignmentsResponse {
	if response := m.controller.active().AlterReassignments(ctx, request); response != nil {
		return response
	}
	return &kmsg.AlterPartitionAssignmentsResponse{Version: request.Version, ErrorCode: kerr.NotController.Code}
}

// ListPartitionReassignments reports the moves in progress.
func (m *Membership) ListPartitionReassignments(ctx context.Context, request *kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	if response := m.controller.active().ListReassignments(ctx, request); response != nil {
		return response
	}
	return &kmsg.ListPartitionReassignmentsResponse{Version: request.Version, ErrorCode: kerr.NotController.Code}
}
