package tocontroller

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/isr"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/sched"
)

const (
	alterPartitionVersion = 3
	// maxProposals is the most partitions in one request.
	maxProposals = 2000
)

// AlterPartitionSender sends leaders' ISR proposals to the controller in batches. A partition has at
// most one proposal, which the sender resends until Partition.CompleteProposal says to stop.
type AlterPartitionSender struct {
	channel
	detector *rewind.Detector
	wake     chan struct{}

	queueMu sync.Mutex
	queue   map[*partition.Partition]struct{}
}

// NewAlterPartitionSender returns a sender that does nothing until Run.
func NewAlterPartitionSender(config Config, detector *rewind.Detector) *AlterPartitionSender {
	return &AlterPartitionSender{
		detector: detector,
		channel:  newChannel(config, "isr"),
		wake:     make(chan struct{}, 1),
		queue:    map[*partition.Partition]struct{}{},
	}
}

// Submit queues a partition whose proposal is to be sent. It never blocks, so it may be called under
// the partition's lock.
func (s *AlterPartitionSender) Submit(p *partition.Partition) {
	s.queueMu.Lock()
	defer s.queueMu.Unlock()
	s.queue[p] = struct{}{}
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Run sends until ctx ends.
func (s *AlterPartitionSender) Run(ctx context.Context) {
	defer s.Close()
	for {
		select {
		case <-s.wake:
		case <-ctx.Done():
			return
		}
		accepted := true
		for batch := range slices.Chunk(s.take(), maxProposals) {
			accepted = s.send(ctx, batch) && accepted
		}
		if !accepted {
			sched.Sleep(ctx, retryBackoff)
		}
	}
}

func (s *AlterPartitionSender) take() []*partition.Partition {
	s.queueMu.Lock()
	defer s.queueMu.Unlock()
	defer clear(s.queue)
	return slices.Collect(maps.Keys(s.queue))
}

type partitionKey struct {
	topicID [16]byte
	index   int32
}

type inFlight struct {
	partition *partition.Partition
	proposal  *isr.PendingISRChange
}

// send sends one request and queues again the proposals that need a retry. It reports whether the
// controller accepted them all.
func (s *AlterPartitionSender) send(ctx context.Context, partitions []*partition.Partition) (accepted bool) {
	request, unanswered := s.build(partitions)
	if len(unanswered) == 0 {
		return true
	}
	defer func() {
		for _, sent := range unanswered {
			s.Submit(sent.partition)
		}
	}()
	reply, err := s.request(ctx, request)
	if err == nil {
		err = kerr.ErrorForCode(reply.(*kmsg.AlterPartitionResponse).ErrorCode)
	}
	if err != nil {
		s.Logger.Debug().Err(err).Msg("the controller did not accept ISR changes; retrying")
		return false
	}
	if !s.detector.AcceptResponse(reply.(*kmsg.AlterPartitionResponse)) {
		return false
	}
	accepted = true
	for _, t := range reply.(*kmsg.AlterPartitionResponse).Topics {
		for _, answer := range t.Partitions {
			key := partitionKey{t.TopidID, answer.Partition}
			if sent, ok := unanswered[key]; ok && !s.resolve(sent, answer) {
				delete(unanswered, key)
			}
			accepted = accepted && answer.ErrorCode == 0
		}
	}
	return accepted && len(unanswered) == 0
}

func (s *AlterPartitionSender) resolve(sent inFlight, answer kmsg.AlterPartitionResponseTopicPartition) (retry bool) {
	before := sent.partition.ISR()
	retry = sent.partition.CompleteProposal(sent.proposal, partition.AlterPartitionResult{
		ErrorCode: answer.ErrorCode, LeaderEpoch: answer.LeaderEpoch, PartitionEpoch: answer.PartitionEpoch, ISR: answer.ISR,
	})
	id := sent.partition.ID()
	switch {
	case answer.ErrorCode != 0:
		s.Logger.Debug().Err(kerr.ErrorForCode(answer.ErrorCode)).Stringer("partition", id).Msg("the controller refused an ISR change")
	case len(answer.ISR) < len(before):
		s.Logger.Warn().Stringer("partition", id).Ints32("from", before).Ints32("to", answer.ISR).
			Msg("ISR shrank: a follower lagged longer than replica.lag.time.max.ms")
	default:
		s.Logger.Debug().Stringer("partition", id).Ints32("from", before).Ints32("to", answer.ISR).Msg("ISR grew")
	}
	return retry
}

// build returns the request and the proposals in it. Each ISR member goes with its broker epoch, so
// that the controller can reject one that has restarted (KIP-903).
func (s *AlterPartitionSender) build(partitions []*partition.Partition) (*kmsg.AlterPartitionRequest, map[partitionKey]inFlight) {
	request := kmsg.NewPtrAlterPartitionRequest()
	request.Version, request.BrokerID, request.BrokerEpoch = alterPartitionVersion, s.BrokerID, s.BrokerEpoch()
	sent := map[partitionKey]inFlight{}
	byTopic := map[[16]byte][]kmsg.AlterPartitionRequestTopicPartition{}
	for _, p := range partitions {
		proposal := p.Proposal()
		if proposal == nil {
			continue
		}
		key := partitionKey{p.Log().TopicID(), p.ID().Partition}
		sent[key] = inFlight{p, proposal}
		change := kmsg.AlterPartitionRequestTopicPartition{Partition: key.index, LeaderEpoch: proposal.LeaderEpoch, PartitionEpoch: proposal.PartitionEpoch}
		for _, member := range proposal.Members {
			if member.ID == s.BrokerID {
				member.BrokerEpoch = request.BrokerEpoch
			}
			change.NewEpochISR = append(change.NewEpochISR,
				kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: member.ID, BrokerEpoch: member.BrokerEpoch})
		}
		byTopic[key.topicID] = append(byTopic[key.topicID], change)
	}
	for id, changes := range byTopic {
		request.Topics = append(request.Topics, kmsg.AlterPartitionRequestTopic{TopicID: id, Partitions: changes})
	}
	return request, sent
}
