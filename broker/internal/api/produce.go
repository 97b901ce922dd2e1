package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/log"
)

func produceAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.Produce, maxVersion: 12,
		pipelined: true,
		borrows:   true,
		charge:    chargeFullTime,
		authorize: authorizeProduce,
		serve:     produce{p.Replicas, p.Metadata, p.verifier, p.sampledLogger}.serve,
	}
}

const (
	allAcks = -1
	// The first versions to know KAFKA_STORAGE_ERROR, a hint of the leader, and TRANSACTION_ABORTABLE.
	produceStorageErrorVersion = 4
	produceLeaderHintVersion   = 10
	produceAbortableVersion    = 11
)

// produce appends each batch at once, in the connection's order. It may return a pending reply, which waits
// for the high watermark, or with acks=1 for a flush that is due, while the connection serves its next request.
type produce struct {
	replicas replicas
	metadata *metadata.Cache
	verifier verifier
	logger   zerolog.Logger
}

// produceReply is a Produce response with the partitions that still wait for replication or a flush.
type produceReply struct {
	response kmsg.ProduceResponse
	metadata *metadata.Cache
	listener string
	deadline time.Time
	waits    []pendingWrite
}

type pendingWrite struct {
	partition *partition.Partition
	written   partition.AppendResult
	allAcks   bool
	out       *kmsg.ProduceResponseTopicPartition
}

// done reports whether the write may be acknowledged. An error is left for await to return.
func (w pendingWrite) done() (done bool) {
	if w.allAcks {
		done, _ = w.partition.Replicated(w.written.LeaderEpoch, w.written.LastOffset)
	} else {
		done, _ = w.partition.Written(w.written.LeaderEpoch, w.written.LastOffset)
	}
	return done
}

func (w pendingWrite) await(ctx context.Context, timeout <-chan time.Time) error {
	if w.allAcks {
		return w.partition.AwaitReplicated(ctx, timeout, w.written.LeaderEpoch, w.written.LastOffset)
	}
	return w.partition.AwaitWritten(ctx, timeout, w.written.LeaderEpoch, w.written.LastOffset)
}

func (h produce) serve(ctx context.Context, call *server.Call) server.Reply {
	request := call.Request.(*kmsg.ProduceRequest)
	reply := &produceReply{metadata: h.metadata, listener: call.Listener}
	reply.response.Version = request.Version
	reply.response.Topics = make([]kmsg.ProduceResponseTopic, 0, len(request.Topics))
	var transaction *produceTransaction
	if request.TransactionID != nil {
		transaction = &produceTransaction{ctx: ctx, request: request, replicas: h.replicas, verifier: h.verifier}
	}
	var failure error
	for _, topic := range request.Topics {
		if len(topic.Partitions) == 0 {
			continue
		}
		outs := make([]kmsg.ProduceResponseTopicPartition, len(topic.Partitions))
		reply.response.Topics = append(reply.response.Topics, kmsg.ProduceResponseTopic{Topic: topic.Topic, Partitions: outs})
		for i, data := range topic.Partitions {
			id, out := log.TopicPartition{Topic: topic.Topic, Partition: data.Partition}, &outs[i]
			out.Default()
			out.Partition = id.Partition
			p, written, err := h.append(call, request, transaction, id, data.Records)
			if err != nil {
				h.logAppendError(call, id, err)
				reply.fail(id.Topic, out, err)
				if request.Acks == 0 && failure == nil {
					failure = fmt.Errorf("a produce to %s with acks=0 failed: %w", id, err)
				}
				if errors.Is(err, log.ErrOutOfOrderSequence) || errors.Is(err, log.ErrStaleProducerEpoch) || errors.Is(err, log.ErrInvalidTransactionState) {
					out.LogStartOffset = p.Log().StartOffset() // lets the producer tell deleted records from lost ones
				}
				continue
			}
			out.BaseOffset, out.LogAppendTime, out.LogStartOffset = written.FirstOffset, written.LogAppendTime, p.Log().StartOffset()
			if w := (pendingWrite{p, written, request.Acks == allAcks, out}); request.Acks != 0 && !w.done() {
				reply.waits = append(reply.waits, w)
			}
		}
	}
	switch {
	case request.Acks == 0:
		// Closing the connection is the only way to tell such a producer of an error.
		return server.Reply{Disconnect: failure}
	case len(reply.waits) == 0:
		return server.Reply{Response: &reply.response}
	}
	reply.deadline = time.Now().Add(millis(request.TimeoutMillis))
	return server.Reply{Pending: reply}
}

func (h produce) append(call *server.Call, request *kmsg.ProduceRequest, transaction *produceTransaction, id log.TopicPartition, records []byte) (*partition.Partition, partition.AppendResult, error) {
	var written partition.AppendResult
	p, err := h.replicas.Get(id)
	switch {
	case err != nil && errors.Is(err, kerr.UnknownTopicOrPartition): // reported before any other error
	case request.Acks < allAcks || request.Acks > 1:
		err = errcode.New(kerr.InvalidRequiredAcks, "acks must be 0, 1 or -1, not %d", request.Acks)
	case metadata.IsInternal(id.Topic):
		err = errcode.New(kerr.InvalidTopicException, "only brokers write to %s", id.Topic)
	case request.TransactionID == nil && log.BatchIsTransactional(records):
		err = errcode.New(kerr.TransactionalIDAuthorizationFailed, "a transactional batch needs a transactional id")
	case err == nil:
		if err = checkRetryOrder(call, id, records); err != nil {
			return nil, written, err
		}
		w := partition.AppendRequest{Records: records, Origin: log.FromClient, Version: request.Version, LeaderSinceEpoch: partition.NoEpoch, AllAcks: request.Acks == allAcks}
		if transaction != nil {
			transaction.configure(&w, id)
		}
		written, err = p.Append(w)
	}
	if err != nil {
		rememberRefusedBatch(call, id, records, err)
	}
	return p, written, err
}

func (h produce) logAppendError(call *server.Call, id log.TopicPartition, err error) {
	if !errcode.Kafka(err).Retriable || errors.Is(err, log.ErrCorruptBatch) {
		h.logger.Warn().Err(err).Stringer("partition", id).Str("client", call.Host).Str("client_id", call.ClientID).Msg("rejected a produce request")
	}
}

// fail sets a partition's error, in a code that the request's version knows. For NOT_LEADER_OR_FOLLOWER
// it adds the current leader (KIP-951).
func (r *produceReply) fail(topic string, out *kmsg.ProduceResponseTopicPartition, err error) {
	out.BaseOffset, out.LogAppendTime, out.LogStartOffset = -1, -1, -1
	out.ErrorCode, out.ErrorMessage = errcode.Explain(err)
	for _, index := range log.BadRecords(err) {
		out.ErrorRecords = append(out.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: index})
	}
	switch code := out.ErrorCode; {
	case code == kerr.KafkaStorageError.Code && r.response.Version < produceStorageErrorVersion:
		out.ErrorCode = kerr.NotLeaderForPartition.Code
	case code == kerr.TransactionAbortable.Code && r.response.Version < produceAbortableVersion:
		out.ErrorCode = kerr.InvalidTxnState.Code
	case code == kerr.CoordinatorNotAvailable.Code:
		out.ErrorCode = kerr.NotEnoughReplicas.Code // which every producer retries
	}
	if out.ErrorCode != kerr.NotLeaderForPartition.Code || r.response.Version < produceLeaderHintVersion {
		return
	}
	leader, ok := r.metadata.Image().Leader(topic, out.Partition, r.listener)
	if !ok {
		return
	}
	out.CurrentLeader.LeaderID, out.CurrentLeader.LeaderEpoch = leader.ID, leader.Epoch
	if !slices.ContainsFunc(r.response.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == leader.ID }) {
		r.response.Brokers = append(r.response.Brokers, kmsg.ProduceResponseBroker{NodeID: leader.ID, Host: leader.Host, Port: leader.Port, Rack: leader.Rack})
	}
}

// Ready reports whether every write may be acknowledged.
func (r *produceReply) Ready() bool {
	for len(r.waits) > 0 && r.waits[0].done() {
		r.waits = r.waits[1:]
	}
	return len(r.waits) == 0
}

// Wait waits for the partitions in turn, under the request's one timeout.
func (r *produceReply) Wait(ctx context.Context) kmsg.Response {
	if r.Ready() {
		return &r.response
	}
	timer := time.NewTimer(time.Until(r.deadline))
	defer timer.Stop()
	for _, w := range r.waits {
		err := w.await(ctx, timer.C)
		if errors.Is(err, kerr.RequestTimedOut) {
			timer.Reset(0) // it has fired; re-arm it so that the remaining partitions time out too
		}
		if err != nil {
			r.fail(w.partition.ID().Topic, w.out, err)
		}
	}
	return &r.response
}

func authorizeProduce(ctx context.Context, call *server.Call, caller acl.Caller, serve handler) server.Reply {
	request := call.Request.(*kmsg.ProduceRequest)
	var refusal error
	if request.TransactionID != nil && slices.ContainsFunc(request.Topics, hasTransactionalBatch) {
		refusal = require(caller, acl.Write, acl.TransactionalID(*request.TransactionID))
	}
	denied := removeUnauthorized(&request.Topics, func(t kmsg.ProduceRequestTopic) bool {
		return len(t.Partitions) == 0 || refusal == nil && caller.May(acl.Write, acl.Topic(t.Topic))
	})
	if len(denied) == 0 {
		return serve(ctx, call)
	}
	if refusal == nil {
		refusal = errDenied(acl.Write, kmsg.ACLResourceTypeTopic)
	}
	code, message := errcode.Explain(refusal)
	refused := each(denied, func(t kmsg.ProduceRequestTopic) kmsg.ProduceResponseTopic {
		return kmsg.ProduceResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) kmsg.ProduceResponseTopicPartition {
			out := kmsg.NewProduceResponseTopicPartition()
			out.Partition, out.BaseOffset, out.ErrorCode, out.ErrorMessage = p.Partition, -1, code, message
			return out
		})}
	})
	acks := request.Acks
	reply := serve(ctx, call)
	if acks == 0 {
		return server.Reply{Disconnect: fmt.Errorf("a produce with acks=0 failed: %w", refusal)}
	}
	return editResponse(reply, func(response *kmsg.ProduceResponse) { response.Topics = append(response.Topics, refused...) })
}

// hasTransactionalBatch looks at first batches only, since the log refuses a second.
func hasTransactionalBatch(t kmsg.ProduceRequestTopic) bool {
	return slices.ContainsFunc(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) bool { return log.BatchIsTransactional(p.Records) })
}
