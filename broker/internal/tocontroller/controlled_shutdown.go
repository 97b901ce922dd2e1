package tocontroller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/coordinator/pause"
)

const (
	controlledShutdownVersion = 3
	// shutdownBackoff paces the asking while followers catch up.
	shutdownBackoff = 250 * time.Millisecond
	// metadataWait bounds the wait to hear that leadership has moved.
	metadataWait = 2 * time.Second
)

// ControlledShutdown asks the controller to move this broker's leadership to others. It
// returns once that is done, or no live replica could take what is left, or ctx ends.
func ControlledShutdown(ctx context.Context, config Config) error {
	l := newChannel(config, "shutdown")
	defer l.Close()
	for len(l.Metadata.Image().Brokers) > 1 {
		if err := l.requestShutdown(ctx); err == nil || !pause.For(ctx, shutdownBackoff) {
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
	// Until we hear of the moves we would go on taking writes that the new leaders never see.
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
