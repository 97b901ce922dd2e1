package tocontroller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/coordinator/sched"
)

// producerIDWait is how long a producer waits for a block before it is told to retry.
const producerIDWait = 2 * time.Second

// ProducerIDs hands out the ids of blocks that the controller grants.
type ProducerIDs struct {
	channel
	// lock guards next and end. It is a channel so that a waiter can give up.
	lock      chan struct{}
	next, end int64
}

// NewProducerIDs returns a source that asks for its first block when first used.
func NewProducerIDs(config Config) *ProducerIDs {
	return &ProducerIDs{channel: newChannel(config, "producer-ids"), lock: make(chan struct{}, 1)}
}

// Next returns an id that no producer in the cluster has had. If the controller grants no block in time
// it returns COORDINATOR_LOAD_IN_PROGRESS, which producers retry.
func (p *ProducerIDs) Next(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, producerIDWait)
	defer cancel()
	select {
	case p.lock <- struct{}{}:
		defer func() { <-p.lock }()
	case <-ctx.Done():
		return -1, kerr.CoordinatorLoadInProgress
	}
	for p.next == p.end {
		if err := p.allocate(ctx); err != nil && !sched.Sleep(ctx, retryBackoff) {
			p.Logger.Warn().Err(err).Msg("cannot get producer ids from the controller")
			return -1, errcode.New(kerr.CoordinatorLoadInProgress, "no producer ids: %v", err)
		}
	}
	p.next++
	return p.next - 1, nil
}

func (p *ProducerIDs) allocate(ctx context.Context) error {
	reply, err := p.request(ctx, &kmsg.AllocateProducerIDsRequest{BrokerID: p.BrokerID, BrokerEpoch: p.BrokerEpoch()})
	if errors.Is(err, wire.ErrNotServed) {
		claimed := kmsg.NewPtrAllocateProducerIDsResponse()
		claimed.ProducerIDStart, claimed.ProducerIDLen, err = p.ZooKeeper.ClaimProducerIDs(ctx, p.BrokerID)
		reply = claimed
	}
	if err != nil {
		return err
	}
	block := reply.(*kmsg.AllocateProducerIDsResponse)
	if err := kerr.ErrorForCode(block.ErrorCode); err != nil {
		return err
	}
	if block.ProducerIDStart < p.end || block.ProducerIDLen <= 0 {
		return fmt.Errorf("the controller granted %d ids from %d, though we have used those below %d", block.ProducerIDLen, block.ProducerIDStart, p.end)
	}
	p.next, p.end = block.ProducerIDStart, block.ProducerIDStart+int64(block.ProducerIDLen)
	return nil
}
