package tocontroller

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/isr"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

const (
	// These are the newest versions that give topics by id and by name.
	alterPartitionVersion, alterPartitionByNameVersion = 3, 1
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
	if errors.Is(err, wire.ErrNotServed) {
		reply, err = s.ZooKeeper.WriteISRs(ctx, request)
	}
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
	names := map[[16]byte]string{}
	for _, t := range request.Topics {
		names[t.TopicID] = t.Topic
	}
	accepted = true
	for _, t := range reply.(*kmsg.AlterPartitionResponse).Topics {
		for _, answer := range t.Partitions {
			key := log.TopicPartition{Topic: cmp.Or(t.Topic, names[t.TopidID]), Partition: answer.Partition}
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
func (s *AlterPartitionSender) build(partitions []*partition.Partition) (*kmsg.AlterPartitionRequest, map[log.TopicPartition]inFlight) {
	request := kmsg.NewPtrAlterPartitionRequest()
	request.Version, request.BrokerID, request.BrokerEpoch = alterPartitionVersion, s.BrokerID, s.BrokerEpoch()
	if !s.ZooKeeper.Protocol().Has(interbroker.TopicIDs) || slices.ContainsFunc(partitions, func(p *partition.Partition) bool { return p.Log().TopicID() == [16]byte{} }) {
		request.Version = alterPartitionByNameVersion
	}
	sent, topicAt := map[log.TopicPartition]inFlight{}, map[string]int{}
	for _, p := range partitions {
		proposal, id := p.Proposal(), p.ID()
		if proposal == nil {
			continue
		}
		sent[id] = inFlight{p, proposal}
		if _, listed := topicAt[id.Topic]; !listed {
			topicAt[id.Topic] = len(request.Topics)
			request.Topics = append(request.Topics, kmsg.AlterPartitionRequestTopic{Topic: id.Topic, TopicID: p.Log().TopicID()})
		}
		topic := &request.Topics[topicAt[id.Topic]]
		topic.Partitions = append(topic.Partitions, encodeProposal(request, id.Partition, proposal))
	}
	return request, sent
}

// encodeProposal fills in the fields of every version, since an older controller lowers the request's.
func encodeProposal(request *kmsg.AlterPartitionRequest, index int32, proposal *isr.PendingISRChange) kmsg.AlterPartitionRequestTopicPartition {
	change := kmsg.AlterPartitionRequestTopicPartition{Partition: index, LeaderEpoch: proposal.LeaderEpoch, PartitionEpoch: proposal.PartitionEpoch}
	epochs := map[int32]int64{}
	for _, member := range proposal.Members {
		if member.ID == request.BrokerID {
			member.BrokerEpoch = request.BrokerEpoch
		}
		change.NewISR, epochs[member.ID] = append(change.NewISR, member.ID), member.BrokerEpoch
		change.NewEpochISR = append(change.NewEpochISR,
			kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: member.ID, BrokerEpoch: member.BrokerEpoch})
	}
	if request.Version == alterPartitionByNameVersion {
		tagged.BrokerEpochs.SetJSON(&change.UnknownTags, epochs)
	}
	return change
}
