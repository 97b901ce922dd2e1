package compat

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// guard gives a cluster an authorizer, and a listener for users beside that of its super user.
func guard(options *harness.Options) {
	options.Security = &harness.Security{Protocol: "SASL_PLAINTEXT", Beside: true}
	options.Settings["authorizer.class.name"] = aclAuthorizer
	options.Settings["super.users"] = "User:ANONYMOUS"
}

// newGuardedSide has one broker, which stands for the second too.
func newGuardedSide(t *testing.T, zooKeeper *harness.ZooKeeper, kind harness.Kind) *side {
	s := newStage(t, zooKeeper, kind, func(options *harness.Options) {
		guard(options)
		withTokens(options)
	}).withBroker(kind)
	s.beginAlone()
	return s
}

var accessScripts = []script{
	{"no rights", askWithoutRights},
	{"each right", askWithEachRight},
	{"creating and deleting", createAndDeleteWithRights},
	{"weighing", weighACLs},
	{"fetch sessions", fetchInSessionsUnderACLs},
	{"managing", manageACLs},
	{"tokens", useTokensWithRights},
	{"znodes", readZnodes},
}

func TestUnderACLs(t *testing.T) {
	t.Parallel()
	zooKeeper := harness.Start(t, harness.Options{}).ZooKeeper
	kafka, klamm := newGuardedSide(t, zooKeeper, harness.Java), newGuardedSide(t, zooKeeper, harness.Klamm)
	playVersions(kafka, klamm, inKafka39)

	t.Run("answers match Kafka", func(t *testing.T) { playAll(t, kafka, klamm, accessScripts, deliberateUnderACLs, deliberate...) })
	t.Run("every API refuses strangers", func(t *testing.T) { klamm.play(t, script{play: refuseStrangers}) })
	t.Run("quotas hold", func(t *testing.T) { klamm.play(t, script{play: holdToQuotas}) })
	t.Run("brokers need ClusterAction", func(t *testing.T) { denyTheController(t, zooKeeper) })
	t.Run("tools and a mixed cluster", func(t *testing.T) { kafka.play(t, script{play: shareWithKlamm}) })
}

// refuseStrangers goes by the broker's own table of APIs, so a new one fails here until it has a probe.
func refuseStrangers(s *side) {
	s.advertised = s.served
	other := s.settle("secret-too")
	e, bob, broker := s.settle("secret", other.name), s.as("bob"), s.cluster.Broker(1)
	s.settle("unmentioned")
	state := func() []exchange {
		s.transcript = nil
		s.latest("", merged(s.fetch(e.name, from(0, 0)), s.fetch(other.name, from(0, 0))))
		s.latest("", merged(e.describe(), other.describe()))
		readZnodes(s)
		return s.transcript
	}
	before, probes := state(), s.probes(e, other)
	for key := range s.advertised {
		p, listed := probes[key]
		if !listed {
			s.t.Errorf("%s has no probe", key.Name())
			continue
		}
		for _, version := range s.versions(key) {
			p.request.SetVersion(version)
			if err := checkUnauthenticated(broker.SecureAddr(), p.request); err != nil {
				s.t.Errorf("%s v%d before logging in: %v", key.Name(), version, err)
			}
			refusal := p.refusal
			switch {
			case isLogin(key):
				continue
			case key == kmsg.AddPartitionsToTxn && version >= 4: // these versions are for brokers
				refusal = kerr.ClusterAuthorizationFailed
			case key == kmsg.DescribeLogDirs && version < 3: // these have no place for an error
				refusal = nil
			}
			if err := checkRefusal(s.flatten(send[kmsg.Response](bob, p.request)), refusal); err != nil {
				s.t.Errorf("%s v%d without ACLs: %v", key.Name(), version, err)
			}
		}
		if p.refusal != nil && p.refusal != kerr.InvalidPrincipalType && p.refusal != kerr.DelegationTokenNotFound && !strings.Contains(broker.Log(), `"principal":"User:bob","client":"127.0.0.1","request":"`+key.Name()+`"`) {
			s.t.Errorf("the denial of %s is not logged", key.Name())
		}
	}
	for i, now := range state() {
		if changes := unlisted(before[i], now, newAllowance()); len(changes) > 0 {
			s.t.Errorf("refused requests have left a trace (before, after): %q", changes)
		}
	}
}

func checkUnauthenticated(addr string, request kmsg.Request) error {
	conn := wire.New(addr, harness.Patience)
	defer conn.Close()
	response, err := conn.Do(request)
	switch key := kmsg.Key(request.Key()); {
	case key == kmsg.ApiVersions || key == kmsg.SASLHandshake:
		return err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New("the connection was left open")
	case err == nil && (key != kmsg.SASLAuthenticate || response.(*kmsg.SASLAuthenticateResponse).ErrorCode == 0):
		return fmt.Errorf("it was answered: %+v", response)
	}
	return nil
}

// checkRefusal wants the error for the whole request or for every item, and no name that the request did not give.
func checkRefusal(reply fields, refusal *kerr.Error) error {
	var codes []string
	for path, value := range reply {
		if strings.Contains(path+value, "unmentioned") || refusal == nil && strings.Contains(path+value, "secret") || value == "records" {
			return fmt.Errorf("it reveals %s: %s", path, value)
		}
		if strings.HasSuffix(path, ".ErrorCode") && (path != ".ErrorCode" || value != "0") {
			codes = append(codes, value)
		}
	}
	var want []string
	if refusal != nil {
		want = []string{fmt.Sprint(refusal.Code)}
	}
	if slices.Sort(codes); !slices.Equal(slices.Compact(codes), want) {
		return fmt.Errorf("got the codes %v, want %s", codes, fmt.Sprint(refusal))
	}
	return nil
}

func denyTheController(t *testing.T, zooKeeper *harness.ZooKeeper) {
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm), ZooKeeper: zooKeeper.Under("/denied"),
		Settings: map[string]string{"authorizer.class.name": aclAuthorizer, "allow.everyone.if.no.acl.found": "true"}})
	s := &side{stage: &stage{t: t}, conn: c.Broker(1).Conn("")}
	s.under([]acl{aclFor("User:ANONYMOUS", allow, kmsg.ACLOperationAlter, theCluster)}, func() {
		send[kmsg.Response](s, &kmsg.CreateTopicsRequest{Topics: []newTopic{counted("late", 1, 1)}})
		c.Broker(1).WaitForLog(`"operation":"CLUSTER_ACTION"`)
		if code := send[*kmsg.MetadataResponse](s, wire.Metadata("late")).Topics[0].ErrorCode; code == 0 {
			t.Error("the broker listened to a controller without ClusterAction")
		}
	})
	c.WaitHealthy("late")
	c.Produce("late", 0, "once the ACL is gone")
}

// shareWithKlamm adds klamm to Kafka's cluster, and uses the tools through each.
func shareWithKlamm(s *side) {
	java, klamm := s.cluster.Broker(1), s.cluster.Add(harness.Klamm)
	tool := func(line string, patterns ...string) {
		s.t.Helper()
		desk{s.cluster, s.t, harness.Kafka39}.run(line, patterns...)
	}
	// The tools run while one broker is down, so that it is sure which one they write through.
	tool("kafka-acls --add --allow-principal User:alice --producer --topic shared- --resource-pattern-type prefixed")
	tool("kafka-configs --alter --user alice --client wire --add-config producer_byte_rate=1")
	klamm.Start()
	s.cluster.WaitForBrokers()
	s.cluster.CreateTopicOn("shared-topic", [][]int32{{1, 2}, {2, 1}})

	direct := &side{stage: s.stage, conn: wire.New(klamm.Addr(), harness.Patience)}
	defer direct.conn.Close()
	// writes waits until alice's produce to each broker has that outcome.
	writes := func(what string, code int16, throttled bool) {
		s.t.Helper()
		for partition, b := range []*harness.Broker{java, klamm} {
			harness.Eventually(s.t, fmt.Sprintf("%s holds at %s", what, b), func() error {
				conn := b.Conn("alice") // a throttled one is not listened to
				defer conn.Close()
				response, err := conn.Do(produce("shared-topic", int32(partition), recordsFor(3)))
				if err == nil && (wire.Produced(response).ErrorCode != code || response.(*kmsg.ProduceResponse).ThrottleMillis > 0 != throttled) {
					return fmt.Errorf("it answers %+v", response)
				}
				return err
			})
		}
	}
	writes("what Kafka wrote before klamm started", 0, true)
	send[kmsg.Response](direct, setQuota("user=alice,client-id=wire", "producer_byte_rate"))
	writes("the removal of a quota through klamm", 0, false)
	for through, end := range (table[*side]{"Kafka": s, "klamm": direct}).all {
		for _, resource := range []acl{literal(kmsg.ACLResourceTypeTopic, "shared-topic"), prefixed(kmsg.ACLResourceTypeTopic, "sha")} {
			end.under([]acl{aclFor("User:alice", deny, kmsg.ACLOperationWrite, resource)}, func() {
				writes("a denial through "+through, kerr.TopicAuthorizationFailed.Code, false)
			})
			writes("its removal through "+through, 0, false)
		}
		send[kmsg.Response](end, setQuota("user", "producer_byte_rate=1"))
		writes("a quota through "+through, 0, true)
		send[kmsg.Response](end, setQuota("user", "producer_byte_rate"))
		writes("its removal through "+through, 0, false)
	}

	java.Stop()
	s.cluster.WaitForBrokers()
	tool("kafka-acls --add --deny-principal User:bob --deny-host 192.0.2.1 --operation Read --topic shared-topic")
	tool("kafka-acls --remove --force --allow-principal User:alice --operation Write --topic shared- --resource-pattern-type prefixed")
	tool("kafka-acls --list --topic shared-topic --resource-pattern-type match",
		`name=shared-topic, patternType=LITERAL.*\s+\(principal=User:bob, host=192.0.2.1, operation=READ, permissionType=DENY\)`,
		`name=shared-, patternType=PREFIXED.*(\s+\(principal=User:alice, host=\*, operation=(CREATE|DESCRIBE), permissionType=ALLOW\)){2}\s*($|Current)`)
	tool("kafka-configs --alter --user bob --add-config consumer_byte_rate=2048,request_percentage=50")
	tool("kafka-configs --describe --user bob", `user-principal 'bob' are .*consumer_byte_rate=2048`, `request_percentage=50`)
}
