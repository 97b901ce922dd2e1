package incremental

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/rebalance"
)

// coordinator stands in for package consumergroup. It has either a group or a classic one.
type coordinator struct {
	group   *Group
	classic *rebalance.Group
	term    int
	timer   time.Time
	waiters []waiter
	tickets map[rebalance.Ticket]func(any)
	lastID  uint64

	// unreplicated holds the stores on their way, oldest first.
	unreplicated []pendingStore
	// The journal has a header or a classic record, and member records of any incarnation.
	durableHeader  *Header
	durableClassic *kmsg.GroupMetadataValue
	durableRecords map[Key][]byte
	// journalled holds every grant that the journal has ever shown.
	journalled map[grant]bool
}

type grant struct {
	member string
	Partition
}

type waiter struct {
	seq  Seq
	send func(code int16)
}

type pendingStore struct {
	write func()
	done  func(ok bool)
}

var simClassicConfig = rebalance.Config{MaxSize: 100}

func (w *world) startCoordinator() {
	w.classic, w.tickets = rebalance.New(simClassicConfig, w.now), map[rebalance.Ticket]func(any){}
	w.durableRecords, w.journalled = map[Key][]byte{}, map[grant]bool{}
}

func (w *world) nextID() uint64 {
	w.lastID++
	return w.lastID
}

func (w *world) tick() {
	if w.group != nil {
		w.group.Tick(w.now)
		w.afterStep()
	} else {
		w.afterClassicStep(w.classic.Tick(w.now))
	}
}

// answer sends a reply once seq is replicated, or an error in its place.
func (w *world) answer(seq Seq, send func(code int16)) {
	if seq <= w.group.Replicated() || w.bug == "replies do not wait for the journal" {
		send(0)
	} else {
		w.waiters = append(w.waiters, waiter{seq, send})
	}
	w.afterStep()
}

func (w *world) afterStep() {
	g := w.group
	if store := g.Effects(w.now).Store; store != nil {
		w.submit(func() { w.write(store) }, func(ok bool) { w.stored(g, ok) })
	}
	w.timer = g.Deadline()
	w.checkGroup()
	if g.Empty() {
		return
	}
	if value := g.ToClassic(func() *Catalog { return w.catalog }, 100); value != nil {
		w.trace("the group changes to the classic protocol")
		w.group = nil
		w.classic, _ = rebalance.Restore(simClassicConfig, w.now, value)
		w.afterClassicStep(w.classic.Converted(w.now))
	}
}

func (w *world) stored(g *Group, ok bool) {
	if g != w.group {
		return
	}
	outcome, code := Replicated, int16(0)
	if !ok {
		outcome, code = Failed, kerr.CoordinatorNotAvailable.Code
	}
	g.Stored(w.now, outcome)
	w.waiters = slices.DeleteFunc(w.waiters, func(waiting waiter) bool {
		due := !ok || waiting.seq <= g.Replicated()
		if due {
			waiting.send(code)
		}
		return due
	})
	w.afterStep()
}

func (w *world) afterClassicStep(effects rebalance.Effects) {
	w.replyClassic(effects)
	g := w.classic
	for _, store := range effects.Stores {
		w.submit(func() { w.writeClassic(store.Value) }, func(ok bool) {
			code := kerr.CoordinatorNotAvailable.Code
			if ok {
				code = 0
			}
			if g == w.classic {
				w.afterClassicStep(g.Stored(w.now, store.ID, code))
			}
		})
	}
	w.timer = g.Deadline()
	members := g.Members()
	w.noteRemovals(func(id string) bool {
		return slices.ContainsFunc(members, func(m kmsg.DescribeGroupsResponseGroupMember) bool { return m.MemberID == id })
	})
}

func (w *world) replyClassic(effects rebalance.Effects) {
	for _, r := range effects.Joins {
		w.tickets[r.Ticket](r.Response)
	}
	for _, r := range effects.Syncs {
		w.tickets[r.Ticket](r.Response)
	}
}

func (w *world) ticket(reply func(any)) rebalance.Ticket {
	ticket := rebalance.Ticket(w.nextID())
	w.tickets[ticket] = reply
	return ticket
}

// submit has a store replicated in its turn. One that fails may be in the journal all the same.
func (w *world) submit(write func(), done func(ok bool)) {
	w.unreplicated = append(w.unreplicated, pendingStore{write, done})
	term, delay := w.term, w.upTo(30*time.Millisecond)
	if w.strikes() {
		delay = w.upTo(4 * time.Second)
	}
	w.after(delay, func() {
		if w.term != term {
			return
		}
		store, ok := w.unreplicated[0], !w.strikes()
		w.unreplicated = w.unreplicated[1:]
		if ok || w.random.IntN(2) == 0 {
			store.write()
		}
		store.done(ok)
	})
}

func (w *world) write(store *Store) {
	for _, r := range store.Records {
		w.durableRecords[r.Key] = r.Value
		if r.Value == nil {
			delete(w.durableRecords, r.Key)
		}
	}
	if store.Header != nil {
		w.durableHeader, w.durableClassic = store.Header, nil
	}
	if w.durableHeader == nil {
		return
	}
	for _, m := range w.restore().members {
		for _, p := range m.assigned {
			w.journalled[grant{m.id, p}] = true
		}
	}
}

func (w *world) writeClassic(value *kmsg.GroupMetadataValue) {
	w.durableHeader, w.durableClassic = nil, value
}

func (w *world) restore() *Group {
	records := maps.Clone(w.durableRecords)
	maps.DeleteFunc(records, func(key Key, _ []byte) bool { return key.Incarnation != w.durableHeader.Incarnation })
	g, err := Restore(w.env(), *w.durableHeader, records)
	if err != nil {
		w.failf("the journal cannot be read back: %v", err)
	}
	g.journal.batchEntries = w.batchEntries()
	return g
}

// batchEntries is mostly small, so that failovers strike between the batches of one change.
func (w *world) batchEntries() int { return []int{1, 2, maxBatchEntries}[w.random.IntN(3)] }

// failOver replaces the coordinator. Some of the stores under way survive.
func (w *world) failOver() {
	w.trace("the coordinator fails over")
	for _, waiting := range w.waiters {
		waiting.send(kerr.NotCoordinator.Code)
	}
	if w.classic != nil {
		w.replyClassic(w.classic.Abandon(w.now, kerr.NotCoordinator.Code))
	}
	for _, store := range w.unreplicated[:w.random.IntN(len(w.unreplicated)+1)] {
		store.write()
	}
	w.unreplicated, w.waiters, w.group, w.classic = nil, nil, nil, nil
	w.term++
	switch {
	case w.durableHeader != nil && w.bug == "a new coordinator forgets the members":
		w.group = New(w.now, w.nextID())
		for _, c := range w.clients {
			c.member = false
		}
		w.afterStep()
	case w.durableHeader != nil:
		w.group = w.restore()
		w.afterStep()
	case w.durableClassic != nil:
		w.classic, _ = rebalance.Restore(simClassicConfig, w.now, w.durableClassic)
		w.afterClassicStep(rebalance.Effects{})
	default:
		w.classic = rebalance.New(simClassicConfig, w.now)
		w.afterClassicStep(rebalance.Effects{})
	}
}

func (w *world) serveHeartbeat(h Heartbeat, reply func(any)) (accepted bool) {
	req, from := h.Request, h.Client
	if refusal := Validate(req, w.config.Assignors); refusal != nil {
		w.failf("a client sent an invalid heartbeat: %s", *refusal.ErrorMessage)
	}
	if w.group == nil && req.MemberEpoch != JoinEpoch {
		reply(HeartbeatError(kerr.GroupIDNotFound.Code, ""))
		return false
	}
	if w.group == nil {
		w.upgrade()
	}
	if w.group.Superseded(h) && w.bug != "an older connection is served" {
		return false
	}
	h.Request = w.plantBugs(*req)
	resp, seq := w.group.Heartbeat(w.env(), h)
	accepted = resp.ErrorCode == 0
	if resp.Assignment != nil && from.Principal != w.insider {
		for _, topic := range resp.Assignment.Topics {
			if topic.TopicID == w.catalog.byName[secretTopic].ID {
				w.failf("%s is told of a topic that it may not describe", req.MemberID)
			}
		}
	}
	w.answer(seq, func(code int16) {
		if code != 0 {
			resp = HeartbeatError(code, "")
		}
		reply(resp)
	})
	return accepted
}

func (w *world) plantBugs(req kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatRequest {
	m := w.group.byID[req.MemberID]
	switch {
	case w.bug == "a heartbeat without a list owns nothing" && req.Topics == nil:
		req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	case w.bug == "a late heartbeat has the current epoch" && m != nil && req.MemberEpoch > JoinEpoch:
		req.MemberEpoch = m.epoch
	case w.bug == "a member may take for ever to revoke" && m != nil:
		m.due = time.Time{}
	case w.bug == "every rebalance starts from no partition" && m != nil && m.epoch < w.group.targetEpoch && len(m.revoking) == 0:
		w.group.withdraw(w.now, m, report{}, func(Partition) bool { return false })
	}
	return &req
}

func (w *world) upgrade() {
	w.group = New(w.now, w.nextID())
	if w.classic.State() != rebalance.Empty {
		w.trace("the group changes to the consumer protocol")
		var err error
		if w.group, err = FromClassic(w.env(), w.nextID(), w.classic); err != nil {
			panic(err)
		}
	}
	w.group.journal.batchEntries = w.batchEntries()
	w.replyClassic(w.classic.Abandon(w.now, kerr.RebalanceInProgress.Code))
	w.classic = nil
}

func (w *world) serveJoin(from Client, req *kmsg.JoinGroupRequest, reply func(any)) {
	freshID := fmt.Sprint("classic-", w.nextID())
	if w.group == nil {
		w.afterClassicStep(w.classic.Join(w.now, rebalance.Join{Ticket: w.ticket(reply), Request: req, FreshID: freshID}))
		return
	}
	resp, seq := w.group.Join(w.env(), Join{Request: req, Client: from, FreshID: freshID})
	w.answer(seq, func(code int16) {
		if code != 0 {
			resp = rebalance.JoinError(req.MemberID, code)
		}
		reply(resp)
	})
}

func (w *world) serveSync(req *kmsg.SyncGroupRequest, reply func(any)) {
	if w.group == nil {
		w.afterClassicStep(w.classic.Sync(w.now, w.ticket(reply), req))
		return
	}
	resp, seq := w.group.Sync(w.env(), req)
	w.answer(seq, func(code int16) {
		if code != 0 {
			resp = rebalance.SyncError(code)
		}
		reply(resp)
	})
}

func (w *world) serveClassicHeartbeat(req *kmsg.HeartbeatRequest, reply func(any)) {
	if w.group == nil {
		reply(w.classic.Heartbeat(w.now, req))
		return
	}
	reply(w.group.ClassicHeartbeat(w.env(), req))
	w.afterStep()
}

func (w *world) serveLeave(who kmsg.LeaveGroupRequestMember) {
	if w.group == nil {
		_, effects := w.classic.Leave(w.now, []kmsg.LeaveGroupRequestMember{who})
		w.afterClassicStep(effects)
		return
	}
	w.group.Leave(w.now, []kmsg.LeaveGroupRequestMember{who})
	w.afterStep()
}

func (w *world) describe() (state string, members int) {
	if w.group == nil {
		return w.classic.State().String(), len(w.classic.Members())
	}
	return w.group.State(), len(w.group.members)
}

// noteRemovals excuses the clients that the group has dropped. They consume until they hear of it.
func (w *world) noteRemovals(isMember func(id string) bool) {
	for _, c := range w.live() {
		member := isMember(c.id)
		c.member, c.excused = member, c.excused || c.member && !member
	}
}

// checkGroup compares the group's tables with its members.
func (w *world) checkGroup() {
	g := w.group
	w.noteRemovals(func(id string) bool { return g.byID[id] != nil })
	held := 0
	for _, m := range g.members {
		for _, p := range slices.Concat(m.assigned, m.revoking) {
			held++
			if h := g.holds[p]; h.member != m || h.releasedBy != 0 {
				w.failf("%s has a partition that it does not hold", m.id)
			}
		}
		if w.timer.IsZero() || w.timer.After(earlier(m.expires, m.due)) {
			w.failf("no timer will remove %s in time", m.id)
		}
	}
	if len(g.byID) != len(g.members) || len(g.journal.queue) == 0 && len(g.holds) != held {
		w.failf("%d members with %d partitions have %d ids and %d holds", len(g.members), held, len(g.byID), len(g.holds))
	}
}

func (w *world) checkNothingLeft() {
	if state, _ := w.describe(); state != Empty || !w.timer.IsZero() || len(w.waiters) > 0 {
		w.failf("with every client dead the group is %s, and %d replies wait", state, len(w.waiters))
	}
	g := w.group
	if g == nil {
		return
	}
	if len(g.holds)+len(g.static)+len(g.votes)+len(g.support)+len(g.subscriptions)+len(g.journal.queue)+g.classicMembers > 0 {
		w.failf("an empty group still holds %+v", g)
	}
	if w.durableHeader.EmptySince.IsZero() || !w.restore().Empty() {
		w.failf("the journal does not show an empty group")
	}
}
