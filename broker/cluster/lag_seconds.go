package cluster

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/coordinator/tagged"
)

// AddLagSeconds follows AddLag. What a leader does not tell stays unknown.
func AddLagSeconds(ctx context.Context, client *kgo.Client, groups []status.Group) {
	times := status.Times{}
	if query := status.WantedTimes(groups, nil); len(query) > 0 {
		for _, shard := range client.RequestSharded(ctx, query.Request()) {
			if shard.Err == nil {
				times.ReadResponse(query, shard.Resp.(*kmsg.ListOffsetsResponse))
			}
		}
	}
	for i := range groups {
		groups[i].SetLagSeconds(times, time.Now())
	}
}

// ReadRebalances asks a group's coordinator for its last rebalances. It returns nil if that does not tell.
func ReadRebalances(ctx context.Context, coordinator kmsg.Requestor, group string) []status.Rebalance {
	request := &kmsg.DescribeGroupsRequest{Groups: []string{group}}
	tagged.Rebalances.Set(&request.UnknownTags)
	response, err := request.RequestWith(ctx, coordinator)
	if err != nil || len(response.Groups) != 1 {
		return nil
	}
	if last := tagged.JSON[[]status.Rebalance](tagged.Rebalances, &response.Groups[0].UnknownTags); last != nil {
		return *last
	}
	return nil
}
