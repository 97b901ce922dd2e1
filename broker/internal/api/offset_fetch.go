package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
)

func offsetFetchAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.OffsetFetch, maxVersion: 9, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeOffsetFetch),
		serve:     answer(p.Groups.OffsetFetch),
	}
}

// The first OffsetFetch versions to have an error for the whole group, and to ask about many groups.
const (
	groupErrorVersion = 2
	manyGroupsVersion = 8
)

// authorizeOffsetFetch edits the response, since a request for all offsets names no topic.
func authorizeOffsetFetch(caller acl.Caller, request *kmsg.OffsetFetchRequest, serve func() *kmsg.OffsetFetchResponse) *kmsg.OffsetFetchResponse {
	if request.Version < manyGroupsVersion {
		return authorizeOneGroupsOffsets(caller, request, serve)
	}
	denied := removeUnauthorized(&request.Groups, func(g kmsg.OffsetFetchRequestGroup) bool { return caller.May(acl.Describe, acl.Group(g.Group)) })
	response := serve()
	for i, asked := range request.Groups {
		group := &response.Groups[i]
		group.Topics = slices.DeleteFunc(group.Topics, func(t kmsg.OffsetFetchResponseGroupTopic) bool {
			if asked.Topics == nil {
				return !caller.Could(acl.Describe, acl.Topic(t.Topic))
			}
			if !caller.May(acl.Describe, acl.Topic(t.Topic)) {
				for n, p := range t.Partitions {
					t.Partitions[n] = kmsg.OffsetFetchResponseGroupTopicPartition(noOffset(p.Partition, topicDenied))
				}
			}
			return false
		})
	}
	for _, g := range denied {
		response.Groups = append(response.Groups, kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: groupDenied})
	}
	return response
}

func authorizeOneGroupsOffsets(caller acl.Caller, request *kmsg.OffsetFetchRequest, serve func() *kmsg.OffsetFetchResponse) *kmsg.OffsetFetchResponse {
	refuse := func(topics []kmsg.OffsetFetchRequestTopic, code int16) []kmsg.OffsetFetchResponseTopic {
		return each(topics, func(t kmsg.OffsetFetchRequestTopic) kmsg.OffsetFetchResponseTopic {
			return kmsg.OffsetFetchResponseTopic{Topic: t.Topic,
				Partitions: each(t.Partitions, func(index int32) kmsg.OffsetFetchResponseTopicPartition { return noOffset(index, code) })}
		})
	}
	if !caller.May(acl.Describe, acl.Group(request.Group)) {
		if request.Version < groupErrorVersion {
			return &kmsg.OffsetFetchResponse{Topics: refuse(request.Topics, groupDenied)}
		}
		return &kmsg.OffsetFetchResponse{ErrorCode: groupDenied}
	}
	all := request.Topics == nil
	denied := removeUnauthorized(&request.Topics, func(t kmsg.OffsetFetchRequestTopic) bool { return caller.May(acl.Describe, acl.Topic(t.Topic)) })
	response := serve()
	if all {
		response.Topics = slices.DeleteFunc(response.Topics, func(t kmsg.OffsetFetchResponseTopic) bool { return !caller.Could(acl.Describe, acl.Topic(t.Topic)) })
	}
	if response.ErrorCode == 0 || request.Version < groupErrorVersion {
		response.Topics = append(response.Topics, refuse(denied, topicDenied)...)
	}
	return response
}

func noOffset(index int32, code int16) kmsg.OffsetFetchResponseTopicPartition {
	return kmsg.OffsetFetchResponseTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
}
