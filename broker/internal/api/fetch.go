package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/fetch"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/coordinator/tagged"
)

func fetchAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.Fetch, maxVersion: 17, maxBytes: maxDefaultRequestBytes,
		fromBroker: when(isFromBroker),
		authorize:  fetchAuthorization{p.Metadata}.authorize,
		serve:      fetchRecords(p.Fetches),
	}
}

func fetchRecords(fetches *fetch.Service) handler {
	return func(ctx context.Context, call *server.Call) server.Reply {
		return fetches.Fetch(ctx, call.Listener, call.Request.(*kmsg.FetchRequest))
	}
}

const (
	// The first Fetch versions to name topics by id, and to name the follower in a tagged field.
	fetchByIDVersion         = 13
	fetchReplicaStateVersion = 15
	// The epochs with which a fetch starts a session, and does without one.
	newSessionEpoch, noSessionEpoch = 0, -1
)

// fetchAuthorization keeps denied topics out of fetch sessions. It checks the response too,
// since a session outlives the ACLs it was made under and belongs to no principal.
type fetchAuthorization struct {
	metadata *metadata.Cache
}

// isFromBroker includes a broker that repairs its replica.
func isFromBroker(request *kmsg.FetchRequest) bool {
	if tagged.Repair.IsSet(&request.UnknownTags) {
		return true
	}
	if request.Version >= fetchReplicaStateVersion {
		return request.ReplicaState.ID >= 0
	}
	return request.ReplicaID >= 0
}

func (g fetchAuthorization) authorize(ctx context.Context, call *server.Call, caller acl.Caller, serve handler) server.Reply {
	request := call.Request.(*kmsg.FetchRequest)
	version, follower := request.Version, isFromBroker(request)
	if follower && caller.May(acl.ClusterAction, acl.Cluster) {
		return serve(ctx, call)
	}
	incremental := request.SessionEpoch != newSessionEpoch && request.SessionEpoch != noSessionEpoch
	if follower {
		// It must not use a session either, where its offsets would count as a replica's.
		response := refuseFetch(request.Topics)
		if incremental {
			response = &kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code}
		}
		return server.Reply{Response: response}
	}

	denied := removeUnauthorized(&request.Topics, func(t kmsg.FetchRequestTopic) bool {
		return g.refusal(caller, version, t.Topic, t.TopicID) != topicDenied
	})
	if len(denied) > 0 {
		request.SessionEpoch = noSessionEpoch
		if incremental { // the client starts again with a full request, and learns why from that
			request.Topics = nil
			serve(ctx, call)
			return server.Reply{Response: &kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code}}
		}
	}
	reply := serve(ctx, call)
	response := reply.Response.(*kmsg.FetchResponse)
	at := 0
	for _, t := range response.Topics {
		if code := g.refusal(caller, version, t.Topic, t.TopicID); code != 0 {
			dropRecords(reply.Records[at : at+len(t.Partitions)])
			for i, p := range t.Partitions {
				t.Partitions[i] = refusedPartition(p.Partition, code)
			}
		}
		at += len(t.Partitions)
	}
	if len(denied) > 0 {
		for _, t := range refuseFetch(denied).Topics {
			response.Topics, reply.Records = append(response.Topics, t), append(reply.Records, make([]server.Records, len(t.Partitions))...)
		}
	}
	return reply
}

// refusal returns the code with which to refuse a consumer a topic, or 0.
func (g fetchAuthorization) refusal(caller acl.Caller, version int16, name string, id [16]byte) int16 {
	if version >= fetchByIDVersion {
		topic := g.metadata.Image().TopicByID(id)
		if topic == nil {
			return kerr.UnknownTopicID.Code
		}
		name = topic.Name
	}
	if !caller.May(acl.Read, acl.Topic(name)) {
		return topicDenied
	}
	return 0
}

func refuseFetch(topics []kmsg.FetchRequestTopic) *kmsg.FetchResponse {
	response := kmsg.NewPtrFetchResponse()
	for _, t := range topics {
		if len(t.Partitions) > 0 {
			response.Topics = append(response.Topics, kmsg.FetchResponseTopic{Topic: t.Topic, TopicID: t.TopicID,
				Partitions: each(t.Partitions, func(p kmsg.FetchRequestTopicPartition) kmsg.FetchResponseTopicPartition {
					return refusedPartition(p.Partition, topicDenied)
				})})
		}
	}
	return response
}

func refusedPartition(index int32, code int16) kmsg.FetchResponseTopicPartition {
	out := kmsg.NewFetchResponseTopicPartition()
	out.Partition, out.ErrorCode, out.HighWatermark = index, code, -1
	out.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{} // not null, as in Kafka
	return out
}

func dropRecords(records []server.Records) {
	for i, r := range records {
		if r != nil {
			r.Release()
			records[i] = nil
		}
	}
}
