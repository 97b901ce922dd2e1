package consumergroup

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/incremental"
	"github.com/klamm/klamm/consumergroup/internal/offsets"
)

// The types that the consumer protocol needs of a broker.
type (
	// ConsumerConfig holds the settings in force for one group.
	ConsumerConfig = incremental.Config
	// Catalog is the cluster's topics and ACLs at one moment.
	Catalog = incremental.Catalog
	// Topic is a topic in a Catalog.
	Topic = incremental.Topic
)

// NewCatalog returns a Catalog of these topics. mayDescribe is nil if there are no ACLs.
func NewCatalog(topics []Topic, mayDescribe func(client Client, topic string) bool) *Catalog {
	return incremental.NewCatalog(topics, mayDescribe)
}

// Consumers tells the coordinator what groups of the consumer protocol depend on. Its methods do no I/O.
type Consumers interface {
	Config(group string) ConsumerConfig
	// Catalog returns the same value until a topic, its number of partitions or an ACL changes.
	Catalog() *Catalog
}

// switchedOff is the message of a request that is refused because the consumer protocol is off.
const switchedOff = "the consumer protocol is switched off in this cluster; use group.protocol=classic, or see 'klamm features'"

// ErrSuperseded asks for a request's connection to be closed. A client that still wants it repeats it on a new one.
var ErrSuperseded = errors.New("the group's member has moved on to a newer connection")

// ConsumerGroupHeartbeat lets a member join, keep its session, move towards its target and leave
// (KIP-848). It responds once the journal holds what the response tells. connection numbers the
// broker's connections in the order they were accepted. The only error is ErrSuperseded.
func (c *Coordinator) ConsumerGroupHeartbeat(ctx context.Context, client Client, connection uint64, req *kmsg.ConsumerGroupHeartbeatRequest) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	resp, replicated := c.consumerHeartbeat(incremental.Heartbeat{Request: req, Client: client, Connection: connection})
	if resp == nil {
		return nil, ErrSuperseded
	}
	switch code := replicated.wait(ctx); code {
	case 0:
	case kerr.MessageTooLarge.Code:
		resp = incremental.HeartbeatError(kerr.InvalidRequest.Code, "the member's subscription and assignment exceed max.message.bytes of "+OffsetsTopic)
	default:
		resp = incremental.HeartbeatError(code, "")
	}
	resp.Version = req.Version
	return resp, nil
}

// consumerHeartbeat returns no response to a request that is superseded.
func (c *Coordinator) consumerHeartbeat(heartbeat incremental.Heartbeat) (*kmsg.ConsumerGroupHeartbeatResponse, replication) {
	req := heartbeat.Request
	if !c.consumerProtocolOn() {
		c.dismiss(req.Group, req.MemberID)
		return incremental.HeartbeatError(kerr.UnsupportedVersion.Code, switchedOff), nil
	}
	if refusal := incremental.Validate(req, c.options.Consumers.Config(req.Group).Assignors); refusal != nil {
		return refusal, nil
	}
	if len(req.Group) > offsets.MaxConsumerGroupID {
		return incremental.HeartbeatError(kerr.InvalidGroupID.Code, "the group id is too long"), nil
	}
	s, code := c.lockIfLoaded(req.Group)
	if code != 0 {
		return incremental.HeartbeatError(code, ""), nil
	}
	defer s.mu.Unlock()
	env := c.env(req.Group)
	if req.MemberID == "" {
		heartbeat.FreshID = newMemberID(heartbeat.Client.ID, nil)
	}
	if g := s.consumerGroups[req.Group]; g != nil {
		if g.state.Superseded(heartbeat) {
			return nil, nil
		}
		resp, seq := g.state.Heartbeat(env, heartbeat)
		return resp, s.afterStep(g, seq)
	}
	if req.MemberEpoch != incremental.JoinEpoch {
		return incremental.HeartbeatError(kerr.GroupIDNotFound.Code, notConsumerGroup), nil
	}
	return s.foundConsumerGroup(env, heartbeat)
}

const notConsumerGroup = "there is no group of the consumer protocol with this id"

// dismiss removes a member that is about to be told that its protocol is off. It gives up its
// partitions on hearing that, and never leaves, so the others would have to wait out its session.
func (c *Coordinator) dismiss(group, memberID string) {
	s, code := c.lockIfLoaded(group)
	if code != 0 {
		return
	}
	defer s.mu.Unlock()
	if g := s.consumerGroups[group]; g != nil {
		g.state.Dismiss(time.Now(), memberID)
		s.afterStep(g, 0)
	}
}

// ConsumerGroupDescribe returns the state, members and assignments of groups of the consumer protocol.
// It leaves the authorized operations unset.
func (c *Coordinator) ConsumerGroupDescribe(_ context.Context, req *kmsg.ConsumerGroupDescribeRequest) *kmsg.ConsumerGroupDescribeResponse {
	resp := &kmsg.ConsumerGroupDescribeResponse{Version: req.Version}
	for _, id := range req.Groups {
		described := c.describeConsumerGroup(id)
		described.Group = id
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

func (c *Coordinator) describeConsumerGroup(id string) kmsg.ConsumerGroupDescribeResponseGroup {
	refused := kmsg.NewConsumerGroupDescribeResponseGroup()
	if !c.consumerProtocolOn() {
		refused.ErrorCode, refused.ErrorMessage = kerr.UnsupportedVersion.Code, new(switchedOff)
		return refused
	}
	s, code := c.lockNamed(id)
	if code != 0 {
		refused.ErrorCode = code
		return refused
	}
	defer s.mu.Unlock()
	if g := s.consumerGroups[id]; g != nil {
		return g.state.Describe(c.env(id))
	}
	refused.ErrorCode, refused.ErrorMessage = kerr.GroupIDNotFound.Code, new(notConsumerGroup)
	return refused
}
