package coordinator_test

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

func TestMembership(t *testing.T) {
	scenarios(t, map[string]func(*testing.T, *cluster){
		"a restarted broker reclaims its znodes":       reclaim,
		"a second live broker is refused":              duplicateID,
		"a peer's suspicion is no sign of life":        suspectedPredecessor,
		"a dead Java broker's id is waited for":        javaPredecessor,
		"new endpoints are written in place and kept":  changedEndpoints,
		"a removed registration is made again":         removedRegistration,
		"an expired session is replaced":               expiredSession,
		"lost replies elect and register once":         lostElectionReplies,
		"Leave ends without ZooKeeper":                 leaveWithoutZooKeeper,
		"the most complete log leads after a loss":     lastReplicaStanding,
		"witnesses outlast a klamm controller only":    witnessZnodes,
		"a loss waits for the next controller":         lossBeforeTakeover,
		"a loss is retracted under a Java controller":  lossUnderJava,
		"an operator can elect without a dead replica": uncleanAfterLoss,
	})
}

func TestFastFailover(t *testing.T) {
	scenarios(t, map[string]func(*testing.T, *cluster){
		"replaces a killed leader and controller":   killedController,
		"spares a broker that is refused but alive": refusedButAlive,
		"follows a broker to its new address":       killedAfterMoving,
		"evicts a live broker once at most":         mistakenEviction,
		"spares Java, silent and opted-out brokers": sparedBrokers,
	})
}

func withoutFastFailover(o *coordinator.MembershipOptions) { o.FastFailover = false }

func reclaim(t *testing.T, c *cluster) {
	c.configure = withoutFastFailover
	one := c.start(1)
	c.createTopic("t", []int32{1})
	for _, port := range []int32{one.port, 0} {
		one.kill()
		epoch := one.BrokerEpoch()
		one = c.prepare(1, port).started(false)
		expect(t, "a higher epoch", one.BrokerEpoch() > epoch, true)
		c.awaitLeadership("t", "leader 1 isr [1]", c.controller(one))
	}
}

func duplicateID(t *testing.T, c *cluster) {
	one := c.start(1)
	epoch := one.BrokerEpoch()
	err := c.prepare(1, 0).join(true)
	if want := fmt.Sprintf("broker.id 1 is in use by the live broker at 127.0.0.1:%d", one.port); err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want %s", err, want)
	}
	expect(t, "registration", c.node(znode.BrokerPath(1)).Stat.Czxid, epoch)
	expect(t, "losses ever recorded", c.node(znode.LossesPath).Stat.Cversion, 0)
}

func suspectedPredecessor(t *testing.T, c *cluster) {
	c.configure = withoutFastFailover
	one := c.start(1)
	one.kill()
	successor, joined := c.prepare(1, one.port), make(chan error, 1)
	go func() { joined <- successor.join(false) }()
	path := znode.IncarnationPath(1)
	c.await("the successor has asked", func() bool { return c.node(path).Stat.Version > 0 || len(joined) > 0 })
	if mark := c.node(path); mark.Stat.Version == 1 {
		incarnation, err := znode.DecodeIncarnation(mark.Data)
		c.must(err)
		incarnation.SuspectedBy = []int32{2}
		if _, err := c.session().Multi(t.Context(), session.Put(path, incarnation.Encode(), mark)); !session.IsConflict(err) {
			c.must(err)
		}
	}
	c.must(<-joined)
}

// registerJava leaves the registration of a Java broker whose port is closed.
func (c *cluster) registerJava(id int32) {
	c.write(session.CreateEphemeral(znode.BrokerPath(id), fmt.Appendf(nil,
		`{"version":5,"endpoints":["INTERNAL://127.0.0.1:%d"],"listener_security_protocol_map":{"INTERNAL":"PLAINTEXT"}}`, zktest.FreePort(c.t))))
}

func javaPredecessor(t *testing.T, c *cluster) {
	c.registerJava(1)
	one, joined := c.prepare(1, 0), make(chan error, 1)
	go func() { joined <- one.join(false) }()
	c.awaitLog("waiting for the ZooKeeper session")
	expect(t, "owner", c.node(znode.BrokerPath(1)).Stat.EphemeralOwner, c.session().ID())
	c.write(session.Delete(znode.BrokerPath(1), 0))
	c.must(<-joined)
}

func removedRegistration(t *testing.T, c *cluster) {
	one, two := c.start(1), c.start(2)
	c.createTopic("t", []int32{2, 1})
	epoch := two.BrokerEpoch()
	c.write(session.Delete(znode.BrokerPath(2), session.AnyVersion))
	c.await("it has a new epoch", func() bool { return two.BrokerEpoch() > epoch })
	c.awaitLeadership("t", "leader 1 isr [1]", one, two)
	expect(t, "losses ever recorded", c.node(znode.LossesPath).Stat.Cversion, 0)
}

// move makes the broker listen on another port too, and waits until its registration names that one alone.
func (b *fakeBroker) move() {
	c := b.cluster
	var old net.Listener
	b.with(func() { old, b.port = b.listener, int32(zktest.FreePort(c.t)) })
	c.t.Cleanup(func() { old.Close() })
	b.listen()
	c.mu.Lock()
	c.byPort[b.port] = b
	c.mu.Unlock()
	c.must(b.Advertise([]coordinator.Endpoint{{Listener: "INTERNAL", Protocol: "PLAINTEXT", Host: "127.0.0.1", Port: b.port}}))
	c.awaitPort(b)
}

func (c *cluster) awaitPort(b *fakeBroker) {
	c.t.Helper()
	c.await("the new port is registered", func() bool {
		return strings.Contains(string(c.node(znode.BrokerPath(b.id)).Data), fmt.Sprint("INTERNAL://127.0.0.1:", b.port))
	})
}

func changedEndpoints(t *testing.T, c *cluster) {
	one := c.start(1)
	epoch := one.BrokerEpoch()
	one.move()
	expect(t, "registration", c.node(znode.BrokerPath(1)).Stat.Czxid, epoch)
	expect(t, "endpoints without the brokers' listener are refused", one.Advertise(nil) != nil, true)
	c.write(session.Delete(znode.BrokerPath(1), session.AnyVersion))
	c.awaitPort(one)
}

// Something else goes on accepting connections at the old address, so only the new one shows the death.
func killedAfterMoving(t *testing.T, c *cluster) {
	c.configure = func(o *coordinator.MembershipOptions) { o.SilenceTimeout = time.Hour }
	c.start(1)
	two := c.start(2)
	c.await("it is watched", func() (watched bool) {
		two.with(func() { watched = len(two.conns) > 0 })
		return watched
	})
	var held []net.Conn
	two.with(func() { held, two.conns = two.conns, nil })
	t.Cleanup(func() { held[0].Close() })
	two.move()
	two.kill()
	c.awaitGone(znode.BrokerPath(2))
}

func expiredSession(_ *testing.T, c *cluster) {
	c.sessionTimeout = briefSession
	one := c.start(1)
	c.sessionTimeout = endlessSession
	two := c.start(2)
	c.createTopic("t", []int32{1, 2})
	for range 2 {
		epoch := one.BrokerEpoch()
		one.zooKeeper.Freeze()
		c.awaitGone(znode.BrokerPath(1))
		c.await("it steps down unprompted", func() bool { return !one.IsController() })
		c.awaitLeadership("t", "leader 2 isr [2]", c.controller(two))
		one.zooKeeper.Heal()
		c.await("it has a new epoch", func() bool { return one.BrokerEpoch() > epoch })
		c.awaitLeadership("t", "leader 2 isr [2]", one)
	}
}

func lostElectionReplies(t *testing.T, c *cluster) {
	one, two := c.prepare(1, 0), c.prepare(2, 0)
	one.zooKeeper.LoseReplyTo("kraftControllerEpoch")
	two.zooKeeper.LoseReplyTo("jmx_port")
	c.controller(one.started(false), two.started(false))
	expect(t, "replies not lost", one.zooKeeper.Armed() || two.zooKeeper.Armed(), false)
	expect(t, "controller epoch", string(c.node(znode.ControllerEpochPath).Data), "1")
	expect(t, "registrations", c.node(znode.BrokersPath).Stat.Cversion, 2)
}

func leaveWithoutZooKeeper(_ *testing.T, c *cluster) {
	one := c.start(1)
	one.zooKeeper.Freeze()
	left := make(chan struct{})
	go func() {
		one.Leave()
		one.client.Close()
		close(left)
	}()
	select {
	case <-left:
	case <-time.After(patience):
		c.t.Fatal("Leave and Close wait for ZooKeeper")
	}
}

// lastStanding leaves brokers 2 and 3 dead, and 4, the last in sync, restarted with an empty disk.
func lastStanding(c *cluster) (controller, four *fakeBroker) {
	controller = c.start(1)
	two, three, four := c.start(2), c.start(3), c.start(4)
	c.createTopic("t", []int32{4, 3, 2})
	two.kill()
	three.kill()
	c.awaitLeadership("t", "leader 4 isr [4]")
	four.kill()
	four = c.prepare(4, four.port).started(true)
	c.awaitLeadership("t", "leader -1 isr []", four)
	c.awaitGone(znode.LossPath(4))
	return controller, four
}

func (c *cluster) startWithLog(id, epoch int32, end int64) *fakeBroker {
	b := c.prepare(id, 0)
	b.with(func() { b.logEpoch, b.logEnd = epoch, end })
	return b.started(false)
}

func lastReplicaStanding(t *testing.T, c *cluster) {
	controller, four := lastStanding(c)
	three := c.startWithLog(3, 0, 90)
	controller.Leave()
	c.controller(three, four)
	expect(t, "leader while a replica is unheard", c.state("t", 0).Leader, -1)
	two := c.startWithLog(2, 1, 70)
	c.awaitLeadership("t", "leader 2 isr [2]", two, three, four)
	expect(t, "recovering", c.state("t", 0).Recovering, false)
}

func witnessZnodes(t *testing.T, c *cluster) {
	one, two, three := c.start(1), c.start(2), c.start(3)
	for _, topic := range []string{"kept", "rewritten", "refilled", "deleted"} {
		c.createTopic(topic, []int32{2, 3, 4})
		two.proposeISR(one, topic, two)
		expect(t, "znode", string(c.node(znode.LastISRPath(topic, 0)).Data), `{"brokers":[3],"leader_epoch":0,"version":1}`)
	}
	c.write(session.Set(znode.StatePath("rewritten", 0), c.state("rewritten", 0).Encode(), session.AnyVersion))
	one.Leave()
	two.proposeISR(c.controller(two, three), "refilled", two, three)
	c.start(4)
	c.must(c.admin.DeleteTopic(t.Context(), "deleted"))
	c.awaitGone(znode.TopicPath("deleted"))
	names, err := c.session().Children(t.Context(), znode.LastISRRoot)
	c.must(err)
	expect(t, "witnessed partitions", names, []string{"kept-0"})
}

func uncleanAfterLoss(t *testing.T, c *cluster) {
	controller, four := lastStanding(c)
	response := controller.ElectLeaders(c.request(), &kmsg.ElectLeadersRequest{Version: 2, ElectionType: 1})
	expect(t, "error", response.Topics[0].Partitions[0].ErrorCode, 0)
	c.awaitLeadership("t", "leader 4 isr [4]", four)
	expect(t, "recovering", c.state("t", 0).Recovering, true)
}

func lossBeforeTakeover(_ *testing.T, c *cluster) {
	c.configure = withoutFastFailover
	one, two := c.start(1), c.start(2)
	c.createTopic("t", []int32{1, 2})
	one.kill()
	one = c.prepare(1, one.port).started(true)
	c.awaitLeadership("t", "leader 2 isr [2]", one, two)
}

func lossUnderJava(t *testing.T, c *cluster) {
	c.registerJava(9)
	c.write(session.Create(znode.ControllerEpochPath, []byte("1")), session.CreateEphemeral(znode.ControllerPath, znode.EncodeController(9, time.Now())))
	c.sessionTimeout = briefSession
	c.must(c.prepare(1, 0).join(true))
	expect(t, "loss recorded", c.node(znode.LossesPath).Stat.Cversion > 0, true)
	c.awaitGone(znode.LossPath(1))
}

func killedController(_ *testing.T, c *cluster) {
	one, two, three := c.start(1), c.start(2), c.start(3)
	c.createTopic("t", []int32{1, 2, 3})
	one.kill()
	c.awaitLeadership("t", "leader 2 isr [2 3]", two, three)
	two.kill()
	c.awaitLeadership("t", "leader 3 isr [3]", c.controller(three))
}

// awaitAnswers waits until the broker has answered that many more challenges.
func (c *cluster) awaitAnswers(b *fakeBroker, count int32) {
	c.t.Helper()
	before := c.node(znode.IncarnationPath(b.id)).Stat.Version
	c.await("challenges are answered", func() bool { return c.node(znode.IncarnationPath(b.id)).Stat.Version >= before+2*count })
}

func refusedButAlive(t *testing.T, c *cluster) {
	c.start(1)
	two := c.start(2)
	epoch := two.BrokerEpoch()
	two.refuseConnections()
	c.awaitAnswers(two, 3)
	expect(t, "registration", c.node(znode.BrokerPath(2)).Stat.Czxid, epoch)
}

// awaitAnotherEviction registers a klamm broker that is dead from the start, and
// waits until it is evicted. By then the sentries have had time for everyone else.
func (c *cluster) awaitAnotherEviction() {
	c.t.Helper()
	endpoint := znode.Endpoint{Listener: "INTERNAL", Protocol: "PLAINTEXT", Host: "127.0.0.1", Port: int32(zktest.FreePort(c.t))}
	for _, process := range []string{"first", "second"} {
		c.write(
			session.CreateEphemeral(znode.BrokerPath(99), znode.Broker{Endpoints: []znode.Endpoint{endpoint}}.Encode(time.Now())),
			session.CreateEphemeral(znode.IncarnationPath(99), znode.Incarnation{Process: process, FastFailover: true}.Encode()))
		c.awaitGone(znode.BrokerPath(99))
	}
}

func mistakenEviction(t *testing.T, c *cluster) {
	c.start(1)
	two := c.start(2)
	two.zooKeeper.Cut()
	two.refuseConnections()
	c.awaitGone(znode.BrokerPath(2))
	epoch := two.BrokerEpoch()
	two.zooKeeper.Heal()
	c.await("it has a new epoch", func() bool { return two.BrokerEpoch() > epoch })
	two.zooKeeper.Cut()
	c.awaitAnotherEviction()
	expect(t, "registration", c.node(znode.BrokerPath(2)).Stat.Czxid, two.BrokerEpoch())
}

func sparedBrokers(t *testing.T, c *cluster) {
	c.start(1)
	silent := c.start(2)
	c.configure = withoutFastFailover
	c.start(3).kill()
	c.registerJava(4)
	silent.zooKeeper.Freeze()
	c.awaitAnotherEviction()
	expect(t, "registrations", c.node(znode.BrokersPath).Stat.NumChildren, 4)
	silent.kill()
}

// The outage outlasts every session, and the restarted server still holds the old sessions' znodes.
func TestClusterConvergesAfterZooKeeperReturns(t *testing.T) {
	t.Parallel()
	config := zktest.NewConfig(t)
	server := zktest.StartWith(t, config)
	c := newCluster(t, server.Addr())
	c.sessionTimeout = briefSession
	one, two := c.start(1), c.start(2)
	c.createTopic("before", []int32{1}, []int32{2})
	c.must(server.Kill())
	c.await("both have given up their sessions", func() bool { return strings.Count(c.logs.String(), "session ended") >= 2 })
	c.await("neither is the controller", func() bool { return !one.IsController() && !two.IsController() })
	epochs := [2]int64{one.BrokerEpoch(), two.BrokerEpoch()}

	zktest.StartWith(t, config)
	c.await("both have new epochs", func() bool { return one.BrokerEpoch() > epochs[0] && two.BrokerEpoch() > epochs[1] })
	c.createTopic("after", []int32{2})
	c.awaitLeadership("after", "leader 2 isr [2]", one, two)
	c.awaitLeadership("before", "leader 1 isr [1]", one, two)
}

func TestBrokerStaysOutOfAZooKeeperThatLostItsData(t *testing.T) {
	t.Parallel()
	config := zktest.NewConfig(t)
	server := zktest.StartWith(t, config)
	c := newCluster(t, server.Addr())
	c.sessionTimeout = briefSession
	one := c.prepare(1, 0)
	_, err := one.client.ClusterID(t.Context())
	c.must(err)
	one.started(false)
	c.createTopic("t", []int32{1})
	c.awaitLeadership("t", "leader 1 isr [1]", one)
	c.must(server.Kill())
	c.awaitLog("session ended")

	empty := config
	empty.Dir = t.TempDir()
	server = zktest.StartWith(t, empty)
	other := newCluster(t, server.Addr()) // makes the chroot and base paths again
	c.awaitLog("ZooKeeper has lost this cluster's data")
	_, err = one.client.CreateTopic(t.Context(), "t", [][]int32{{1}}, nil)
	expectError(t, err, coordinator.ErrUnavailable)
	expect(t, "registrations", other.node(znode.BrokersPath).Stat.Cversion, 0)
	c.must(server.Kill())

	epoch := one.BrokerEpoch()
	zktest.StartWith(t, config)
	c.await("it has a new epoch", func() bool { return one.BrokerEpoch() > epoch })
	c.awaitLeadership("t", "leader 1 isr [1]", c.controller(one))
}
