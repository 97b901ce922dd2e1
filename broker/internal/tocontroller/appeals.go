package tocontroller

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/appeal"
)

// Appeals asks the controller for other leaders.
type Appeals struct{ link }

// NewAppeals returns a sender that has not connected yet.
func NewAppeals(config Config) *Appeals { return &Appeals{newLink(config, "appeals")} }

// Send asks once, and returns a ruling for each appeal.
func (a *Appeals) Send(ctx context.Context, appeals []appeal.Appeal) (rulings []appeal.Ruling, _ error) {
	for batch := range slices.Chunk(appeals, maxProposals) {
		request := kmsg.NewPtrAlterPartitionRequest()
		request.Version, request.BrokerID, request.BrokerEpoch = alterPartitionVersion, a.BrokerID, a.BrokerEpoch()
		appeal.Attach(request, batch)
		reply, err := a.request(ctx, request)
		if err != nil {
			return nil, err
		}
		response := reply.(*kmsg.AlterPartitionResponse)
		if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
			return nil, err
		}
		rulings = append(rulings, appeal.Rulings(response, len(batch))...)
	}
	return rulings, nil
}
