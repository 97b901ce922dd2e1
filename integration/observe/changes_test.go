package observe

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

// changesBy returns what the brokers have logged of one client's changes, each as action, resource, old and new.
func changesBy(t *testing.T, c *harness.Cluster, principal, clientID string) (changes []string) {
	for _, b := range c.Running() {
		for line := range strings.Lines(b.Log()) {
			if strings.Contains(line, "s3cret") {
				t.Errorf("%s has logged a secret: %s", b, line)
			}
			var entry struct {
				Level, Message, Action, Resource, Principal, Address, Listener string
				ClientID                                                       string `json:"client_id"`
				Old, New                                                       json.RawMessage
			}
			if json.Unmarshal([]byte(line), &entry) != nil || entry.Message != "administrative change" || entry.ClientID != clientID {
				continue
			}
			if entry.Principal != principal || entry.Address != "127.0.0.1" || entry.Listener != "SASL_SSL" || entry.Level != "info" {
				t.Errorf("the sender is wrong in %s", line)
			}
			changes = append(changes, fmt.Sprintf("%s %s %s %s", entry.Action, entry.Resource, entry.Old, entry.New))
		}
	}
	slices.Sort(changes)
	return changes
}

func everyChangeIsLogged(t *testing.T, c *harness.Cluster) {
	ctx := harness.Context(t)
	admin := kadm.NewClient(c.Client(append(c.As(harness.Admin), kgo.ClientID("operator"))...))
	var want []string
	// did takes the outcome of a call, and then the line that it should have left.
	did := func(_ any, err error) func(string, ...any) {
		t.Helper()
		harness.Check(t, err)
		return func(line string, args ...any) { want = append(want, fmt.Sprintf(line, args...)) }
	}
	set := func(name, value string) []kadm.AlterConfig { return []kadm.AlterConfig{{Name: name, Value: &value}} }
	at := func(offset int64) (offsets kadm.Offsets) {
		offsets.AddOffset("books", 0, offset, -1)
		return offsets
	}

	commit(t, c, "first", "clicks", 0)                                       // which has __consumer_offsets created in another client's name
	did(admin.AlterTopicConfigs(ctx, set("retention.ms", "soon"), "clicks")) // which is refused
	did(admin.CreateTopic(ctx, 1, 2, map[string]*string{"retention.ms": new("1000000")}, "books"))(
		`topic.create books null {"partitions":1,"replicas":2,"settings":{"retention.ms":"1000000"}}`)
	c.WaitHealthy("books")
	did(admin.ValidateAlterTopicConfigs(ctx, set("retention.ms", "1"), "books"))
	did(admin.AlterTopicConfigs(ctx, set("retention.ms", "2000000"), "books"))(`settings.alter topics/books {"retention.ms":"1000000"} {"retention.ms":"2000000"}`)
	const jaas = "listener.name.other.plain.sasl.jaas.config"
	did(admin.AlterBrokerConfigs(ctx, set(jaas, harness.PlainJAAS()), 1))(`settings.alter brokers/1 {%q:null} {%[1]q:"[hidden]"}`, jaas)

	c.Produce("books", 0, harness.Numbered("book", 30)...)
	did(admin.DeleteRecords(ctx, at(4)))(`topic.trim books {"0":0} {"0":4}`)
	did(nil, admin.CommitAllOffsets(ctx, "readers", at(20)))(`offsets.reset readers {"books":{"0":null}} {"books":{"0":20}}`)
	reset := harness.Run(t, c.Command(harness.Kafka39, "kafka-consumer-groups", "--group", "readers", "--topic", "books", "--reset-offsets", "--shift-by", "-7", "--execute"))
	harness.Check(t, errors.Join(holds(strings.Join(strings.Fields(reset), " "), "readers books 0 13"),
		holds(c.Broker(1).Log()+c.Broker(2).Log(), `"action":"offsets.reset","resource":"readers","old":{"books":{"0":20}},"new":{"books":{"0":13}},"principal":"User:ANONYMOUS"`)))
	did(admin.DeleteOffsets(ctx, "readers", kadm.TopicsSet{"books": {0: {}}}))(`offsets.delete readers {"books":{"0":13}} {"books":{"0":null}}`)

	// A consumer that assigns itself partitions commits just as a reset does, and must not fill the log.
	loner := kadm.NewClient(c.Client(append(c.As("alice"), kgo.ClientID("loner"))...))
	for _, offset := range []int64{5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 6} {
		harness.Check(t, loner.CommitAllOffsets(ctx, "alone", at(offset)))
	}
	if logged := changesBy(t, c, "User:alice", "loner"); len(logged) != 6 || !slices.Contains(logged, `offsets.reset alone {"books":{"0":14}} {"books":{"0":6}}`) {
		t.Errorf("of a run of commits the log should have five and the step back: %q", logged)
	}
	// Refused attempts are no run. The group refuses a reset for as long as it has a member.
	member := c.Client(kgo.ConsumerGroup("busy-readers"), kgo.ConsumeTopics("books"), kgo.DisableAutoCommit())
	harness.Check(t, member.PollFetches(ctx).Err())
	for range 6 {
		if err := admin.CommitAllOffsets(ctx, "busy-readers", at(25)); !errors.Is(err, kerr.UnknownMemberID) {
			t.Errorf("a reset of a group with a member: %v", err)
		}
	}
	member.Close()
	did(nil, admin.CommitAllOffsets(ctx, "busy-readers", at(25)))(`offsets.reset busy-readers {"books":{"0":null}} {"books":{"0":25}}`)
	did(admin.DeleteGroup(ctx, "alone"))(`group.delete alone {"books":{"0":6}} {"books":{"0":null}}`)

	leader := c.Leader("books", 0).ID
	other := 3 - leader
	did(admin.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{"books": {0: {other, leader}}}))(
		`replicas.reassign books {"0":[%d,%d]} {"0":[%[2]d,%[1]d]}`, leader, other)
	c.WaitForISR("books", 0, c.Brokers...)
	did(admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, kadm.TopicsSet{"books": {0: {}}}))(`leader.elect-preferred books {"0":%d} {"0":%d}`, leader, other)
	dirs, err := admin.DescribeBrokerLogDirs(ctx, 1, kadm.TopicsSet{"books": {0: {}}})
	harness.Check(t, err)
	from, to := c.Broker(1).DataDir, c.Broker(1).DataDir+"-spare"
	if len(dirs[from].Topics) == 0 {
		from, to = to, from
	}
	did(admin.AlterBrokerReplicaLogDirs(ctx, 1, kadm.AlterReplicaLogDirsReq{to: {"books": {0: {}}}}))(`log-dir.move books {"0":%q} {"0":%q}`, from, to)
	did(admin.UpdatePartitions(ctx, 2, "books"))(`topic.grow books {"partitions":1} {"partitions":2}`)
	c.WaitForPartitions("books", 2)
	did(admin.DeleteTopic(ctx, "books"))(`topic.delete books {"partitions":2,"replicas":2,"settings":{"retention.ms":"2000000"}} null`)

	acl := kadm.NewACLs().Allow("User:carol").AllowHosts("*").Topics("books").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead)
	const binding = `{"host":"*","operation":"READ","pattern":"LITERAL","permission":"ALLOW","principal":"User:carol","resource_type":"TOPIC"}`
	did(admin.CreateACLs(ctx, acl))("acl.create books null " + binding)
	did(admin.DeleteACLs(ctx, acl))("acl.delete books " + binding + " null")
	did(admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("greedy")}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 60_000}},
	}}))(`quota.alter clients/greedy {"producer_byte_rate":"50000"} {"producer_byte_rate":"60000"}`)
	for _, old := range []string{"null", `"iterations=4096"`} {
		did(admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "dave", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "s3cret" + old}}))(
			`credential.alter dave {"SCRAM-SHA-256":%s} {"SCRAM-SHA-256":"iterations=4096"}`, old)
	}
	token, err := admin.CreateDelegationToken(ctx, kadm.CreateDelegationToken{})
	described := fmt.Sprintf(`{"expires":%q,"owner":"User:admin","renewers":[]}`, token.ExpiryTimestamp.UTC().Format("2006-01-02T15:04:05Z"))
	did(nil, err)("token.create %s null %s", token.TokenID, described)
	did(admin.ExpireDelegationToken(ctx, token.HMAC, -1e9))("token.revoke %s %s null", token.TokenID, described)

	got := strings.Join(changesBy(t, c, "User:admin", "operator"), "\n")
	if slices.Sort(want); got != strings.Join(want, "\n") {
		t.Errorf("the logs have:\n%s\nwant:\n%s", got, strings.Join(want, "\n"))
	}

	klamm(t, c, 0, "features off transaction.version"+as(c, harness.Admin))
	harness.Check(t, holds(c.Broker(1).Log()+c.Broker(2).Log(), `"action":"feature.alter","resource":"transaction.version","old":"automatic","new":"off","principal":"User:admin"`))
}
