package controller

import (
	"context"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/sched"
)

const requestTimeout = 30 * time.Second

// sender is the goroutine of a brokerChannel. It hands each response to the controller's loop.
type sender struct {
	peer     Peer
	klamm    bool
	protocol interbroker.Protocol
	events   *sched.Queue[event]
	logger   zerolog.Logger
}

func (s sender) run(ctx context.Context, queue *sched.Queue[requestBatch]) {
	defer s.peer.Close()
	for sched.Wait(ctx, sched.Forever, queue.Ready()) == 0 {
		batch := queue.Take()
		for _, m := range batch.messages {
			s.deliver(ctx, m)
		}
		close(batch.done)
	}
	queue.Drain(func(dropped requestBatch) { close(dropped.done) })
}

func (s sender) deliver(ctx context.Context, m plan.Message) {
	var answer func(*plan.Planner, time.Time) plan.Effects
	if m.Request == nil {
		ends := s.queryLogEnds(ctx, m.LogEndQueries)
		answer = func(p *plan.Planner, now time.Time) plan.Effects { return p.OnLogEnds(now, m, ends) }
	} else {
		response := s.request(ctx, m.Request)
		if err := kerr.ErrorForCode(errorCode(response)); err != nil {
			s.logger.Warn().Err(err).Msgf("a broker refused the controller's %s", kmsg.NameForKey(m.Request.Key()))
		}
		answer = func(p *plan.Planner, now time.Time) plan.Effects { return p.OnResponse(now, m, response) }
	}
	if ctx.Err() != nil {
		return
	}
	s.events.Send(ctx, event{process: func(_ context.Context, p *plan.Planner, now time.Time) (plan.Effects, error) {
		return answer(p, now), nil
	}}, nil)
}

// request tries until it has a response, or returns nil when ctx ends.
func (s sender) request(ctx context.Context, request kmsg.Request) kmsg.Response {
	backoff := session.Backoff{Limit: 250 * time.Millisecond}
	for attempt := 0; ctx.Err() == nil; attempt++ {
		bounded, cancel := sched.WithTimeout(ctx, requestTimeout)
		response, err := s.peer.Request(bounded, request)
		cancel()
		if err == nil && errorCode(response) == kerr.ClusterAuthorizationFailed.Code {
			err = kerr.ClusterAuthorizationFailed // retry until the ACLs allow it
		}
		if err == nil {
			return response
		}
		if attempt%256 == 0 && ctx.Err() == nil {
			s.reportFailure(ctx, err)
		}
		sched.Sleep(ctx, backoff.Next())
	}
	return nil
}

// reportFailure looks for the cause, since a Java broker only hangs up on a version that it does not know.
func (s sender) reportFailure(ctx context.Context, failure error) {
	if served := s.apiVersions(ctx); served != nil {
		if err := s.protocol.CheckServed(served); err != nil {
			s.logger.Error().Err(err).Stringer("protocol", s.protocol).
				Msg("a Java broker is too old for this cluster, and cannot take part; replace it with klamm, or with a Kafka that has the cluster's protocol")
			return
		}
	}
	s.logger.Warn().Err(failure).Msg("the controller cannot reach a broker, and keeps trying")
}

// apiVersions returns nil unless the broker is a Java one that answers.
func (s sender) apiVersions(ctx context.Context) *kmsg.ApiVersionsResponse {
	if s.klamm {
		return nil
	}
	ctx, cancel := sched.WithTimeout(ctx, deliveryTimeout)
	defer cancel()
	response, _ := s.peer.Request(ctx, &kmsg.ApiVersionsRequest{})
	served, _ := response.(*kmsg.ApiVersionsResponse)
	if served == nil || served.ErrorCode != 0 {
		return nil
	}
	return served
}

func errorCode(response kmsg.Response) int16 {
	switch response := response.(type) {
	case *kmsg.LeaderAndISRResponse:
		return response.ErrorCode
	case *kmsg.UpdateMetadataResponse:
		return response.ErrorCode
	case *kmsg.StopReplicaResponse:
		return response.ErrorCode
	default:
		return 0
	}
}
