package rebalance

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// client is one simulated consumer process, with one request outstanding at a time.
type client struct {
	world      *world
	process    int
	version    int16 // of JoinGroup
	instanceID *string
	protocols  []kmsg.JoinGroupRequestProtocol
	// lazy clients heartbeat but never send SyncGroup, for as long as there are faults.
	lazy bool

	dead        bool
	frozenUntil time.Time
	request     int // counts requests, so that a reply to an abandoned one is ignored
	wantsRejoin bool

	id         string
	generation int32
	assignment int
	owns       []int
}

// A share is the assignment's serial number in two bytes, then one byte for each partition.
func decodeShare(assigned []byte) (serial int, partitions []int) {
	if len(assigned) < 2 {
		return 0, nil
	}
	for _, p := range assigned[2:] {
		partitions = append(partitions, int(p))
	}
	return int(assigned[0])<<8 | int(assigned[1]), partitions
}

func (w *world) startClient() {
	c := &client{world: w, process: len(w.clients), version: []int16{0, 3, 5, 9}[w.random.IntN(4)], lazy: w.random.IntN(12) == 0}
	if c.version >= 5 && w.random.IntN(2) == 0 {
		c.instanceID = new(fmt.Sprint("instance-", w.random.IntN(3))) // at times that of a running process
	}
	for _, name := range [][]string{{"range"}, {"sticky", "range"}, {"range", "sticky"}}[w.random.IntN(3)] {
		c.protocols = append(c.protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: []byte{0}})
	}
	w.clients = append(w.clients, c)
	w.trace("process %d starts: JoinGroup v%d, static %t, lazy %t", c.process, c.version, c.instanceID != nil, c.lazy)
	c.join()
}

func (c *client) suffer() {
	w := c.world
	switch w.random.IntN(4) {
	case 0:
		w.trace("process %d is killed", c.process)
		c.dead = true
	case 1:
		w.trace("process %d leaves", c.process)
		c.dead = true
		who := []kmsg.LeaveGroupRequestMember{{MemberID: c.id, InstanceID: c.instanceID}}
		w.carry(func() {
			_, effects := w.group.Leave(w.now, who)
			w.applyEffects(effects)
		})
	case 2:
		w.trace("process %d freezes", c.process)
		c.frozenUntil = w.now.Add(w.upTo(3 * simSession))
	case 3:
		w.trace("process %d changes its subscription", c.process)
		c.protocols, c.wantsRejoin = slices.Clone(c.protocols), true
		for i := range c.protocols {
			c.protocols[i].Metadata = []byte{c.protocols[i].Metadata[0] + 1}
		}
	}
}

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

// call sends a request and goes on with its reply, or with nil once it has given up.
func (c *client) call(patience time.Duration, serve func(reply func(any)), then func(any)) {
	c.request++
	request := c.request
	finish := func(resp any) {
		if c.request == request {
			c.request++
			then(resp)
		}
	}
	c.world.carry(func() {
		serve(func(resp any) { c.world.carry(func() { c.later(0, func() { finish(resp) }) }) })
	})
	c.later(patience, func() { finish(nil) })
}

func (c *client) join() {
	w := c.world
	c.owns, c.wantsRejoin = nil, false
	req := &kmsg.JoinGroupRequest{
		Version: c.version, MemberID: c.id, InstanceID: c.instanceID, ProtocolType: "consumer", Protocols: c.protocols,
		SessionTimeoutMillis: int32(simSession.Milliseconds()), RebalanceTimeoutMillis: int32(simRebalanceTimeout.Milliseconds()),
	}
	c.call(simRebalanceTimeout+5*time.Second, func(reply func(any)) {
		ticket := w.ticket(reply)
		w.applyEffects(w.group.Join(w.now, Join{Ticket: ticket, Request: req, FreshID: fmt.Sprintf("m%06d", ticket)}))
	}, func(reply any) {
		switch resp, _ := reply.(*kmsg.JoinGroupResponse); {
		case resp == nil:
			c.join()
		case resp.ErrorCode == kerr.MemberIDRequired.Code:
			c.id = resp.MemberID
			c.join()
		case resp.ErrorCode != 0:
			c.recover(resp.ErrorCode)
		default:
			c.joined(resp)
		}
	})
}

func (c *client) joined(resp *kmsg.JoinGroupResponse) {
	w := c.world
	w.trace("process %d joined generation %d as %s", c.process, resp.Generation, resp.MemberID)
	if !slices.ContainsFunc(c.protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return p.Name == *resp.Protocol }) {
		w.failf("process %d was told to use %q, which it did not offer", c.process, *resp.Protocol)
	}
	c.id, c.generation = resp.MemberID, resp.Generation
	if c.lazy && w.faulty {
		c.wantsRejoin = w.random.IntN(4) == 0
		c.heartbeat()
		return
	}
	c.lazy = false
	req := &kmsg.SyncGroupRequest{Generation: c.generation, MemberID: c.id, InstanceID: c.instanceID}
	if resp.LeaderID == c.id && !resp.SkipAssignment {
		w.assignments++
		for i, m := range resp.Members {
			assigned := []byte{byte(w.assignments >> 8), byte(w.assignments)}
			for p := range simPartitions {
				if (p+w.assignments)%len(resp.Members) == i {
					assigned = append(assigned, byte(p))
				}
			}
			req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: assigned})
		}
	}
	c.call(simRebalanceTimeout+5*time.Second, func(reply func(any)) {
		w.applyEffects(w.group.Sync(w.now, w.ticket(reply), req))
	}, func(reply any) {
		switch resp, _ := reply.(*kmsg.SyncGroupResponse); {
		case resp == nil:
			c.join()
		case resp.ErrorCode != 0:
			c.recover(resp.ErrorCode)
		default:
			c.assignment, c.owns = decodeShare(resp.MemberAssignment)
			w.trace("process %d owns %v by assignment %d", c.process, c.owns, c.assignment)
			c.heartbeat()
		}
	})
}

// heartbeat also sends a commit, which travels by itself.
func (c *client) heartbeat() {
	w := c.world
	who, under, owns := Committer{Generation: c.generation, MemberID: c.id, InstanceID: c.instanceID}, claim{c.assignment, c.id}, c.owns
	w.carry(func() { w.admitCommit(who, under, owns) })
	req := &kmsg.HeartbeatRequest{Generation: c.generation, MemberID: c.id, InstanceID: c.instanceID}
	c.call(2*time.Second, func(reply func(any)) { reply(w.group.Heartbeat(w.now, req)) }, func(reply any) {
		switch code, _ := reply.(int16); {
		case code != 0:
			c.recover(code)
		case c.wantsRejoin || (c.lazy && !w.faulty):
			c.join()
		default:
			c.later(2*time.Second, c.heartbeat)
		}
	})
}

func (c *client) recover(code int16) {
	c.world.trace("process %d hears %s", c.process, kerr.TypedErrorForCode(code).Message)
	switch code {
	case kerr.FencedInstanceID.Code, kerr.GroupMaxSizeReached.Code:
		// Fatal to a real client. One with no rival is restarted, as by a supervisor.
		c.dead = true
		if !c.world.faulty && len(c.world.live()) == 0 {
			c.world.after(time.Second, c.world.startClient)
		}
		return
	case kerr.UnknownMemberID.Code:
		c.id = ""
	}
	c.later(100*time.Millisecond, c.join)
}
