package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/server"
)

// nullProtocolVersion is the first JoinGroup whose reply may name no protocol.
const nullProtocolVersion = 7

// coordinated gives the resource that a key names, by coordinator type.
var coordinated = map[int8]func(string) acl.Resource{0: acl.Group, 1: acl.TransactionalID}

func guardFindCoordinator(who acl.Caller, request *kmsg.FindCoordinatorRequest, serve func() *kmsg.FindCoordinatorResponse) *kmsg.FindCoordinatorResponse {
	resource := coordinated[request.CoordinatorType]
	if resource == nil {
		return serve() // which refuses the type
	}
	response := kmsg.NewPtrFindCoordinatorResponse()
	if request.Version < manyKeysVersion {
		err := require(who, acl.Describe, resource(request.CoordinatorKey))
		if err == nil {
			return serve()
		}
		response.NodeID, response.Port = -1, -1
		response.ErrorCode, response.ErrorMessage = errcode.Explain(err)
		return response
	}
	denied := takeDenied(&request.CoordinatorKeys, func(key string) bool { return who.May(acl.Describe, resource(key)) })
	if len(request.CoordinatorKeys) > 0 { // serving may create the internal topic
		response = serve()
	}
	code, message := errcode.Explain(errDenied(acl.Describe, resource("").Type))
	for _, key := range denied {
		response.Coordinators = append(response.Coordinators,
			kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: code, ErrorMessage: message})
	}
	return response
}

func guardJoinGroup(who acl.Caller, request *kmsg.JoinGroupRequest, serve func() *kmsg.JoinGroupResponse) *kmsg.JoinGroupResponse {
	if who.May(acl.Read, acl.Group(request.Group)) {
		return serve()
	}
	response := &kmsg.JoinGroupResponse{ErrorCode: groupDenied, Generation: -1}
	if request.Version < nullProtocolVersion {
		response.Protocol = new("")
	}
	return response
}

func guardSyncGroup(who acl.Caller, request *kmsg.SyncGroupRequest, serve func() *kmsg.SyncGroupResponse) *kmsg.SyncGroupResponse {
	if who.May(acl.Read, acl.Group(request.Group)) {
		return serve()
	}
	return &kmsg.SyncGroupResponse{ErrorCode: groupDenied}
}

func guardHeartbeat(who acl.Caller, request *kmsg.HeartbeatRequest, serve func() *kmsg.HeartbeatResponse) *kmsg.HeartbeatResponse {
	if who.May(acl.Read, acl.Group(request.Group)) {
		return serve()
	}
	return &kmsg.HeartbeatResponse{ErrorCode: groupDenied}
}

func guardLeaveGroup(who acl.Caller, request *kmsg.LeaveGroupRequest, serve func() *kmsg.LeaveGroupResponse) *kmsg.LeaveGroupResponse {
	if who.May(acl.Read, acl.Group(request.Group)) {
		return serve()
	}
	return &kmsg.LeaveGroupResponse{ErrorCode: groupDenied}
}

func guardDescribeGroups(who acl.Caller, request *kmsg.DescribeGroupsRequest, serve func() *kmsg.DescribeGroupsResponse) *kmsg.DescribeGroupsResponse {
	denied := takeDenied(&request.Groups, func(group string) bool { return who.May(acl.Describe, acl.Group(group)) })
	response := serve()
	for i, group := range response.Groups {
		if group.AuthorizedOperations != notAsked {
			response.Groups[i].AuthorizedOperations &= who.Operations(acl.Group(group.Group))
		}
	}
	for _, group := range denied {
		response.Groups = append(response.Groups, kmsg.DescribeGroupsResponseGroup{Group: group, ErrorCode: groupDenied, AuthorizedOperations: notAsked})
	}
	return response
}

func guardListGroups(who acl.Caller, _ *kmsg.ListGroupsRequest, serve func() *kmsg.ListGroupsResponse) *kmsg.ListGroupsResponse {
	response := serve()
	if !who.Could(acl.Describe, acl.Cluster) {
		response.Groups = slices.DeleteFunc(response.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return !who.Could(acl.Describe, acl.Group(g.Group)) })
	}
	return response
}

func guardDeleteGroups(who acl.Caller, request *kmsg.DeleteGroupsRequest, serve func() *kmsg.DeleteGroupsResponse) *kmsg.DeleteGroupsResponse {
	denied := takeDenied(&request.Groups, func(group string) bool { return who.May(acl.Delete, acl.Group(group)) })
	response := serve()
	for _, group := range denied {
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: group, ErrorCode: groupDenied})
	}
	return response
}

func guardOffsetCommit(ctx context.Context, call *server.Call, who acl.Caller, serve handler) server.Reply {
	request := call.Request.(*kmsg.OffsetCommitRequest)
	if !who.May(acl.Read, acl.Group(request.Group)) {
		return server.Reply{Response: &kmsg.OffsetCommitResponse{Topics: refuseCommits(request.Topics, groupDenied)}}
	}
	denied := takeDenied(&request.Topics, func(t kmsg.OffsetCommitRequestTopic) bool { return who.May(acl.Read, acl.Topic(t.Topic)) })
	if len(denied) == 0 {
		return serve(ctx, call)
	}
	reply := server.Reply{Response: kmsg.NewPtrOffsetCommitResponse()}
	if len(request.Topics) > 0 {
		reply = serve(ctx, call)
	}
	refused := refuseCommits(denied, topicDenied)
	return amend(reply, func(response *kmsg.OffsetCommitResponse) { response.Topics = append(response.Topics, refused...) })
}

func refuseCommits(topics []kmsg.OffsetCommitRequestTopic, code int16) (outs []kmsg.OffsetCommitResponseTopic) {
	for _, t := range topics {
		out := kmsg.OffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		outs = append(outs, out)
	}
	return outs
}

func guardOffsetDelete(who acl.Caller, request *kmsg.OffsetDeleteRequest, serve func() *kmsg.OffsetDeleteResponse) *kmsg.OffsetDeleteResponse {
	if !who.May(acl.Delete, acl.Group(request.Group)) {
		return &kmsg.OffsetDeleteResponse{ErrorCode: groupDenied}
	}
	denied := takeDenied(&request.Topics, func(t kmsg.OffsetDeleteRequestTopic) bool { return who.May(acl.Read, acl.Topic(t.Topic)) })
	response := serve()
	if response.ErrorCode != 0 {
		return response
	}
	for _, t := range denied {
		out := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: topicDenied})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}
