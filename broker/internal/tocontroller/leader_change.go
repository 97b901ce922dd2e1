package tocontroller

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/coordinator/leaderchange"
)

// LeaderChangeSender asks the controller to change partitions' leaders. See package leaderchange.
type LeaderChangeSender struct{ channel }

// NewLeaderChangeSender returns a sender that has not connected yet.
func NewLeaderChangeSender(config Config) *LeaderChangeSender {
	return &LeaderChangeSender{newChannel(config, "appeals")}
}

// Send sends the requests without retrying, and returns a result for each, in order.
func (a *LeaderChangeSender) Send(ctx context.Context, requests []leaderchange.Request) (results []leaderchange.Result, _ error) {
	for batch := range slices.Chunk(requests, maxProposals) {
		request := kmsg.NewPtrAlterPartitionRequest()
		request.Version, request.BrokerID, request.BrokerEpoch = alterPartitionVersion, a.BrokerID, a.BrokerEpoch()
		leaderchange.SetRequests(request, batch)
		reply, err := a.request(ctx, request)
		if errors.Is(err, wire.ErrNotServed) {
			reply, err = kmsg.NewPtrAlterPartitionResponse(), nil // as from any Java controller
		}
		if err != nil {
			return nil, err
		}
		response := reply.(*kmsg.AlterPartitionResponse)
		if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
			return nil, err
		}
		results = append(results, leaderchange.Results(response, len(batch))...)
	}
	return results, nil
}
