package compat

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

type (
	beat      = kmsg.ConsumerGroupHeartbeatRequest
	beatReply = kmsg.ConsumerGroupHeartbeatResponse
)

// joinBeat asks for the range assignor, whose result is the same on both brokers.
func joinBeat(group, member string, topics ...string) *beat {
	return &beat{
		Version: 1, Group: group, MemberID: member, RebalanceTimeoutMillis: 600_000, ServerAssignor: new("range"),
		SubscribedTopicNames: append([]string{}, topics...), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func bareBeat(group, member string, epoch int32) *beat {
	return &beat{Version: 1, Group: group, MemberID: member, MemberEpoch: epoch, RebalanceTimeoutMillis: -1}
}

func describeConsumers(groups ...string) *kmsg.ConsumerGroupDescribeRequest {
	return &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: groups, IncludeAuthorizedOperations: true}
}

func ofGroup(name string) resource { return resource{kmsg.ConfigResourceTypeGroupConfig, name} }

// consumer is a member of the consumer protocol, with what it was last told.
type consumer struct {
	s         *side
	version   int16
	group, id string
	epoch     int32
	assigned  []kmsg.ConsumerGroupHeartbeatRequestTopic
}

func (s *side) consumer(version int16, group, id string) *consumer {
	return &consumer{s: s, version: version, group: group, id: id}
}

func (c *consumer) hear(reply *beatReply) {
	if reply.ErrorCode != 0 {
		return
	}
	c.epoch = reply.MemberEpoch
	if reply.Assignment != nil {
		c.assigned = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, topic := range reply.Assignment.Topics {
			c.assigned = append(c.assigned, kmsg.ConsumerGroupHeartbeatRequestTopic(topic))
		}
	}
}

func (c *consumer) ask(label string, request *beat) {
	c.s.t.Helper()
	c.hear(c.s.ask(c.id+" "+label, c.version, request).(*beatReply))
}

func (c *consumer) join(topics ...string) { c.ask("joins", joinBeat(c.group, c.id, topics...)) }

// bare says nothing but the epoch, and owning also that the member owns what it was told.
func (c *consumer) bare() *beat { return bareBeat(c.group, c.id, c.epoch) }

func (c *consumer) owning() *beat {
	return changed(c.bare(), func(r *beat) { r.Topics = c.assigned })
}

// settle acknowledges assignments, without comparing, until the member has partitions of that many topics.
func (c *consumer) settle(topics, partitions int) {
	c.s.t.Helper()
	harness.Eventually(c.s.t, c.id+" has its partitions", func() error {
		reply := send[*beatReply](c.s, c.owning())
		c.hear(reply)
		count := 0
		for _, topic := range c.assigned {
			count += len(topic.Partitions)
		}
		if len(c.assigned) != topics || count != partitions || reply.Assignment != nil {
			return fmt.Errorf("it has %v, and heard %+v", c.assigned, reply)
		}
		return kerr.ErrorForCode(reply.ErrorCode)
	})
}

func (c *consumer) commit(topic string, epoch int32, partitions ...int32) *kmsg.OffsetCommitRequest {
	return changed(commit(c.group, topic, 1, nil, partitions...), func(r *kmsg.OffsetCommitRequest) { r.MemberID, r.Generation = c.id, epoch })
}

func (c *consumer) committed(topic string, epoch int32) *kmsg.OffsetFetchRequest {
	return changed(committed(c.group, topic, 0), func(r *kmsg.OffsetFetchRequest) { r.Groups[0].MemberID, r.Groups[0].MemberEpoch = &c.id, epoch })
}

// look notes a group as each API shows it.
func (s *side) look(label, group string) {
	s.t.Helper()
	s.each(label, describeConsumers(group))
	s.ask(label, 5, &kmsg.DescribeGroupsRequest{Groups: []string{group}})
	s.since(6, label, describeGroups(group))
	for _, filter := range []*kmsg.ListGroupsRequest{{}, {TypesFilter: []string{"Consumer"}}, {TypesFilter: []string{"classic"}}, {StatesFilter: []string{"reconciling"}}} {
		filter.Version = 5
		listed := send[*kmsg.ListGroupsResponse](s, filter)
		listed.Groups = slices.DeleteFunc(listed.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group != group })
		s.note("ListGroups", 5, label, listed)
	}
}

// consumedTopic creates a topic and waits until the group coordinator knows it, which in Kafka 4 is
// a moment after the broker does.
func (s *side) consumedTopic(name string, assignment [][]int32) string {
	s.t.Helper()
	group := "awaiting-" + s.topic(name, assignment)
	await(s, joinBeat(group, "a", name), func(r *beatReply) bool { return r.Assignment != nil && len(r.Assignment.Topics) > 0 })
	send[*beatReply](s, bareBeat(group, "a", -1))
	send[kmsg.Response](s, deleteGroups(group))
	return name
}

var fourOnOne = [][]int32{{1}, {1}, {1}, {1}}

func rebalanceConsumers(s *side) {
	for _, v := range s.versions(kmsg.ConsumerGroupHeartbeat) {
		group := fmt.Sprint("incremental-", v)
		topic, other := s.consumedTopic(group, fourOnOne), s.consumedTopic(group+"-other", twoOnOne)
		a, b := s.consumer(v, group, "a"), s.consumer(v, group, "b")
		a.ask("joins", changed(joinBeat(group, "a", topic, "absent", topic), func(r *beat) { r.RackID = new("east") }))
		a.ask("acknowledges", a.owning())
		s.look("one member", group)
		first, everything := a.epoch, a.owning()
		b.join(topic)
		s.look("a second has joined", group)
		a.ask("is told to revoke", a.bare())
		a.ask("still owns all", everything)
		b.ask("waits", b.bare())
		s.look("revoking", group)
		s.latest("what is being revoked", a.commit(topic, a.epoch, 3))
		a.ask("has revoked", a.owning())
		b.ask("is given the rest", b.bare())
		s.look("two members", group)

		for label, epoch := range (table[int32]{"its epoch": a.epoch, "an older epoch": first, "epoch 0": 0, "a later epoch": 99, "no epoch": -1}).all {
			s.since(8, "what stayed, in "+label, a.commit(topic, epoch, 0))
			s.latest("what moved, in "+label, a.commit(topic, epoch, 0, 3))
			s.since(8, "in "+label, a.committed(topic, epoch))
			s.latest("what it was given, in "+label, b.commit(topic, epoch, 3))
		}
		nobody := s.consumer(v, group, "nobody")
		s.eachOf(9, table[kmsg.Request]{
			"nobody commits": nobody.commit(topic, a.epoch, 0), "nobody fetches": nobody.committed(topic, a.epoch),
			"an operator commits": commit(group, topic, 1, nil, 0), "an operator fetches": committed(group, ""),
		})
		commitInTransaction(s, a, topic, first)
		s.latest("an offset elsewhere", a.commit(other, a.epoch, 0))
		s.latest("offsets of a group with members", merged(uncommit(group, topic, 0), uncommit(group, other, 0)))
		s.latest("a group with members", deleteGroups(group))

		at := func(epoch int32, request *beat) *beat {
			return changed(request, func(r *beat) { r.MemberEpoch = epoch })
		}
		for label, request := range (table[*beat]{
			"a later epoch": at(99, a.owning()), "an epoch too old": at(1, a.owning()), "the previous epoch alone": at(first, a.bare()),
			"the previous epoch with too much": at(first, everything), "nobody": bareBeat(group, "nobody", 1), "nobody leaves": bareBeat(group, "nobody", -1),
		}).all {
			s.ask(label, v, request)
		}
		a.ask("missed its epoch", at(first, changed(joinBeat(group, "a", topic, "absent"), func(r *beat) { r.Topics = a.assigned })))
		b.ask("joins again", joinBeat(group, "b", topic))

		b.ask("subscribes to more", changed(b.owning(), func(r *beat) { r.SubscribedTopicNames = []string{topic, other} }))
		a.ask("keeps all that it has", a.bare())
		b.ask("subscribes to less", changed(b.owning(), func(r *beat) { r.SubscribedTopicNames = []string{topic} }))
		b.ask("has revoked", b.owning())
		a.ask("keeps all that it has", a.bare())

		await(s, changed(grow(growth(topic, 6)), func(r *kmsg.CreatePartitionsRequest) { r.Version = 3 }), func(*kmsg.CreatePartitionsResponse) bool { return true })
		a.settleWith(b, 3)
		s.look("more partitions", group)
		b.ask("leaves", bareBeat(group, "b", -1))
		s.look("one has left", group)
		a.ask("is given all", a.bare())
		a.ask("leaves", bareBeat(group, "a", -1))
		s.look("empty", group)
		s.latest("an operator commits to an empty group", commit(group, topic, 2, nil, 0))
		s.latest("offsets of an empty group", uncommit(group, topic, 0))
		s.latest("an empty group", deleteGroups(group))
		s.look("deleted", group)
	}
}

// settleWith lets two members share one topic evenly, without comparing.
func (c *consumer) settleWith(other *consumer, each int) {
	c.s.t.Helper()
	harness.Eventually(c.s.t, "both have their share", func() error {
		for _, m := range []*consumer{c, other, c, other} {
			m.hear(send[*beatReply](m.s, m.owning()))
		}
		if len(c.assigned[0].Partitions) != each || len(other.assigned[0].Partitions) != each {
			return fmt.Errorf("they have %v and %v", c.assigned, other.assigned)
		}
		return nil
	})
}

func commitInTransaction(s *side, c *consumer, topic string, older int32) {
	x := s.transactor(c.group)
	await(s, x.addGroup(c.group), func(r *kmsg.AddOffsetsToTxnResponse) bool { return r.ErrorCode == 0 })
	as := func(member string, epoch, partition int32) kmsg.Request {
		return changed(x.commit(c.group, topic, 1).(*kmsg.TxnOffsetCommitRequest), func(r *kmsg.TxnOffsetCommitRequest) {
			r.MemberID, r.Generation, r.Topics[0].Partitions = member, epoch, []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: partition, LeaderEpoch: -1}}
		})
	}
	for label, request := range (table[kmsg.Request]{
		"its epoch": as(c.id, c.epoch, 0), "an older epoch": as(c.id, older, 0), "what moved": as(c.id, older, 3),
		"a later epoch": as(c.id, 99, 0), "nobody": as("nobody", c.epoch, 0), "no member": as("", -1, 0),
	}).all {
		s.ask(label, 4, request)
	}
	await(s, x.end(false), func(r *kmsg.EndTxnResponse) bool { return r.ErrorCode == 0 })
	s.awaitMarkers(x)
}

func refuseConsumers(s *side) {
	const group = "refusing"
	topic := s.consumedTopic(group, onFirst)
	join := func(change func(*beat)) kmsg.Request { return changed(joinBeat(group, "a", topic), change) }
	s.eachOf(0, table[kmsg.Request]{
		"no group id":        join(func(r *beat) { r.Group = " " }),
		"an empty instance":  join(func(r *beat) { r.InstanceID = new("") }),
		"an empty rack":      join(func(r *beat) { r.RackID = new("") }),
		"no timeout":         join(func(r *beat) { r.RebalanceTimeoutMillis = -1 }),
		"no partitions":      join(func(r *beat) { r.Topics = nil }),
		"partitions":         join(func(r *beat) { r.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{Partitions: []int32{0}}} }),
		"no subscription":    join(func(r *beat) { r.SubscribedTopicNames = nil }),
		"an odd assignor":    join(func(r *beat) { r.ServerAssignor = new("sticky") }),
		"epoch -3":           bareBeat(group, "a", -3),
		"-2 without an id":   bareBeat(group, "a", -2),
		"no member id":       bareBeat(group, "", 1),
		"no such group":      bareBeat(group, "a", 1),
		"leaving no group":   bareBeat(group, "a", -1),
		"describing nothing": describeConsumers(),
		"odd groups":         describeConsumers("nobody", ""),
		"a group twice":      describeConsumers("nobody", "nobody"),
	})
	s.eachOf(1, table[kmsg.Request]{
		"joining without an id": join(func(r *beat) { r.MemberID = "" }),
		"a broken pattern":      join(func(r *beat) { r.SubscribedTopicRegex = new("[") }),
		"a look-ahead":          join(func(r *beat) { r.SubscribedTopicRegex = new("a(?=b)") }),
		"a long member id":      changed(joinBeat(group+"-long", strings.Repeat("x", 1025)), func(r *beat) { r.ServerAssignor = nil }),
	})
	s.since(5, "odd groups", describeGroups("nobody", ""))
	s.look("after refusals", group)

	given := send[*beatReply](s, changed(joinBeat(group, "", topic), func(r *beat) { r.Version = 0 }))
	s.texts[*given.MemberID] = "<given id>"
	s.note("ConsumerGroupHeartbeat", 0, "joining without an id", given)
	s.consumer(1, group, "b").join()
	s.consumer(1, group, "c").join("absent")
	s.consumer(1, group, "d").ask("joins with the default assignor", changed(joinBeat(group, "d"), func(r *beat) { r.ServerAssignor = nil }))
	s.consumer(1, group, "e").ask("finds the group full", joinBeat(group, "e"))
	s.look("full", group)
}

func restartStaticConsumers(s *side) {
	const group = "static-consumers"
	topic := s.consumedTopic(group, fourOnOne)
	as := func(instance string, request *beat) *beat {
		return changed(request, func(r *beat) { r.InstanceID = &instance })
	}
	a, b, successor := s.consumer(1, group, "a"), s.consumer(1, group, "b"), s.consumer(1, group, "successor")
	a.ask("joins", as("z", joinBeat(group, "a", topic)))
	b.ask("joins", as("y", joinBeat(group, "b", topic)))
	a.giveWayTo(b)
	s.look("static members", group)
	for label, request := range (table[kmsg.Request]{
		"a rival": as("z", joinBeat(group, "rival", topic)), "a rival's heartbeat": as("z", bareBeat(group, "rival", a.epoch)),
		"a rival leaves": as("z", bareBeat(group, "rival", -2)), "an unknown instance": as("x", a.bare()), "an unknown instance leaves": as("x", bareBeat(group, "a", -2)),
	}).all {
		s.latest(label, request)
	}
	s.latest("a static member repeats its join", as("y", joinBeat(group, "b", topic)))
	before := a.epoch
	a.ask("pauses", as("z", bareBeat(group, "a", -2)))
	s.look("paused", group)
	s.latest("a paused member's heartbeat", bareBeat(group, "a", before))
	s.latest("a paused member's commit", a.commit(topic, before, 2))
	b.ask("is left alone", b.bare())
	successor.ask("takes over", as("z", joinBeat(group, "successor", topic)))
	s.latest("the old id", as("z", bareBeat(group, "a", before)))
	s.look("taken over", group)
	s.latest("an operator removes an instance", &kmsg.LeaveGroupRequest{Group: group, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: new("z")}, {InstanceID: new("x")}}})
	b.ask("is given all", b.bare())
	b.ask("leaves for good", as("y", bareBeat(group, "b", -1)))
	s.look("empty", group)
}

// giveWayTo takes two members through a rebalance in which c gives up partitions.
func (c *consumer) giveWayTo(other *consumer) {
	c.ask("is told to revoke", c.bare())
	c.ask("has revoked", c.owning())
	other.ask("is given the rest", other.bare())
}

// classicConsumer is a member of the classic protocol in a group of either kind.
type classicConsumer struct {
	s                *side
	group, topic, id string
	generation       int32
	owned            []int32
}

func (c *classicConsumer) joinRequest() *kmsg.JoinGroupRequest {
	subscription := kmsg.ConsumerMemberMetadata{Version: 1, Topics: []string{c.topic}}
	subscription.OwnedPartitions = []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: c.topic, Partitions: c.owned}}
	return changed(join(c.group, c.id), func(r *kmsg.JoinGroupRequest) {
		r.Version, r.Protocols = 9, []kmsg.JoinGroupRequestProtocol{{Name: "cooperative-sticky", Metadata: subscription.AppendTo(nil)}}
	})
}

func (c *classicConsumer) rejoin(label string, assigning ...kmsg.SyncGroupRequestGroupAssignment) {
	c.s.t.Helper()
	c.generation = c.s.latest(label, c.joinRequest()).(*kmsg.JoinGroupResponse).Generation
	request := &kmsg.SyncGroupRequest{Group: c.group, MemberID: c.id, Generation: c.generation, ProtocolType: new("consumer"), Protocol: new("cooperative-sticky"), GroupAssignment: assigning}
	var assignment kmsg.ConsumerMemberAssignment
	harness.Check(c.s.t, assignment.ReadFrom(c.s.latest(label, request).(*kmsg.SyncGroupResponse).MemberAssignment))
	c.owned = nil
	for _, topic := range assignment.Topics {
		c.owned = topic.Partitions
	}
}

func (c *classicConsumer) beat(label string) {
	c.s.latest(label, heartbeat(c.group, c.id, c.generation))
}

// startClassic makes a stable classic group whose one member owns four partitions.
func (s *side) startClassic(group, topic string, userData []byte) *classicConsumer {
	c := &classicConsumer{s: s, group: group, topic: topic}
	c.id = send[*kmsg.JoinGroupResponse](s, c.joinRequest()).MemberID
	s.texts[c.id] = "<classic>"
	all := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: topic, Partitions: []int32{0, 1, 2, 3}}}, UserData: userData}
	c.rejoin("a classic group forms", kmsg.SyncGroupRequestGroupAssignment{MemberID: c.id, MemberAssignment: all.AppendTo(nil)})
	return c
}

func convertGroups(s *side) {
	const group = "converted"
	topic := s.consumedTopic(group, fourOnOne)
	old, modern := s.startClassic(group, topic, nil), s.consumer(1, group, "~modern")
	s.latest("a heartbeat for a classic group", bareBeat(group, old.id, 1))
	s.look("classic", group)
	modern.join(topic)
	s.look("converted", group)
	old.beat("is told to rejoin")
	s.latest("a classic member commits", changed(commit(group, topic, 1, nil, 0), func(r *kmsg.OffsetCommitRequest) { r.MemberID, r.Generation = old.id, old.generation }))
	s.latest("syncs too early", &kmsg.SyncGroupRequest{Group: group, MemberID: old.id, Generation: old.generation, ProtocolType: new("consumer"), Protocol: new("cooperative-sticky")})
	old.rejoin("is told to revoke")
	old.beat("must rejoin once it has")
	modern.ask("waits", modern.bare())
	old.rejoin("has revoked")
	old.beat("is done")
	modern.ask("is given the rest", modern.bare())
	s.look("mixed", group)
	stranger := &classicConsumer{s: s, group: group, topic: topic}
	for label, request := range (table[kmsg.Request]{
		"another generation": heartbeat(group, old.id, 99), "a stranger's heartbeat": heartbeat(group, "nobody", 1), "a classic heartbeat of the other": heartbeat(group, modern.id, modern.epoch),
		"another protocol": join(group, ""), "another type": changed(stranger.joinRequest(), func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" }),
		"a stranger leaves":              leave(group, "nobody"),
		"a commit in another generation": changed(commit(group, topic, 1, nil, 0), func(r *kmsg.OffsetCommitRequest) { r.MemberID, r.Generation = old.id, 99 }),
	}).all {
		s.latest(label, request)
	}
	offered := send[*kmsg.JoinGroupResponse](s, stranger.joinRequest())
	s.texts[offered.MemberID] = "<offered id>"
	s.note("JoinGroup", 9, "a new classic member", offered)

	modern.ask("leaves", bareBeat(group, modern.id, -1))
	s.look("classic again", group)
	old.beat("is told to rejoin the classic group")
	old.rejoin("leads again", kmsg.SyncGroupRequestGroupAssignment{MemberID: old.id, MemberAssignment: new(kmsg.ConsumerMemberAssignment).AppendTo(nil)})
	s.latest("the last member leaves", leave(group, old.id))

	modern.join(topic)
	s.look("an empty group has changed", group)
	modern.ask("leaves", bareBeat(group, modern.id, -1))
	s.startClassic(group, topic, []byte("custom"))
	s.look("an empty group has changed back", group)
	modern.ask("cannot convert an assignor's own data", joinBeat(group, modern.id, topic))
	s.look("still classic", group)
}

func configureGroups(s *side) {
	const session, interval = "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"
	group := ofGroup("tuned group/é")
	names := []string{session, interval, "consumer.assignment.interval.ms"}
	awaitInterval := func(value string) {
		await(s, changed(group.describe(interval), func(r *kmsg.DescribeConfigsRequest) { r.Version = 4 }), func(r *kmsg.DescribeConfigsResponse) bool {
			return *r.Resources[0].Configs[0].Value == value
		})
	}
	listing := func(label string, kinds ...int8) {
		s.each(label, &kmsg.ListConfigResourcesRequest{ResourceTypes: kinds})
	}
	s.each("defaults", group.describe(names...))
	s.latest("all", group.describe())
	s.latest("no name", ofGroup("").describe(names...))
	for label, request := range (table[kmsg.Request]{
		"too short": group.edit(set, session+"=1"), "too long": group.edit(set, interval+"=15001"), "no number": group.edit(set, session+"=soon"),
		"unknown": group.edit(set, "retention.ms=1"), "no list": group.edit(add, session+"=50000"), "no name": ofGroup("").edit(set, session+"=50000"),
		"only checked": changed(group.edit(set, session+"=50000"), func(r *kmsg.IncrementalAlterConfigsRequest) { r.ValidateOnly = true }),
	}).all {
		s.each(label, request)
	}
	s.each("set", group.edit(set, session+"=50000", interval+"=7000"))
	awaitInterval("7000")
	s.each("set", group.describe(names...))
	s.consumer(1, group.name, "a").join()
	listing("groups, brokers and loggers", 32, 4, 8, 16)
	listing("an unknown type", 3)
	s.each("replace", group.replace(interval+"=8000"))
	awaitInterval("8000")
	s.latest("replaced", group.describe(names...))
	s.each("unset", group.edit(unset, interval+"="))
	awaitInterval("5000")
	listing("none", 32)
}

func guardConsumers(s *side) {
	const group = "guarded"
	open, hidden, alice := s.consumedTopic("guarded-open", twoOnOne), s.consumedTopic("hidden-from-guarded", twoOnOne), s.as("alice")
	s.consumer(1, group+"-other", "a").join(open, hidden)
	s.consumer(1, group+"-open", "a").join(open)
	for i, rights := range []string{
		"group:read", "group:describe", "topic:describe", "group:read topic:describe", "group:describe topic:describe",
		"group:describe-configs", "group:alter-configs", "cluster:describe-configs", "cluster:alter-configs",
	} {
		s.under(s.rights(rights, group), func() {
			alice.latest(rights+": an open topic", joinBeat(fmt.Sprint(group, i), "a", open))
			alice.latest(rights+": a hidden topic", joinBeat(fmt.Sprint(group, i), "b", open, hidden))
			alice.latest(rights, describeConsumers(group+"-other", group+"-open", "unrelated"))
			alice.latest(rights, ofGroup(group).describe("consumer.session.timeout.ms"))
			alice.latest(rights, changed(ofGroup(group).edit(set, "consumer.session.timeout.ms=50000"), func(r *kmsg.IncrementalAlterConfigsRequest) { r.ValidateOnly = true }))
			alice.latest(rights, &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{4}})
		})
	}

	// Kafka matches a pattern in the background, so only what the member comes to own is compared.
	s.under(s.rights("group:read topic:describe", group), func() {
		c := alice.consumer(1, group+"-pattern", "a")
		owns := func(label string, topics int) {
			c.settle(topics, 2*topics)
			s.note("ConsumerGroupHeartbeat", 1, label, struct {
				Topics []kmsg.ConsumerGroupHeartbeatRequestTopic
			}{c.assigned})
		}
		s.consumedTopic("guarded-open-but-longer", twoOnOne)
		c.hear(send[*beatReply](alice, changed(joinBeat(c.group, "a"), func(r *beat) { r.SubscribedTopicRegex = new("(hidden-from-)?guarded(-open)?") })))
		owns("a pattern", 1)
		s.latest("a pattern's offsets", uncommit(c.group, open, 0))
	})
}
