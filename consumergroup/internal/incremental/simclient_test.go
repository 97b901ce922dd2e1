package incremental

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var principals = []string{"User:alice", "User:bob"}

// client is one simulated consumer process, with one request outstanding at a time.
type client struct {
	world      *world
	process    int
	classic    bool
	principal  string
	instanceID *string
	assignor   *string
	names      []string
	pattern    string

	dead        bool
	frozenUntil time.Time
	// stuck says that it sends heartbeats and gives up nothing, until it is excused.
	stuck bool
	// request counts requests, so that a reply to an abandoned one is ignored. served is the newest
	// that has reached the coordinator.
	request, served int
	// connection is that of the request being served. heard is the newest with which heardBy has let it
	// take part.
	connection, heard uint64
	heardBy           *Group

	id    string
	epoch int32
	// owned is what it consumes, and told what it is to own once it has finished revoking.
	owned, told []Partition
	// sendAll is set after an error or a change of subscription, and sendOwned once it has reconciled.
	sendAll, sendOwned bool

	// member says that the group has it. excused says that the group has dropped it, or has acted on an
	// overtaken request that it cannot tell from a new one, since it last joined with nothing.
	member, excused bool
}

func (w *world) startClient(classic bool) {
	c := &client{world: w, process: len(w.clients), classic: classic, principal: principals[w.random.IntN(len(principals))]}
	if w.faulty && w.random.IntN(3) == 0 {
		c.instanceID = new(fmt.Sprint("instance-", w.random.IntN(3))) // at times that of a running process
	}
	if w.random.IntN(4) == 0 {
		c.assignor = &w.config.Assignors[w.random.IntN(2)]
	}
	c.subscribe()
	w.clients = append(w.clients, c)
	w.trace("process %d starts: classic %t, static %t", c.process, classic, c.instanceID != nil)
	if classic {
		c.joinClassic()
	} else {
		c.id = fmt.Sprint("consumer-", c.process)
		c.heartbeat()
	}
}

func (c *client) subscribe() {
	c.names, c.pattern, c.sendAll = []string{"orders", "refunds"}, "", true
	switch roll := c.world.random.IntN(4); {
	case c.classic:
	case roll == 0:
		c.names = c.names[:1]
	case roll == 1:
		c.names, c.pattern = []string{}, "orders|s.*"
	}
}

func (c *client) wants(topic string) bool {
	return slices.Contains(c.names, topic) || c.pattern != "" && (topic == "orders" || topic == secretTopic && c.principal == c.world.insider)
}

func (c *client) suffer() {
	w := c.world
	switch w.random.IntN(5) {
	case 0:
		w.trace("process %d is killed", c.process)
		c.dead = true
	case 1:
		c.leave()
	case 2:
		w.trace("process %d freezes", c.process)
		c.frozenUntil = w.now.Add(w.upTo(2 * simSession))
	case 3:
		w.trace("process %d changes its subscription", c.process)
		c.subscribe()
	case 4:
		w.trace("process %d gets stuck", c.process)
		c.stuck = true
	}
}

func (c *client) leave() {
	w := c.world
	c.dead = true
	if c.classic {
		w.trace("process %d leaves", c.process)
		w.carry(func() { w.serveLeave(kmsg.LeaveGroupRequestMember{MemberID: c.id}) })
		return
	}
	req := &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "g", MemberID: c.id, InstanceID: c.instanceID, MemberEpoch: leaveEpoch}
	if c.instanceID != nil && w.faulty {
		w.trace("process %d pauses", c.process)
		req.MemberEpoch = pauseEpoch
	} else {
		w.trace("process %d leaves", c.process)
	}
	w.carry(func() {
		w.serveHeartbeat(Heartbeat{Request: req, Client: c.identity(), Connection: math.MaxUint64}, func(any) {})
	})
}

func (c *client) identity() Client { return Client{Principal: c.principal} }

// later runs a step of the process unless it has died, and once it has thawed.
func (c *client) later(d time.Duration, step func()) {
	c.world.after(d, func() {
		if c.world.now.Before(c.frozenUntil) {
			c.later(c.frozenUntil.Sub(c.world.now), step)
		} else if !c.dead {
			step()
		}
	})
}

// call sends a request and goes on with its reply, or with nil once it has given up. serve is told if
// the request is a repeat or has been overtaken. Its connection is gone then, so nobody hears the reply.
func (c *client) call(patience time.Duration, serve func(overtaken bool, reply func(any)), then func(any)) {
	c.request++
	request := c.request
	finish := func(resp any) {
		if c.request == request {
			c.request++
			then(resp)
		}
	}
	c.world.carry(func() {
		overtaken := request <= c.served
		c.served, c.connection = max(c.served, request), 2*uint64(request)
		if overtaken { // a repeat stands for the first try, which was given up
			c.connection--
		}
		serve(overtaken, func(resp any) {
			if !overtaken {
				c.world.carry(func() { c.later(0, func() { finish(resp) }) })
			}
		})
	})
	c.later(patience, func() { finish(nil) })
}

// own replaces what the process consumes.
func (c *client) own(partitions []Partition) {
	w := c.world
	for _, p := range c.owned {
		if !contains(partitions, p) {
			w.revocations[p] = c
		}
	}
	for _, other := range w.live() {
		if other != c && !other.excused && !c.excused && slices.ContainsFunc(partitions, func(p Partition) bool { return contains(other.owned, p) }) {
			w.failf("a partition is owned twice, by processes %d and %d", c.process, other.process)
		}
	}
	if !slices.Equal(c.owned, partitions) {
		w.trace("process %d owns %s in epoch %d", c.process, show(partitions), c.epoch)
	}
	c.owned = partitions
}

func show(partitions []Partition) (text string) {
	for topic, indexes := range byTopic(partitions) {
		text += fmt.Sprint(topic[0], ".", topic[1], indexes)
	}
	return text
}

// heartbeat sends only what has changed, as Kafka's consumer does.
func (c *client) heartbeat() {
	w := c.world
	req := &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "g", MemberID: c.id, MemberEpoch: c.epoch, InstanceID: c.instanceID, RebalanceTimeoutMillis: unchangedTimeout}
	if c.sendAll {
		req.RebalanceTimeoutMillis, req.ServerAssignor = int32(simRebalanceTimeout.Milliseconds()), c.assignor
		req.SubscribedTopicNames, req.SubscribedTopicRegex = c.names, new(c.pattern)
	}
	if c.sendAll || c.sendOwned {
		req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for topic, indexes := range byTopic(c.owned) {
			req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic, Partitions: indexes})
		}
	}
	c.sendAll, c.sendOwned, c.excused = false, false, c.excused && c.epoch != JoinEpoch
	owned := c.owned
	c.call(2*simHeartbeat, func(overtaken bool, reply func(any)) {
		// A coordinator that has not heard the newer request cannot know of it.
		evident := c.heardBy == w.group && c.connection < c.heard && c.member
		if overtaken && !evident && w.group != nil && req.Topics != nil {
			m := w.group.byID[req.MemberID]
			// In the previous epoch the list counts only for topics that the member must stop reading.
			passesForNew := m != nil && (req.MemberEpoch == m.epoch || req.MemberEpoch == m.previousEpoch && !m.confirmed && (m.topicsChanged || w.group.catalog != w.catalog))
			understates := passesForNew && slices.ContainsFunc(m.held(), func(p Partition) bool { return !contains(owned, p) })
			c.excused = c.excused || req.MemberEpoch == JoinEpoch || understates
		}
		if req.Topics != nil {
			w.trace("process %d reports %s in epoch %d, overtaken %t", c.process, show(owned), req.MemberEpoch, overtaken)
		}
		c.staleSubscription(overtaken, req)
		if w.serveHeartbeat(Heartbeat{Request: req, Client: c.identity(), Connection: c.connection}, reply) {
			c.heard, c.heardBy = c.connection, w.group
		}
	}, func(reply any) {
		resp, _ := reply.(*kmsg.ConsumerGroupHeartbeatResponse)
		if resp == nil || resp.ErrorCode != 0 {
			c.recover(resp)
			return
		}
		c.epoch = resp.MemberEpoch
		if resp.Assignment != nil {
			c.reconcile(resp.Assignment)
		}
		c.later(simHeartbeat, c.heartbeat)
	})
}

// staleSubscription repairs what an overtaken request can do in Kafka too: bring back an old subscription.
func (c *client) staleSubscription(overtaken bool, req *kmsg.ConsumerGroupHeartbeatRequest) {
	if overtaken && req.SubscribedTopicNames != nil && (!slices.Equal(req.SubscribedTopicNames, c.names) || *req.SubscribedTopicRegex != c.pattern) {
		c.sendAll = true
	}
}

// reconcile takes new partitions at once, and gives up the others after a while. An assignment that
// it has been told before is not acknowledged again.
func (c *client) reconcile(assignment *kmsg.ConsumerGroupHeartbeatResponseAssignment) {
	w := c.world
	var told []Partition
	for _, topic := range assignment.Topics {
		for _, index := range topic.Partitions {
			p := Partition{topic.TopicID, index}
			told = append(told, p)
			if !w.journalled[grant{c.id, p}] && !c.excused {
				w.failf("process %d was given a partition before the journal held it", c.process)
			}
		}
	}
	if slices.Equal(told, c.told) {
		return
	}
	c.told = told
	c.own(sorted(slices.Concat(c.owned, told)))
	c.later(w.upTo(2*simHeartbeat), c.revoke)
}

func (c *client) revoke() {
	if c.stuck && !c.excused && !slices.Equal(c.owned, c.told) {
		c.later(simHeartbeat, c.revoke)
		return
	}
	c.own(c.told)
	c.sendOwned = true
}

func (c *client) recover(resp *kmsg.ConsumerGroupHeartbeatResponse) {
	w := c.world
	c.sendAll = true
	if resp != nil {
		w.trace("process %d hears %s", c.process, kerr.TypedErrorForCode(resp.ErrorCode).Message)
		switch resp.ErrorCode {
		case kerr.FencedInstanceID.Code, kerr.UnreleasedInstanceID.Code:
			c.dead = true
			return
		case kerr.FencedMemberEpoch.Code, kerr.UnknownMemberID.Code, kerr.GroupIDNotFound.Code:
			if !c.excused {
				w.failf("process %d was fenced without cause", c.process)
			}
			c.epoch, c.told, c.stuck = JoinEpoch, nil, false
			c.own(nil)
		}
	}
	c.later(100*time.Millisecond, c.heartbeat)
}

// joinClassic is that of a cooperative consumer (KIP-429).
func (c *client) joinClassic() {
	w := c.world
	subscribed := kmsg.ConsumerMemberMetadata{Version: 1, Topics: c.names}
	for topic, indexes := range w.catalog.named(c.owned) {
		subscribed.OwnedPartitions = append(subscribed.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: topic.Name, Partitions: indexes})
	}
	req := &kmsg.JoinGroupRequest{
		Version: 9, MemberID: c.id, InstanceID: c.instanceID, ProtocolType: ProtocolType,
		Protocols:            []kmsg.JoinGroupRequestProtocol{{Name: "cooperative", Metadata: subscribed.AppendTo(nil)}},
		SessionTimeoutMillis: int32(simSession.Milliseconds()), RebalanceTimeoutMillis: int32(simRebalanceTimeout.Milliseconds()),
	}
	c.excused = c.excused && len(c.owned) > 0
	c.call(simRebalanceTimeout+2*time.Second, func(overtaken bool, reply func(any)) {
		// JoinGroup carries no generation, so an overtaken one always passes for new.
		c.excused = c.excused || overtaken
		if req.MemberID == "" && c.instanceID != nil {
			c.excuseRivals()
		}
		w.serveJoin(c.identity(), req, reply)
	}, func(reply any) {
		switch resp, _ := reply.(*kmsg.JoinGroupResponse); {
		case resp == nil:
			c.joinClassic()
		case resp.ErrorCode == kerr.MemberIDRequired.Code:
			c.id = resp.MemberID
			c.joinClassic()
		case resp.ErrorCode != 0:
			c.recoverClassic(resp.ErrorCode)
		default:
			c.id, c.epoch = resp.MemberID, resp.Generation
			c.syncClassic(resp)
		}
	})
}

// excuseRivals is for a classic static member, which takes over its instance without waiting.
func (c *client) excuseRivals() {
	for _, other := range c.world.live() {
		other.excused = other.excused || other != c && sameString(other.instanceID, c.instanceID)
	}
}

func (c *client) syncClassic(joined *kmsg.JoinGroupResponse) {
	w := c.world
	req := &kmsg.SyncGroupRequest{Generation: c.epoch, MemberID: c.id, InstanceID: c.instanceID}
	if joined.LeaderID == c.id && !joined.SkipAssignment {
		req.GroupAssignment = w.assignCooperatively(joined.Members)
	}
	c.call(simRebalanceTimeout+2*time.Second, func(_ bool, reply func(any)) { w.serveSync(req, reply) }, func(reply any) {
		resp, _ := reply.(*kmsg.SyncGroupResponse)
		switch {
		case resp == nil:
			c.joinClassic()
			return
		case resp.ErrorCode != 0:
			c.recoverClassic(resp.ErrorCode)
			return
		}
		var assignment kmsg.ConsumerMemberAssignment
		_ = assignment.ReadFrom(resp.MemberAssignment) // it is empty for a member that the leader did not see
		var told []Partition
		for _, topic := range assignment.Topics {
			told = w.catalog.appendExisting(told, topic.Topic, topic.Partitions)
		}
		told = sorted(told)
		revokes := slices.ContainsFunc(c.owned, func(p Partition) bool { return !contains(told, p) })
		c.own(told)
		if revokes {
			c.joinClassic()
		} else {
			c.heartbeatClassic(w.catalog, joined.LeaderID == c.id)
		}
	})
}

// assignCooperatively deals the partitions out, and gives nobody one that another member still owns.
func (w *world) assignCooperatively(members []kmsg.JoinGroupResponseMember) (assignments []kmsg.SyncGroupRequestGroupAssignment) {
	owned := make([][]Partition, len(members))
	for i, m := range members {
		var subscribed kmsg.ConsumerMemberMetadata
		_ = subscribed.ReadFrom(m.ProtocolMetadata)
		owned[i] = ownedIn(w.catalog, subscribed)
		// A classic group keeps a static member that misses a rebalance, and goes by its last join (KIP-345).
		for _, c := range w.live() {
			c.excused = c.excused || c.instanceID != nil && c.id == m.MemberID && slices.ContainsFunc(c.owned, func(p Partition) bool { return !contains(owned[i], p) })
		}
	}
	for i, m := range members {
		var assignment kmsg.ConsumerMemberAssignment
		for _, t := range w.topics[:2] {
			topic := kmsg.ConsumerMemberAssignmentTopic{Topic: t.Name}
			for index := int32(i); index < t.Partitions; index += int32(len(members)) {
				p := Partition{t.ID, index}
				if contains(owned[i], p) || !slices.ContainsFunc(owned, func(theirs []Partition) bool { return contains(theirs, p) }) {
					topic.Partitions = append(topic.Partitions, index)
				}
			}
			assignment.Topics = append(assignment.Topics, topic)
		}
		assignments = append(assignments, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: assignment.AppendTo(nil)})
	}
	return assignments
}

// heartbeatClassic rejoins if the process leads and the topics have changed since it synced.
func (c *client) heartbeatClassic(synced *Catalog, leads bool) {
	w := c.world
	req := &kmsg.HeartbeatRequest{Generation: c.epoch, MemberID: c.id, InstanceID: c.instanceID}
	c.call(2*simHeartbeat, func(_ bool, reply func(any)) { w.serveClassicHeartbeat(req, reply) }, func(reply any) {
		switch code, _ := reply.(int16); {
		case code != 0:
			c.recoverClassic(code)
		case leads && synced != w.catalog:
			c.joinClassic()
		default:
			c.later(simHeartbeat, func() { c.heartbeatClassic(synced, leads) })
		}
	})
}

func (c *client) recoverClassic(code int16) {
	c.world.trace("process %d hears %s", c.process, kerr.TypedErrorForCode(code).Message)
	switch code {
	case kerr.FencedInstanceID.Code:
		c.dead = true
		return
	case kerr.UnknownMemberID.Code:
		c.id, c.member = "", false
		c.own(nil)
	case kerr.IllegalGeneration.Code:
		c.own(nil)
	}
	c.later(100*time.Millisecond, c.joinClassic)
}
