package tocontroller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/coordinator/sched"
)

const (
	controlledShutdownVersion = 3
	// shutdownBackoff is the pause between attempts while followers catch up.
	shutdownBackoff = 250 * time.Millisecond
	// metadataWait bounds the wait for the UpdateMetadata that shows the new leaders.
	metadataWait = 2 * time.Second
)

// ControlledShutdown asks the controller to move this broker's leaderships to other replicas. It
// retries until they have moved, the remaining partitions have no other live replica, or ctx ends.
func ControlledShutdown(ctx context.Context, config Config) error {
	l := newChannel(config, "shutdown")
	defer l.Close()
	for len(l.Metadata.Image().Brokers) > 1 {
		if err := l.requestShutdown(ctx); err == nil || !sched.Sleep(ctx, shutdownBackoff) {
			return err
		}
	}
	return nil
}

func (l *channel) requestShutdown(ctx context.Context) error {
	reply, err := l.request(ctx, &kmsg.ControlledShutdownRequest{Version: controlledShutdownVersion, BrokerID: l.BrokerID, BrokerEpoch: l.BrokerEpoch()})
	if err != nil {
		return err
	}
	response := reply.(*kmsg.ControlledShutdownResponse)
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return err
	}
	// Wait to learn of the new leaders. Until then this broker would accept writes that they never see.
	ctx, cancel := context.WithTimeout(ctx, metadataWait)
	defer cancel()
	image, _ := l.Metadata.Await(ctx, func(image *metadata.Image) bool {
		return l.replicatedLeaderships(image) <= len(response.PartitionsRemaining)
	})
	for _, left := range response.PartitionsRemaining {
		p := image.Partition(left.Topic, left.Partition)
		if p != nil && slices.ContainsFunc(p.Replicas, func(id int32) bool { return id != l.BrokerID && image.Broker(id) != nil }) {
			return fmt.Errorf("no other replica of %s-%d is in sync", left.Topic, left.Partition)
		}
	}
	return nil
}

func (l *channel) replicatedLeaderships(image *metadata.Image) (count int) {
	for _, topic := range image.Topics() {
		for _, p := range topic.Partitions {
			if p.Leader == l.BrokerID && len(p.Replicas) > 1 {
				count++
			}
		}
	}
	return count
}
