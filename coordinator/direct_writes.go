package coordinator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/sched"
)

// An old Java controller has no request for ISR changes or producer ids. Its brokers write those znodes
// themselves, and so do klamm brokers while it is the controller.

// WriteISRs does what a controller does with an AlterPartition that names its topics, as leaders did before
// KIP-497. The request must be small enough for its partitions to be listed in one znode.
func (c *Client) WriteISRs(ctx context.Context, request *kmsg.AlterPartitionRequest) (*kmsg.AlterPartitionResponse, error) {
	var partitions []znode.PartitionRequest
	var proposals []kmsg.AlterPartitionRequestTopicPartition
	for _, t := range request.Topics {
		for _, proposal := range t.Partitions {
			partitions, proposals = append(partitions, znode.PartitionRequest{Topic: t.Topic, Partition: proposal.Partition}), append(proposals, proposal)
		}
	}
	s, err := c.keeper.Session(ctx)
	if err == nil {
		err = s.Sync(ctx)
	}
	if err != nil {
		return nil, err
	}
	results := make([]kmsg.AlterPartitionResponseTopicPartition, len(proposals))
	err = session.Each(ctx, len(proposals), func(ctx context.Context, i int) (err error) {
		results[i], err = writeISR(ctx, s, request.BrokerID, partitions[i].Topic, proposals[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	response := &kmsg.AlterPartitionResponse{Version: request.Version}
	var changed []znode.PartitionRequest
	for i, result := range results {
		response.Topics = append(response.Topics, kmsg.AlterPartitionResponseTopic{Topic: partitions[i].Topic, Partitions: results[i : i+1]})
		if result.ErrorCode == 0 {
			changed = append(changed, partitions[i])
		}
	}
	if len(changed) == 0 {
		return response, nil
	}
	if memory := c.memory.Load(); memory != nil {
		memory.SawChange()
	}
	// If this fails the leader asks again, finds its ISRs written, and posts the notice then.
	_, err = s.Multi(ctx, session.CreateSequential(znode.ISRChangePrefix, znode.EncodePartitionRequests(changed)))
	return response, err
}

func writeISR(ctx context.Context, s *session.Session, leader int32, topic string, proposal kmsg.AlterPartitionRequestTopicPartition) (kmsg.AlterPartitionResponseTopicPartition, error) {
	refuse := func(refusal *kerr.Error) (kmsg.AlterPartitionResponseTopicPartition, error) {
		return kmsg.AlterPartitionResponseTopicPartition{Partition: proposal.Partition, ErrorCode: refusal.Code}, nil
	}
	path := znode.StatePath(topic, proposal.Partition)
	node, err := s.Get(ctx, path)
	state, malformed := znode.DecodeState(node.Data, node.Stat.Version)
	switch {
	case errors.Is(err, session.ErrNoNode):
		return refuse(kerr.UnknownTopicOrPartition)
	case errors.Is(err, ErrUnavailable):
		return kmsg.AlterPartitionResponseTopicPartition{}, err
	case err != nil, malformed != nil:
		return refuse(kerr.UnknownServerError)
	case state.LeaderEpoch != proposal.LeaderEpoch || state.Leader != leader:
		return refuse(kerr.FencedLeaderEpoch)
	case state.PartitionEpoch > proposal.PartitionEpoch && slices.Equal(state.ISR, proposal.NewISR): // an attempt whose reply was lost
	case state.PartitionEpoch != proposal.PartitionEpoch:
		return refuse(kerr.InvalidUpdateVersion)
	default:
		state.ISR, state.Recovering, state.PartitionEpoch = proposal.NewISR, false, state.PartitionEpoch+1
		if _, err := s.Multi(ctx, session.Set(path, state.Encode(), proposal.PartitionEpoch)); errors.Is(err, ErrUnavailable) {
			return kmsg.AlterPartitionResponseTopicPartition{}, err
		} else if err != nil {
			return refuse(kerr.UnknownServerError) // the leader asks again, and then learns who was first
		}
	}
	return kmsg.AlterPartitionResponseTopicPartition{
		Partition: proposal.Partition, LeaderID: leader, LeaderEpoch: state.LeaderEpoch, ISR: state.ISR, PartitionEpoch: state.PartitionEpoch,
	}, nil
}

// ClaimProducerIDs takes the next block of producer ids, as brokers did before KIP-730.
func (c *Client) ClaimProducerIDs(ctx context.Context, broker int32) (start int64, count int32, err error) {
	err = c.retry(ctx, func(s *session.Session) error {
		return readAndEdit(ctx, s, []string{znode.ProducerIDBlockPath}, func(nodes []session.Node) (err error) {
			var record []byte
			if start, record, err = znode.NextProducerIDBlock(nodes[0].Data, broker, rewind.FirstProducerID(sched.Now(ctx))); err != nil {
				return fmt.Errorf("%s is malformed: %w", znode.ProducerIDBlockPath, err)
			}
			_, err = s.Multi(ctx, session.Put(znode.ProducerIDBlockPath, record, nodes[0]))
			return err
		})
	})
	return start, znode.ProducerIDBlockSize, err
}
