package incremental

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The member epochs that are not epochs.
const (
	JoinEpoch  = 0
	leaveEpoch = -1
	pauseEpoch = -2
)

const (
	unchangedTimeout = -1
	// maxMemberIDBytes leaves room for the id in the path of a znode.
	maxMemberIDBytes = 1024
)

// Heartbeat is a ConsumerGroupHeartbeat request with what the caller knows about it.
type Heartbeat struct {
	// Request has passed Validate.
	Request *kmsg.ConsumerGroupHeartbeatRequest
	Client  Client
	// Connection numbers the broker's connections in the order they were accepted.
	Connection uint64
	// FreshID is an id never used before, for a member that comes without one.
	FreshID string
}

// HeartbeatError returns a reply that carries only an error.
func HeartbeatError(code int16, message string) *kmsg.ConsumerGroupHeartbeatResponse {
	resp := &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: code}
	if message != "" {
		resp.ErrorMessage = &message
	}
	return resp
}

// Validate returns the reply to a request that no group would accept, or nil.
func Validate(req *kmsg.ConsumerGroupHeartbeatRequest, assignors []string) *kmsg.ConsumerGroupHeartbeatResponse {
	if problem := malformed(req); problem != "" {
		return HeartbeatError(kerr.InvalidRequest.Code, problem)
	}
	if req.ServerAssignor != nil && !slices.Contains(assignors, *req.ServerAssignor) {
		return HeartbeatError(kerr.UnsupportedAssignor.Code,
			fmt.Sprintf("the assignor %.100q is not among group.consumer.assignors: %s", *req.ServerAssignor, strings.Join(assignors, ", ")))
	}
	if req.SubscribedTopicRegex != nil {
		if _, err := compile(*req.SubscribedTopicRegex); err != nil {
			return HeartbeatError(kerr.InvalidRegularExpression.Code, fmt.Sprintf("the subscription's pattern is not valid RE2: %.500v", err))
		}
	}
	return nil
}

func malformed(req *kmsg.ConsumerGroupHeartbeatRequest) string {
	blank := func(s *string) bool { return s != nil && strings.TrimSpace(*s) == "" }
	long := func(s *string) bool { return s != nil && len(*s) > math.MaxInt16 }
	joins := req.MemberEpoch == JoinEpoch
	switch {
	case blank(&req.MemberID) && (req.Version >= 1 || !joins): // from version 1 the client chooses it (KIP-1082)
		return "the member id is empty"
	case len(req.MemberID) > maxMemberIDBytes:
		return fmt.Sprintf("the member id is longer than %d bytes", maxMemberIDBytes)
	case blank(&req.Group):
		return "the group id is empty"
	case blank(req.InstanceID), blank(req.RackID):
		return "the instance id or the rack is empty"
	case long(req.InstanceID), long(req.RackID), slices.ContainsFunc(req.SubscribedTopicNames, func(name string) bool { return long(&name) }):
		return fmt.Sprintf("the instance id, the rack or a topic's name is longer than %d bytes", math.MaxInt16)
	case req.MemberEpoch < pauseEpoch:
		return fmt.Sprintf("%d is not a member epoch", req.MemberEpoch)
	case req.MemberEpoch == pauseEpoch && req.InstanceID == nil:
		return "only a static member may leave with epoch -2"
	case joins && req.RebalanceTimeoutMillis == unchangedTimeout:
		return "a member must join with a rebalance timeout"
	case joins && (req.Topics == nil || len(req.Topics) > 0):
		return "a member must join with an empty list of partitions"
	case joins && req.SubscribedTopicNames == nil && req.SubscribedTopicRegex == nil:
		return "a member must join with topics or a pattern"
	}
	return ""
}

// Superseded reports whether a request's member has since used a newer connection. A client that gives
// up on a request goes on with a new connection, so this one has been overtaken. Its epoch may not show
// that, and acting on it could free a partition that the member has been given since.
func (g *Group) Superseded(h Heartbeat) bool {
	m := g.byID[h.Request.MemberID]
	return m != nil && h.Connection < m.connection
}

// Heartbeat handles a request that is not Superseded. Its reply may be sent once the Seq is replicated.
func (g *Group) Heartbeat(env Env, h Heartbeat) (*kmsg.ConsumerGroupHeartbeatResponse, Seq) {
	if g.backlogged() {
		return HeartbeatError(kerr.CoordinatorNotAvailable.Code, "too many of the group's changes wait to be replicated"), 0
	}
	handle := g.heartbeat
	if h.Request.MemberEpoch < JoinEpoch {
		handle = g.leave
	}
	resp, m, refused := handle(env, h)
	if refused != nil {
		return HeartbeatError(refused.code.Code, refused.message), g.journal.last
	}
	return resp, g.seqFor(m)
}

func (g *Group) leave(env Env, h Heartbeat) (*kmsg.ConsumerGroupHeartbeatResponse, *member, *refusal) {
	req := h.Request
	m, refused := g.identify(req.MemberID, req.InstanceID)
	switch {
	case refused != nil:
		return nil, nil, refused
	case req.MemberEpoch == pauseEpoch:
		g.pause(m)
	default:
		g.evict(env.Now, m, "member left")
	}
	return &kmsg.ConsumerGroupHeartbeatResponse{MemberID: &req.MemberID, MemberEpoch: req.MemberEpoch}, m, nil
}

// Dismiss removes a member that has been told that the consumer protocol is switched off.
func (g *Group) Dismiss(now time.Time, memberID string) {
	if m := g.byID[memberID]; m != nil && m.classic == nil {
		g.evict(now, m, "the consumer protocol is switched off")
	}
}

func (g *Group) heartbeat(env Env, h Heartbeat) (*kmsg.ConsumerGroupHeartbeatResponse, *member, *refusal) {
	req, r := h.Request, report{given: h.Request.Topics != nil}
	for _, topic := range req.Topics {
		for _, index := range topic.Partitions {
			r.owned = append(r.owned, Partition{topic.TopicID, index})
		}
	}
	r.owned = sorted(r.owned)
	id := req.MemberID
	if id == "" {
		id = h.FreshID
	}
	m, refused := g.sender(env, req, id, r)
	if refused != nil {
		return nil, nil, refused
	}

	// A request with the previous epoch either follows a lost reply or has been overtaken. In the second
	// case its list of partitions is out of date, so it never moves the member on: the reply is repeated.
	behind := req.MemberEpoch != JoinEpoch && req.MemberEpoch < m.epoch
	next := m.profile
	if behind && m.confirmed {
		r = report{}
	} else {
		next = g.profileFrom(h, id, m.profile)
	}
	g.update(env, m, next)
	m.connection = h.Connection
	before := m.assigned
	if behind {
		g.withdrawUnsubscribed(env.Now, m, r)
	} else {
		m.confirmed = req.MemberEpoch == m.epoch
		g.reconcile(env.Now, m, r)
	}
	g.renewSession(env, m)

	resp := &kmsg.ConsumerGroupHeartbeatResponse{MemberID: &id, MemberEpoch: m.epoch, HeartbeatIntervalMillis: int32(env.HeartbeatInterval.Milliseconds())}
	// A client sends all fields after an error, when it may have missed a reply.
	full := req.RebalanceTimeoutMillis != unchangedTimeout && req.Topics != nil && (req.SubscribedTopicNames != nil || req.SubscribedTopicRegex != nil)
	if m.assignmentDue(env, before, r) || full || behind {
		resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for topic, indexes := range byTopic(m.assigned) {
			resp.Assignment.Topics = append(resp.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: topic, Partitions: indexes})
		}
	}
	return resp, m, nil
}

// assignmentDue reports whether the member's assignment has changed from before, or has gone
// unacknowledged for a session. The request that changed it may have been a late one, on a connection
// that the client had given up. Then the client sees no error, and has no reason to ask.
func (m *member) assignmentDue(env Env, before []Partition, r report) bool {
	switch {
	case !slices.Equal(before, m.assigned):
	case r.given && slices.Equal(r.owned, m.assigned):
		m.repeatAt = time.Time{}
		return false
	case m.repeatAt.IsZero() || env.Now.Before(m.repeatAt):
		return false
	}
	m.repeatAt = env.Now.Add(env.SessionTimeout)
	return true
}

// sender returns the member that a heartbeat comes from, and admits one that joins.
func (g *Group) sender(env Env, req *kmsg.ConsumerGroupHeartbeatRequest, id string, r report) (*member, *refusal) {
	if req.MemberEpoch == JoinEpoch {
		if req.InstanceID != nil {
			if m := g.static[*req.InstanceID]; m != nil && m.id != id && !m.paused && m.classic == nil {
				return nil, &refusal{kerr.UnreleasedInstanceID, "another member has this instance id, and has not left"}
			}
		}
		m, refused := g.admit(env, id, req.InstanceID)
		if refused == nil {
			g.resume(m)
		}
		return m, refused
	}
	m, refused := g.identify(id, req.InstanceID)
	switch {
	case refused != nil:
		return nil, refused
	case m.classic != nil:
		return nil, &refusal{kerr.UnknownMemberID, "that member uses the classic protocol"}
	case m.paused:
	case req.MemberEpoch == m.epoch:
		return m, nil
	case req.MemberEpoch == m.previousEpoch && !slices.ContainsFunc(r.owned, func(p Partition) bool { return g.holds[p].member != m }):
		return m, nil
	}
	return nil, &refusal{kerr.FencedMemberEpoch, fmt.Sprintf("epoch %d is not the member's; it must give up its partitions and join again", req.MemberEpoch)}
}

// resume prepares a member for a process that joins, and so owes no step.
func (g *Group) resume(m *member) {
	m.due = time.Time{}
	if m.paused {
		m.paused = false
		g.touch(m)
	}
}

// profileFrom applies a request, in which a null field means that nothing has changed.
func (g *Group) profileFrom(h Heartbeat, id string, p profile) profile {
	req := h.Request
	names, pattern := p.subscription.names, p.subscription.pattern
	if req.MemberEpoch == JoinEpoch { // it may be another process, which inherits no subscription
		names, pattern, p.assignor = nil, "", ""
	}
	p.id, p.client, p.classic = id, h.Client, nil
	if req.RackID != nil {
		p.rackID = req.RackID
	}
	if req.RebalanceTimeoutMillis != unchangedTimeout {
		p.rebalanceTimeout = millis(req.RebalanceTimeoutMillis)
	}
	if req.ServerAssignor != nil {
		p.assignor = *req.ServerAssignor
	}
	if req.SubscribedTopicNames != nil {
		names = req.SubscribedTopicNames
	}
	if req.SubscribedTopicRegex != nil {
		pattern = *req.SubscribedTopicRegex
	}
	if req.SubscribedTopicNames != nil || req.SubscribedTopicRegex != nil {
		p.subscription = g.subscription(names, pattern)
	}
	return p
}
