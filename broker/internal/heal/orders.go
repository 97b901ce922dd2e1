package heal

import (
	"context"
	"fmt"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/log"
)

// Execute carries out an operator's command.
func (h *Healer) Execute(ctx context.Context, order damage.Order) (outcome damage.Outcome) {
	id := log.TopicPartition{Topic: order.Topic, Partition: order.Partition}
	var err error
	switch order.Action {
	case damage.Acknowledge:
		outcome.Report = h.Incidents.Acknowledge()
	case damage.Skip:
		outcome.Report, err = h.skip(ctx, id)
	case damage.Verify:
		outcome.Segment, err = h.verify(ctx, id, order)
	default:
		err = fmt.Errorf("this broker does not know the action %.100q", order.Action)
	}
	if err != nil {
		outcome.Error = err.Error()
	}
	return outcome
}

func (h *Healer) verify(ctx context.Context, id log.TopicPartition, order damage.Order) (damage.Segment, error) {
	found, err := h.Logs.Scrub(ctx, id, order.Offset, log.Extent{From: order.From, To: order.To})
	return damage.Segment{
		Next: found.Next, Start: found.Log.From, End: found.Log.To, Bytes: found.Bytes,
		Digest: found.Digest, Compacted: found.Compacted, Damaged: found.Damaged,
	}, err
}
