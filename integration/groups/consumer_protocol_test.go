package groups

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

// TestTheConsumerProtocol runs real consumers of KIP-848. Each scene has its own brokers, on one ZooKeeper.
func TestTheConsumerProtocol(t *testing.T) {
	t.Parallel()
	zooKeeper := harness.Start(t, harness.Options{}).ZooKeeper
	for name, play := range map[string]func(*testing.T, harness.Options){
		"rebalances": membersComeAndGo,
		"static":     staticMembersKeepTheirPartitions,
		"patterns":   patternsFollowTopicsAndACLs,
		"conversion": aLiveGroupChangesProtocolAndBack,
		"overtaken":  overtakenHeartbeatsFreeNothing,
		"recreated":  aDeletedTopicsOffsetIsRefused,
		"older":      olderBrokersKeepTheOffsets,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The session outlasts every wait, so no scene passes because a member timed out.
			play(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm), ZooKeeper: zooKeeper.Under("/" + name), Settings: map[string]string{
				"group.consumer.session.timeout.ms": "600000", "group.consumer.max.session.timeout.ms": "600000", "group.consumer.min.session.timeout.ms": "1000",
				"group.consumer.heartbeat.interval.ms": "200", "group.consumer.min.heartbeat.interval.ms": "200", "group.consumer.assignment.interval.ms": "200",
			}})
		})
	}
}

const consumerProtocol = "group.protocol=consumer"

func java4(settings ...string) client { return java(harness.Kafka4, settings...) }

func newConsumerScene(t *testing.T, options harness.Options) *scene {
	s := newSceneWith(t, options)
	s.WaitFeatures(true)
	return s
}

// share is settle, and then waits until the members' callbacks have caught up with the coordinator.
func (s *scene) share(members ...*member) {
	s.t.Helper()
	s.settle(members...)
	harness.Eventually(s.t, "each member to own what the coordinator says", func() error {
		described, err := s.describe()
		want := map[string]string{}
		for _, m := range described.Members {
			var assignment kmsg.ConsumerMemberAssignment
			err = errors.Join(err, assignment.ReadFrom(m.MemberAssignment))
			for _, t := range assignment.Topics {
				for _, index := range t.Partitions {
					want[fmt.Sprint(t.Topic, "-", index)] = m.ClientID
				}
			}
		}
		if got := s.owners(); err == nil && !maps.Equal(got, want) {
			err = fmt.Errorf("they own %v, and it says %v", got, want)
		}
		return err
	})
}

func (s *scene) owners() map[string]string {
	s.t.Helper()
	return s.history.owners(s.history.events())
}

// awaitGroup waits for a group of the consumer protocol in this state, with that many members.
func (s *scene) awaitGroup(state string, members int) (described kmsg.ConsumerGroupDescribeResponseGroup) {
	s.t.Helper()
	harness.Eventually(s.t, fmt.Sprintf("the group to be %s with %d members", state, members), func() (err error) {
		described, err = s.describeConsumerGroup()
		if err == nil && (described.State != state || len(described.Members) != members) {
			err = fmt.Errorf("it is %s with %d", described.State, len(described.Members))
		}
		return err
	})
	return described
}

// noRebalance runs a change in a stable group, and wants its epoch unchanged.
func (s *scene) noRebalance(members int, change func()) {
	s.t.Helper()
	before := s.awaitGroup("Stable", members).Epoch
	s.history.onlyMovesRevoke(change)
	if after := s.awaitGroup("Stable", members).Epoch; after != before {
		s.t.Fatalf("the group moved from epoch %d to %d", before, after)
	}
}

// catchUp is verify for a group that then goes on.
func (s *scene) catchUp() {
	s.t.Helper()
	s.verify()
	s.keepProducing()
}

func setOnGroup(name, value string) kmsg.Request {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}}
}

func (s *scene) wantText(printed string, phrases ...string) {
	s.t.Helper()
	if err := lacking(printed, phrases); err != nil {
		s.t.Error(err)
	}
}

// lacking takes any white space for one blank.
func lacking(printed string, phrases []string) error {
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(printed), " "), phrase) {
			return fmt.Errorf("%q is not in:\n%s", phrase, printed)
		}
	}
	return nil
}

func membersComeAndGo(t *testing.T, options harness.Options) {
	options.Brokers = harness.Brokers(3, harness.Klamm)
	s := newConsumerScene(t, options)
	s.produce()
	// An added partition has no offset to start from. A lost offset shows as a first record that is read again.
	settings := []string{consumerProtocol, "auto.offset.reset=earliest"}
	oneOfEach := func(suffix string) []*member {
		return []*member{
			s.start("java"+suffix, java4(settings...)), s.start("librdkafka"+suffix, librdkafkaWith(settings...)), s.start("franz-go"+suffix, franzGoWith(settings...)),
		}
	}
	first := oneOfEach("1")
	s.share(first...)
	s.catchUp()

	var second, all []*member
	s.history.onlyMovesRevoke(func() {
		// A member that does not answer holds up nobody but the heir of its partition.
		harness.Check(t, first[1].Signal(syscall.SIGSTOP))
		second = oneOfEach("2")
		all = slices.Concat(first, second)
		s.awaitGroup("Reconciling", len(all))
		s.awaitRecords(first[0], first[2])
		harness.Check(t, first[1].Signal(syscall.SIGCONT))
		s.share(all...)
	})

	s.noRebalance(len(all), func() {
		coordinator := s.coordinator()
		coordinator.Kill()
		s.share(all...)
		s.catchUp()
		coordinator.Start()
		s.WaitHealthy()
	})

	s.verify()
	end := s.EndOffsets(topic)[5]
	s.wantText(s.Tool(harness.Kafka4, "kafka-groups", "--list"), "billing Consumer consumer")
	s.groupsTool(harness.Kafka4, "--describe --group billing", fmt.Sprintf(`^billing orders 5 %d %[1]d 0 \S+ /127.0.0.1 %s\s*$`, end, s.owners()["orders-5"]))
	s.groupsTool(harness.Kafka4, "--describe --group billing --members --verbose", `^billing \S+ /127.0.0.1 franz-go2 1 \d+ orders:\d \d+ orders:\d\s*$`)
	s.keepProducing()

	// Only this config lets the group get over the kills. Every member's session follows it after the next rebalance.
	s.Tool(harness.Kafka4, "kafka-configs", "--alter", "--entity-type", "groups", "--entity-name", group, "--add-config", "consumer.session.timeout.ms=8000")
	s.history.onlyMovesRevoke(func() {
		s.stopProducing()
		_, err := s.admin.CreatePartitions(harness.Context(t), partitions, topic)
		harness.Check(t, err)
		s.WaitForPartitions(topic, 2*partitions)
		s.added.Store(partitions)
		s.keepProducing()
		s.share(all...)
	})
	s.catchUp()

	s.history.onlyMovesRevoke(func() {
		for _, m := range first {
			s.kill(m)
		}
		s.share(second...)
	})
	for i, m := range second[:2] {
		s.history.onlyMovesRevoke(func() {
			s.leave(m)
			s.share(second[i+1:]...)
		})
	}
	s.verify()
	var printed strings.Builder
	for _, m := range all {
		printed.WriteString("\n" + m.Stdout())
	}
	for p := range 2 * partitions {
		if times := strings.Count(printed.String(), fmt.Sprintf("\n%d 0\n", p)); times != 1 {
			t.Errorf("the first record of partition %d was read %d times", p, times)
		}
	}

	s.leave(second[2])
	s.awaitGroup("Empty", 0)
	s.awaitEmptyRegistry()
}

func staticMembersKeepTheirPartitions(t *testing.T, options harness.Options) {
	address := fmt.Sprint("127.0.0.1:", harness.FreePort(t))
	options.Settings["klamm.http.address"] = address
	s := newConsumerScene(t, options)
	s.produce()
	settings := []string{consumerProtocol, "group.remote.assignor=range", "group.instance.id=pod-1"}
	holder, other := s.start("java", java4(settings...)), s.start("other", librdkafkaWith(settings[:2]...))
	s.share(holder, other)

	rival := s.start("rival", librdkafkaWith(settings...))
	harness.Eventually(t, "the rival to be refused", func() error { return lacking(rival.Stderr(), []string{"instance ID is still used"}) })
	s.kill(rival)

	for i, kind := range []client{librdkafkaWith(settings...), franzGoWith(settings...), librdkafkaWith(settings...)} {
		s.noRebalance(2, func() {
			s.leave(holder)
			s.awaitRecords(other)
			holder = s.start(fmt.Sprint("successor", i), kind)
			s.share(holder, other)
		})
	}
	s.verify()

	// Our own commands and pages show the group, here with a lag of two.
	for _, m := range []*member{holder, other} {
		harness.Check(t, m.Signal(syscall.SIGSTOP))
	}
	committed := s.EndOffsets(topic)[0]
	s.Produce(topic, 0, "late", "later")
	klamm := func(args ...string) string {
		printed, status := s.Klamm(args...)
		if status != 0 {
			t.Fatalf("klamm %s ends with %d:\n%s", args, status, printed)
		}
		return printed
	}
	s.wantText(klamm("group", "list"), "billing Stable 2 2 orders")
	s.wantText(klamm("status"), "billing Stable 2 2 orders")
	s.wantText(klamm("group", "describe", group), "Stable, 2 members, coordinator 1, consumer protocol, assignor range, lag 2",
		"successor2 127.0.0.1 3 pod-1", fmt.Sprintf("orders 0 %d %d 2", committed, committed+2))
	for path, phrases := range map[string][]string{
		"/metrics": {
			`kafka_consumergroup_members{consumergroup="billing"} 2`, `kafka_consumergroup_lag{consumergroup="billing",topic="orders",partition="0"} 2`,
			"klamm_group_metrics_complete 1",
		},
		"/api/groups":           {`"id":"billing","state":"Stable","protocol":"consumer","coordinator":1,"members":2,"topics":["orders"],"lag":2`},
		"/api/group?id=billing": {`"protocol":"range","type":"consumer"`, `"clientId":"successor2"`, `"owns":{"orders":[0,1,2]}`, `"owns":{"orders":[3,4,5]}`},
	} {
		harness.Eventually(t, path+" to show the group", func() error { return pageLacks(t, "http://"+address+path, phrases) })
	}
}

func pageLacks(t *testing.T, url string, phrases []string) error {
	request, err := http.NewRequestWithContext(harness.Context(t), http.MethodGet, url, nil)
	harness.Check(t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	return errors.Join(err, lacking(string(page), phrases))
}

func patternsFollowTopicsAndACLs(t *testing.T, options harness.Options) {
	options.Security = &harness.Security{Protocol: "SASL_PLAINTEXT", Beside: true}
	maps.Copy(options.Settings, map[string]string{"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer", "super.users": "User:ANONYMOUS"})
	s := newConsumerScene(t, options)
	s.produce()
	s.CreateTopic("orders-secret", 1, 1)
	s.CreateTopic("back-orders", 1, 1)
	var offsets kadm.Offsets
	offsets.AddOffset("orders-secret", 0, 0, -1)
	harness.Check(t, s.admin.CommitAllOffsets(harness.Context(t), group, offsets))
	reading := func(topic string, users ...string) *kadm.ACLBuilder {
		acls := kadm.NewACLs().Allow(slices.Clone(users)...).AllowHosts("*").Topics(topic).ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead)
		acls.PrefixUser()
		return acls
	}
	grant := func(acls *kadm.ACLBuilder) {
		_, err := s.admin.CreateACLs(harness.Context(t), acls)
		harness.Check(t, err)
	}
	everyone := []string{"alice", "bob", "carol"}
	grant(reading(topic, everyone...).Groups(group))
	grant(reading("back-orders", everyone...))
	grant(reading("orders-new", everyone...))

	start := func(user string, kind client) *member {
		return s.spawn(user, kind(t, s.SecureBootstrap(), group, "^orders.*", user))
	}
	const secured, mechanism = "security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN"
	s.share(
		start("alice", java4(consumerProtocol, secured, mechanism, "sasl.jaas.config="+harness.LoginJAAS("PLAIN", "alice", harness.Password("alice")))),
		start("bob", librdkafkaWith(consumerProtocol, secured, mechanism, "sasl.username=bob", "sasl.password="+harness.Password("bob"))),
		start("carol", franzGoWith(consumerProtocol, "sasl.username=carol")),
	)
	awaitOwner := func(topic string, among ...string) {
		t.Helper()
		harness.Eventually(t, fmt.Sprintf("%s to be owned by one of %q", topic, among), func() error {
			if owner := s.owners()[topic+"-0"]; !slices.Contains(among, owner) {
				return fmt.Errorf("its owner is %q", owner)
			}
			return nil
		})
	}

	s.CreateTopic("orders-new", 1, 1)
	awaitOwner("orders-new", everyone...)
	for i, user := range everyone {
		earlier := len(s.history.events())
		awaitOwner("orders-secret", "")
		grant(reading("orders-secret", user))
		awaitOwner("orders-secret", user)
		s.Produce("orders-secret", 0, "for "+user)
		harness.Eventually(t, user+" to commit it", func() error { return s.checkZnode("/consumers/"+group+"/offsets/orders-secret/0", i+1) })
		_, err := s.admin.DeleteACLs(harness.Context(t), reading("orders-secret", user))
		harness.Check(t, err)
		awaitOwner("orders-secret", "")
		for _, e := range s.history.events()[earlier:] {
			if e.partition == "orders-secret-0" && e.member != user {
				t.Errorf("%s was %s a topic that only %s may describe", e.member, e.kind, user)
			}
		}
	}
	awaitOwner("back-orders", "")
	s.awaitGroup("Stable", len(everyone))
	s.awaitRecords(s.members...)
}

func aLiveGroupChangesProtocolAndBack(t *testing.T, options harness.Options) {
	options.Race = true
	s := newConsumerScene(t, options)
	s.produce()
	const session = "session.timeout.ms=120000"
	names := []string{"franz-go", "librdkafka", "java"}
	modern := []client{franzGoWith(consumerProtocol), librdkafkaWith(consumerProtocol), java4(consumerProtocol)}
	classic := []client{
		franzGoWith(session), librdkafkaWith(session, "partition.assignment.strategy=cooperative-sticky"),
		java(harness.Kafka39, session, "partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor"),
	}
	var members []*member
	for i, name := range names {
		members = append(members, s.start(name, classic[i]))
	}
	s.share(members...)
	restart := func(i int, suffix string, kind client, wantModern int) {
		t.Helper()
		s.leave(members[i])
		members[i] = s.start(names[i]+suffix, kind)
		s.share(members...)
		if wantModern == 0 {
			_, err := s.describeClassic()
			harness.Check(t, err)
			return
		}
		const consumerMember = 1 // KIP-1099
		described := s.awaitGroup("Stable", len(members)).Members
		described = slices.DeleteFunc(described, func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool { return m.MemberType != consumerMember })
		if len(described) != wantModern {
			t.Fatalf("%d members use the consumer protocol, want %d", len(described), wantModern)
		}
	}
	for i := range members {
		restart(i, "-modern", modern[i], i+1)
	}
	for i := range members {
		restart(i, "-classic", classic[i], len(members)-i-1)
	}
	s.verify()
}

// Each older broker starts on a journal that shows a live group of the consumer protocol.
func olderBrokersKeepTheOffsets(t *testing.T, options harness.Options) {
	options.Settings["offsets.retention.check.interval.ms"] = "200"
	s := newConsumerScene(t, options)
	s.produce()
	b := s.Broker(1)
	for i, older := range []struct {
		kind    harness.Kind
		release harness.Release
	}{{harness.Released, harness.Kafka39}, {harness.Java, harness.Kafka24}} {
		modern := s.start(fmt.Sprint("modern", i), franzGoWith(consumerProtocol))
		s.share(modern)
		s.awaitGroup("Stable", 1)
		s.verify()
		s.kill(modern)
		s.Produce(topic, 0, "unread")

		s.JavaRelease = older.release
		b.Swap(older.kind)
		s.WaitHealthy(topic) // Kafka says that it has no topics until the controller has spoken
		s.keepProducing()
		classic := s.start(fmt.Sprint("classic", i), franzGo)
		s.awaitRecords(classic)
		s.verify()
		s.leave(classic)
		listed, err := s.admin.ListGroups(harness.Context(t))
		harness.Check(t, err)
		if !slices.Equal(listed.Groups(), []string{group}) {
			t.Errorf("%s lists the groups %q", b, listed.Groups())
		}

		b.Swap(harness.Klamm)
		s.WaitFeatures(true)
		s.keepProducing()
	}
	last := s.start("last", franzGoWith(consumerProtocol))
	s.share(last)
	s.awaitGroup("Stable", 1)
	s.verify()
}
