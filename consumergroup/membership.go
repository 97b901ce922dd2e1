package consumergroup

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/incremental"
	"github.com/klamm/klamm/consumergroup/internal/rebalance"
)

// maxMemberIDPrefix is how much of a client's or an instance's id starts a member id.
const maxMemberIDPrefix = 512

// JoinGroup adds a member to the group's next generation and waits for it to form.
func (c *Coordinator) JoinGroup(ctx context.Context, client Client, req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	reply := make(chan *kmsg.JoinGroupResponse, 1)
	replicated, code := c.join(client, req, reply)
	resp, code := awaitReply(ctx, reply, replicated, code)
	if code != 0 {
		resp = rebalance.JoinError(req.MemberID, code)
	}
	resp.Version = req.Version
	if resp.Protocol == nil && req.Version < 7 { // not nullable before
		resp.Protocol = new("")
	}
	return resp
}

// awaitReply returns the reply to a request once it may be sent, or an error code. code is the request's, if it was refused at once.
func awaitReply[R any](ctx context.Context, reply <-chan R, replicated replication, code int16) (none R, _ int16) {
	switch code = cmp.Or(code, replicated.wait(ctx)); code {
	case 0:
	case kerr.MessageTooLarge.Code:
		return none, kerr.UnknownServerError.Code
	default:
		return none, code
	}
	select {
	case resp := <-reply:
		return resp, 0
	case <-ctx.Done():
		return none, kerr.CoordinatorNotAvailable.Code
	}
}

func (c *Coordinator) join(client Client, req *kmsg.JoinGroupRequest, reply chan<- *kmsg.JoinGroupResponse) (replication, int16) {
	s, code := c.lockNamed(req.Group)
	if code != 0 {
		return nil, code
	}
	defer s.mu.Unlock()
	config, now := c.options.Config, time.Now()
	if session := time.Duration(req.SessionTimeoutMillis) * time.Millisecond; session < config.MinSessionTimeout || session > config.MaxSessionTimeout {
		return nil, kerr.InvalidSessionTimeout.Code
	}
	if !fitsJournal(req) {
		return nil, kerr.InvalidRequest.Code
	}
	freshID := ""
	if req.MemberID == "" {
		freshID = newMemberID(client.ID, req.InstanceID)
	}
	if g := s.consumerGroups[req.Group]; g != nil && g.state.Empty() {
		s.downgrade(g, config.MaxGroupSize)
	}
	if g := s.consumerGroups[req.Group]; g != nil {
		resp, replicated := s.joinConsumerGroup(g, incremental.Join{Request: req, Client: client, FreshID: freshID})
		reply <- resp
		return replicated, 0
	}
	g := s.groups[req.Group]
	if g == nil {
		if req.MemberID != "" {
			return nil, kerr.UnknownMemberID.Code
		}
		g = &group{id: req.Group, state: rebalance.New(s.rebalanceConfig(), now)}
		s.groups[g.id] = g
	}
	s.lastTicket++
	s.joins[s.lastTicket] = reply
	join := rebalance.Join{Ticket: s.lastTicket, Request: req, ClientID: client.ID, ClientHost: client.Host, FreshID: freshID}
	s.applyEffects(g, g.state.Join(now, join))
	return nil, 0
}

// fitsJournal checks the strings that a flexible request can make longer than the journal's.
func fitsJournal(req *kmsg.JoinGroupRequest) bool {
	return len(req.ProtocolType) <= math.MaxInt16 &&
		(req.InstanceID == nil || len(*req.InstanceID) <= math.MaxInt16) &&
		!slices.ContainsFunc(req.Protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return len(p.Name) > math.MaxInt16 })
}

// newMemberID builds an id as Kafka does: the instance id, or else the client id, then a random UUID.
func newMemberID(clientID string, instanceID *string) string {
	prefix := clientID
	if instanceID != nil {
		prefix = *instanceID
	}
	// Clients decode the id as UTF-8 and send it back, so it must be valid.
	prefix = strings.ToValidUTF8(prefix[:min(len(prefix), maxMemberIDPrefix)], "")
	var u [16]byte
	_, _ = rand.Read(u[:]) // never fails
	u[6], u[8] = u[6]&0x0F|0x40, u[8]&0x3F|0x80
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", prefix, u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

// SyncGroup accepts the leader's assignment, and returns each member's part once the journal holds it.
func (c *Coordinator) SyncGroup(ctx context.Context, req *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	reply := make(chan *kmsg.SyncGroupResponse, 1)
	replicated, code := c.sync(req, reply)
	resp, code := awaitReply(ctx, reply, replicated, code)
	if code != 0 {
		resp = rebalance.SyncError(code)
	}
	resp.Version = req.Version
	return resp
}

func (c *Coordinator) sync(req *kmsg.SyncGroupRequest, reply chan<- *kmsg.SyncGroupResponse) (replication, int16) {
	if req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil) {
		return nil, kerr.InconsistentGroupProtocol.Code
	}
	s, code := c.lockNamed(req.Group)
	if code == kerr.CoordinatorLoadInProgress.Code {
		return nil, kerr.RebalanceInProgress.Code // the rebalance it belongs to was not journalled
	} else if code != 0 {
		return nil, code
	}
	defer s.mu.Unlock()
	if g := s.consumerGroups[req.Group]; g != nil {
		resp, seq := g.state.Sync(c.env(g.id), req)
		reply <- resp
		return s.afterStep(g, seq), 0
	}
	g := s.groups[req.Group]
	if g == nil {
		return nil, kerr.UnknownMemberID.Code
	}
	s.lastTicket++
	s.syncs[s.lastTicket] = reply
	s.applyEffects(g, g.state.Sync(time.Now(), s.lastTicket, req))
	return nil, 0
}

// Heartbeat keeps a member's session alive, and tells it of a rebalance.
func (c *Coordinator) Heartbeat(_ context.Context, req *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	resp := &kmsg.HeartbeatResponse{Version: req.Version}
	s, code := c.lockNamed(req.Group)
	if code != 0 {
		// During a load the heartbeat succeeds unchecked, so that the member does not rejoin.
		if code != kerr.CoordinatorLoadInProgress.Code {
			resp.ErrorCode = code
		}
		return resp
	}
	defer s.mu.Unlock()
	resp.ErrorCode = kerr.UnknownMemberID.Code
	if g := s.groups[req.Group]; g != nil {
		resp.ErrorCode = g.state.Heartbeat(time.Now(), req)
	} else if g := s.consumerGroups[req.Group]; g != nil {
		resp.ErrorCode = g.state.ClassicHeartbeat(c.env(g.id), req)
		s.afterStep(g, 0)
	}
	return resp
}

// LeaveGroup removes members, named by member id or by instance id.
func (c *Coordinator) LeaveGroup(ctx context.Context, req *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	resp := &kmsg.LeaveGroupResponse{Version: req.Version}
	leaving := req.Members
	if req.Version < 3 {
		leaving = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	codes, replicated, code := c.leave(req.Group, leaving)
	resp.ErrorCode = cmp.Or(code, replicated.wait(ctx))
	if resp.ErrorCode != 0 {
		return resp
	}
	if req.Version < 3 {
		resp.ErrorCode = codes[0]
		return resp
	}
	for i, who := range leaving {
		resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{
			MemberID: who.MemberID, InstanceID: who.InstanceID, ErrorCode: codes[i],
		})
	}
	return resp
}

// leave returns an error code for each member, or one for the request.
func (c *Coordinator) leave(group string, leaving []kmsg.LeaveGroupRequestMember) ([]int16, replication, int16) {
	s, code := c.lockNamed(group)
	if code != 0 {
		return nil, nil, code
	}
	defer s.mu.Unlock()
	if g := s.consumerGroups[group]; g != nil {
		codes, seq := g.state.Leave(time.Now(), leaving)
		return codes, s.afterStep(g, seq), 0
	}
	if g := s.groups[group]; g != nil {
		codes, effects := g.state.Leave(time.Now(), leaving)
		s.applyEffects(g, effects)
		return codes, nil, 0
	}
	return slices.Repeat([]int16{kerr.UnknownMemberID.Code}, len(leaving)), nil, 0
}
