package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/sched"
)

// deliveryTimeout bounds how long a reply waits for brokers to hear of its effects.
const deliveryTimeout = time.Second

// Each method here returns nil if this controller could not commit its answer,
// which the caller turns into NOT_CONTROLLER. The request may still have been
// applied. A nil Controller always answers so.

// AlterPartition changes ISRs at their leader's request (KIP-497).
func (c *Controller) AlterPartition(ctx context.Context, request *kmsg.AlterPartitionRequest) *kmsg.AlterPartitionResponse {
	var leader plan.Broker
	response, result := serve(ctx, c, event{}, func(ctx context.Context, p *plan.Planner, now time.Time) (*kmsg.AlterPartitionResponse, plan.Effects, error) {
		leader, _ = p.Broker(request.BrokerID)
		return planned((*plan.Planner).AlterPartition, request)(ctx, p, now)
	})
	if response != nil && leader.ReportsInventory {
		rewind.SetPosition(&response.UnknownTags, result.origin)
	}
	return response
}

// ControlledShutdown answers once the other brokers have taken over, since the
// one that is leaving may be the controller's own.
func (c *Controller) ControlledShutdown(ctx context.Context, request *kmsg.ControlledShutdownRequest) *kmsg.ControlledShutdownResponse {
	return moveLeaders(ctx, c, planned((*plan.Planner).ControlledShutdown, request))
}

// ElectLeaders answers once the brokers know the new leaders.
func (c *Controller) ElectLeaders(ctx context.Context, request *kmsg.ElectLeadersRequest) *kmsg.ElectLeadersResponse {
	return moveLeaders(ctx, c, planned((*plan.Planner).ElectLeaders, request))
}

// AlterReassignments starts or cancels the moves of partitions (KIP-455).
func (c *Controller) AlterReassignments(ctx context.Context, request *kmsg.AlterPartitionAssignmentsRequest) *kmsg.AlterPartitionAssignmentsResponse {
	return moveLeaders(ctx, c, planned((*plan.Planner).AlterReassignments, request))
}

// ListReassignments reports the moves in progress.
func (c *Controller) ListReassignments(ctx context.Context, request *kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	response, _ := serve(ctx, c, event{}, func(_ context.Context, p *plan.Planner, _ time.Time) (*kmsg.ListPartitionReassignmentsResponse, plan.Effects, error) {
		return p.ListReassignments(request), plan.Effects{}, nil
	})
	return response
}

// AllocateProducerIDs hands out the next block of producer ids (KIP-730).
func (c *Controller) AllocateProducerIDs(ctx context.Context, request *kmsg.AllocateProducerIDsRequest) *kmsg.AllocateProducerIDsResponse {
	response, _ := serve(ctx, c, event{}, func(ctx context.Context, p *plan.Planner, _ time.Time) (*kmsg.AllocateProducerIDsResponse, plan.Effects, error) {
		response, err := c.allocate(ctx, p, request)
		return response, plan.Effects{}, err
	})
	return response
}

func (c *Controller) allocate(ctx context.Context, p *plan.Planner, request *kmsg.AllocateProducerIDsRequest) (*kmsg.AllocateProducerIDsResponse, error) {
	response := &kmsg.AllocateProducerIDsResponse{Version: request.Version}
	switch b, registered := p.Broker(request.BrokerID); {
	case !registered:
		response.ErrorCode = kerr.BrokerIDNotRegistered.Code
		return response, nil
	case b.Epoch != request.BrokerEpoch:
		response.ErrorCode = kerr.StaleBrokerEpoch.Code
		return response, nil
	}
	start, err := c.claimProducerIDs(ctx, request.BrokerID)
	if errors.Is(err, errMalformed) || session.IsPermanent(err) {
		c.logger.Error().Str("path", znode.ProducerIDBlockPath).Err(err).Msg("cannot hand out producer ids")
		response.ErrorCode = kerr.UnknownServerError.Code
		return response, nil
	}
	response.ProducerIDStart, response.ProducerIDLen = start, znode.ProducerIDBlockSize
	return response, err
}

var errMalformed = errors.New("the znode is malformed")

// claimProducerIDs starts over if it loses the block to a Java broker before 3.0, which takes its own.
func (c *Controller) claimProducerIDs(ctx context.Context, broker int32) (int64, error) {
	for {
		node, err := c.store.session.Get(ctx, znode.ProducerIDBlockPath)
		if err != nil {
			return 0, err
		}
		start, record, err := znode.NextProducerIDBlock(node.Data, broker, rewind.FirstProducerID(sched.Now(ctx)))
		if err != nil {
			return 0, fmt.Errorf("%w: %w", errMalformed, err)
		}
		err = c.store.write(ctx, [][]session.Op{{session.Put(znode.ProducerIDBlockPath, record, node)}})
		if failed, isOpError := errors.AsType[*session.OpError](err); !isOpError || failed.Index < fenceOps || !errors.Is(err, session.ErrBadVersion) {
			return start, err
		}
	}
}

type handler[Response any] func(context.Context, *plan.Planner, time.Time) (*Response, plan.Effects, error)

func planned[Request, Response any](method func(*plan.Planner, time.Time, Request) (*Response, plan.Effects), request Request) handler[Response] {
	return func(_ context.Context, p *plan.Planner, now time.Time) (*Response, plan.Effects, error) {
		response, effects := method(p, now, request)
		return response, effects, nil
	}
}

// moveLeaders serves a request that changes leaders, and waits a moment for the brokers to hear of them.
func moveLeaders[Response any](ctx context.Context, c *Controller, handle handler[Response]) *Response {
	response, result := serve(ctx, c, event{movesLeaders: true}, handle)
	awaitDelivery(ctx, result.delivered)
	return response
}

func serve[Response any](ctx context.Context, c *Controller, e event, handle handler[Response]) (*Response, outcome) {
	if c == nil {
		return nil, outcome{}
	}
	var response *Response
	e.outcome = &outcome{done: make(chan struct{})}
	e.process = func(ctx context.Context, p *plan.Planner, now time.Time) (effects plan.Effects, err error) {
		response, effects, err = handle(ctx, p, now)
		return effects, err
	}
	if !c.events.Send(ctx, e, c.done) {
		return nil, outcome{}
	}
	sched.Wait(ctx, sched.Forever, e.outcome.done, c.done)
	select {
	case <-e.outcome.done:
		if e.outcome.committed {
			return response, *e.outcome
		}
	default:
	}
	return nil, outcome{}
}

func awaitDelivery(ctx context.Context, delivered []<-chan struct{}) {
	deadline := sched.Now(ctx).Add(deliveryTimeout)
	for _, done := range delivered {
		if sched.Wait(ctx, sched.Until(ctx, deadline), done) != 0 {
			return
		}
	}
}
