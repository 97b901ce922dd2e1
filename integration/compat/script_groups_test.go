package compat

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func commit(group, topic string, offset int64, metadata *string, partitions ...int32) *kmsg.OffsetCommitRequest {
	asked := kmsg.OffsetCommitRequestTopic{Topic: topic}
	for _, index := range partitions {
		asked.Partitions = append(asked.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: index, Offset: offset, Timestamp: -1, LeaderEpoch: 3, Metadata: metadata})
	}
	return &kmsg.OffsetCommitRequest{Group: group, Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{asked}}
}

// committed asks for the given partitions, or for all if the topic is "".
func committed(group, topic string, partitions ...int32) *kmsg.OffsetFetchRequest {
	request := &kmsg.OffsetFetchRequest{Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	if topic != "" {
		request.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: partitions}}
		request.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, Partitions: partitions}}
	}
	return request
}

func uncommit(group, topic string, partitions ...int32) *kmsg.OffsetDeleteRequest {
	asked := kmsg.OffsetDeleteRequestTopic{Topic: topic}
	for _, index := range partitions {
		asked.Partitions = append(asked.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: index})
	}
	return &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{asked}}
}

func describeGroups(groups ...string) kmsg.Request {
	return &kmsg.DescribeGroupsRequest{Groups: groups, IncludeAuthorizedOperations: true}
}

func deleteGroups(groups ...string) kmsg.Request { return &kmsg.DeleteGroupsRequest{Groups: groups} }

func commitOffsets(s *side) {
	name := s.topic("committed", twoOnOne)
	for _, v := range s.versions(kmsg.OffsetCommit) {
		group := fmt.Sprint("committer-", v)
		for i, request := range []*kmsg.OffsetCommitRequest{
			commit(group, name, 5, new("note"), 0, 9, -1), commit(group, name, 6, nil, 1), commit(group, name, -1, new(""), 1), commit(group, name, -7, nil, 1),
			commit(group, name, 7, nil, 1, 1), commit(group, name, 8, new(strings.Repeat("x", 4097)), 0), commit(group, "absent", 1, nil, 0), commit(group, name, 1, nil),
			changed(commit(group, name, 9, nil, 0), func(r *kmsg.OffsetCommitRequest) { r.Generation = 1 }),
			changed(commit(group, name, 10, nil, 0), func(r *kmsg.OffsetCommitRequest) { r.MemberID = "nobody" }),
			changed(commit(group+"-new", name, 11, nil, 0), func(r *kmsg.OffsetCommitRequest) { r.Generation = 1 }),
		} {
			label := fmt.Sprint("commit ", i)
			s.ask(label, v, request)
			s.ask("after "+label, v, committed(group, name, 0, 1, 9))
		}
	}
	const group = "committer-9"
	s.since(1, "no group id", commit("", name, 1, nil, 0))
	s.since(1, "an odd group id", commit("a/b é", name, 1, nil, 0))
	s.second.since(1, "not the coordinator", commit(group, name, 1, nil, 0))
	s.each("a group that does not exist", committed("nobody", name, 0, 9))
	s.eachOf(1, table[kmsg.Request]{
		"twice": committed(group, name, 0, 0), "an unknown topic": committed(group, "absent", 0), "no partition": committed(group, name), "no group id": committed("", name, 0),
	})
	s.eachOf(2, table[kmsg.Request]{"all": committed(group, ""), "all of nobody": committed("nobody", ""), "all of an odd group id": committed("a/b é", "")})
	several := committed(group, "")
	several.Groups = append(several.Groups, committed("nobody", name, 0).Groups[0], several.Groups[0])
	s.since(8, "several groups", several) // Kafka never answers a request for none
	s.second.since(1, "not the coordinator", committed(group, name, 0))

	s.eachOf(0, table[kmsg.Request]{
		"an offset": uncommit(group, name, 0, 9), "an offset again": uncommit(group, name, 0, 0), "in an unknown topic": uncommit(group, "absent", 0),
		"of nobody": uncommit("nobody", name, 0), "of no group id": uncommit("", name, 0), "in no partition": uncommit(group, name),
		"groups": describeGroups(group, "nobody", "", group), "no groups": describeGroups(), "deleting none": deleteGroups(),
	})
	s.latest("what is left", committed(group, ""))
	for _, request := range []kmsg.Request{uncommit(group, name, 1), describeGroups(group), deleteGroups(group)} {
		s.second.each("not the coordinator", request)
	}
	for _, v := range s.versions(kmsg.DeleteGroups) {
		doomed := fmt.Sprint("committer-", v+1)
		s.ask("deleting", v, deleteGroups(doomed, "nobody", doomed))
		s.latest("deleted", committed(doomed, ""))
	}
	s.latest("no group id", deleteGroups("", "a/b é"))
}

func join(group, member string) *kmsg.JoinGroupRequest {
	subscription := (&kmsg.ConsumerMemberMetadata{Topics: []string{"subscribed"}}).AppendTo(nil)
	return &kmsg.JoinGroupRequest{
		Group: group, MemberID: member, SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: patient, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription}, {Name: "other", Metadata: subscription}},
	}
}

func syncGroup(group, member string, generation int32) *kmsg.SyncGroupRequest {
	return &kmsg.SyncGroupRequest{Group: group, MemberID: member, Generation: generation,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: member, MemberAssignment: []byte("yours")}, {MemberID: "nobody"}}}
}

func heartbeat(group, member string, generation int32) *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Group: group, MemberID: member, Generation: generation}
}

func leave(group, member string) *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{Group: group, MemberID: member, Members: []kmsg.LeaveGroupRequestMember{{MemberID: member}}}
}

// enter joins an empty group, and returns the member's id.
func (s *side) enter(version int16, request *kmsg.JoinGroupRequest) string {
	s.t.Helper()
	for range 2 { // the first answer may only hand out an id
		reply, ok := s.ask("joining", version, request).(*kmsg.JoinGroupResponse)
		if !ok || reply.MemberID == "" {
			s.t.Fatalf("joining %s: %+v", request.Group, reply)
		}
		if request.MemberID = reply.MemberID; reply.ErrorCode == 0 {
			break
		}
	}
	return request.MemberID
}

func joinAndLeaveGroups(s *side) {
	name := s.topic("subscribed", onFirst)
	for _, v := range s.versions(kmsg.JoinGroup) {
		group := fmt.Sprint("members-", v)
		member := s.enter(v, join(group, ""))
		asMember := func(generation int32) kmsg.Request {
			return changed(commit(group, name, 1, nil, 0), func(r *kmsg.OffsetCommitRequest) { r.MemberID, r.Generation = member, generation })
		}
		s.ask("before syncing", min(v, 4), heartbeat(group, member, 1))
		s.ask("before syncing", max(v, 1), asMember(1))
		s.ask("before syncing", min(v, 5), describeGroups(group))
		s.ask("syncing", min(v, 5), syncGroup(group, member, 1))
		s.ask("stable", min(v, 5), describeGroups(group))
		for label, request := range (table[kmsg.Request]{
			"a member": heartbeat(group, member, 1), "an old generation": heartbeat(group, member, 0), "a stranger": heartbeat(group, "nobody", 1),
			"syncing again": syncGroup(group, member, 1), "syncing too early": syncGroup(group, member, 2), "a stranger syncs": syncGroup(group, "nobody", 1),
			"syncing another protocol": changed(syncGroup(group, member, 1), func(r *kmsg.SyncGroupRequest) { r.Protocol = new("other") }),
			"a member commits":         asMember(1), "an old generation commits": asMember(0), "an outsider commits": commit(group, name, 2, nil, 0),
			"a stranger joins": join(group, "nobody"), "a stranger leaves": leave(group, "nobody"),
			"another type joins":     changed(join(group, ""), func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" }),
			"another protocol joins": changed(join(group, ""), func(r *kmsg.JoinGroupRequest) { r.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "x"}} }),
			"deleting a live group":  deleteGroups(group), "deleting a live offset": uncommit(group, name, 0),
		}).all {
			s.ask(label, min(max(v, 1), s.advertised[kmsg.Key(request.Key())].MaxVersion), request)
		}
		s.ask("the leader joins again", v, join(group, member))
		s.ask("leaving", min(v, 5), leave(group, member))
		s.ask("left", min(v, 5), describeGroups(group))
	}
	joinBadly(s)
	joinStatically(s)
	s.eachOf(0, table[kmsg.Request]{
		"all": &kmsg.ListGroupsRequest{}, "by state": &kmsg.ListGroupsRequest{StatesFilter: []string{"stable", "x"}},
		"by type": &kmsg.ListGroupsRequest{TypesFilter: []string{"Classic"}}, "by another type": &kmsg.ListGroupsRequest{TypesFilter: []string{"consumer"}},
	})
}

func joinBadly(s *side) {
	with := func(change func(*kmsg.JoinGroupRequest)) kmsg.Request { return changed(join("unjoined", ""), change) }
	s.eachOf(0, table[kmsg.Request]{
		"a short session": with(func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1 }), "a long session": with(func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1 << 30 }),
		"no type": with(func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "" }), "no protocol": with(func(r *kmsg.JoinGroupRequest) { r.Protocols = nil }),
		"nobody leaves": &kmsg.LeaveGroupRequest{Group: "members-0"},
	})
	for _, request := range []func(string) kmsg.Request{
		func(group string) kmsg.Request { return join(group, "nobody") }, func(group string) kmsg.Request { return syncGroup(group, "nobody", 1) },
		func(group string) kmsg.Request { return heartbeat(group, "nobody", 1) }, func(group string) kmsg.Request { return leave(group, "nobody") },
	} {
		s.each("no group id", request(""))
		s.each("a group that does not exist", request("nobody"))
		s.each("an empty group", request("members-0"))
		s.second.each("not the coordinator", request("members-0"))
	}
}

func joinStatically(s *side) {
	for _, v := range s.versions(kmsg.JoinGroup)[5:] {
		group, instance := fmt.Sprint("static-", v), new("pod")
		static := func() *kmsg.JoinGroupRequest {
			return changed(join(group, ""), func(r *kmsg.JoinGroupRequest) { r.InstanceID = instance })
		}
		old := s.enter(v, static())
		s.latest("syncing", changed(syncGroup(group, old, 1), func(r *kmsg.SyncGroupRequest) {
			r.InstanceID, r.ProtocolType, r.Protocol = instance, new("consumer"), new("range")
		}))
		s.enter(v, static())
		s.since(3, "fenced", changed(heartbeat(group, old, 1), func(r *kmsg.HeartbeatRequest) { r.InstanceID = instance }))
		s.latest("restarted", describeGroups(group))
		s.latest("by state", &kmsg.ListGroupsRequest{StatesFilter: []string{"Stable"}})
		s.latest("leaving by instance", &kmsg.LeaveGroupRequest{Group: group, Members: []kmsg.LeaveGroupRequestMember{
			{MemberID: old, InstanceID: instance}, {InstanceID: new("nobody")}, {InstanceID: instance},
		}})
	}
}
