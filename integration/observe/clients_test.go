package observe

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/clients"
	"github.com/klamm/klamm/integration/internal/harness"
)

// klamm runs a command, which must end with that status and say all these things, however wide its columns are.
func klamm(t *testing.T, c *harness.Cluster, status int, command string, parts ...string) string {
	t.Helper()
	out, got := c.Klamm(strings.Fields(command)...)
	if got != status {
		t.Fatalf("klamm %s exited with %d, not %d:\n%s", command, got, status, out)
	}
	if err := holds(strings.Join(strings.Fields(out), " "), parts...); err != nil {
		t.Errorf("klamm %s: %v", command, err)
	}
	return out
}

// decode reads the first JSON document of a text.
func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.NewDecoder(strings.NewReader(text)).Decode(&value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

func named(t *testing.T, listing clients.Listing, clientID string) clients.Client {
	t.Helper()
	at := slices.IndexFunc(listing.Clients, func(c clients.Client) bool { return c.ClientID == clientID })
	if at < 0 {
		t.Fatalf("no client %q in %+v", clientID, listing)
	}
	return listing.Clients[at]
}

// as returns the flags that take a command to the secured listener as that user.
func as(c *harness.Cluster, user string) string {
	return fmt.Sprintf(" -b %s --command-config %s", c.SecureBootstrap(), c.ClientFile(user))
}

// startSecured starts brokers on which alice may do anything to topics and groups, and nothing to the cluster.
func startSecured(t *testing.T, brokers int) *harness.Cluster {
	c := harness.Start(t, harness.Options{Security: &harness.Security{Protocol: "SASL_SSL", Beside: true}, Settings: map[string]string{
		"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer", "super.users": "User:ANONYMOUS;User:admin",
		"offsets.topic.replication.factor": fmt.Sprint(brokers), "transaction.state.log.replication.factor": "1", "transaction.state.log.min.isr": "1",
		"delegation.token.secret.key": "token-s3cret", "password.encoder.secret": "encoder-s3cret", "log.cleaner.backoff.ms": "100",
		"auto.leader.rebalance.enable": "false", // it would forestall the election that a scene asks for
	}})
	for range brokers {
		b := addBroker(t, c)
		b.Settings["log.dirs"] = b.DataDir
		if b.ID == 1 {
			b.Settings["log.dirs"] += "," + b.DataDir + "-spare"
		}
		b.Start()
	}
	c.WaitForBrokers()
	_, err := c.Admin().CreateACLs(harness.Context(t), kadm.NewACLs().Allow("User:alice").AllowHosts().Topics("*").Groups("*").
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpAll))
	harness.Check(t, err)
	for _, b := range c.Brokers {
		harness.Eventually(t, "the ACLs have spread", func() error {
			response, err := b.Request(harness.Context(t), &kmsg.DescribeACLsRequest{ResourceType: kmsg.ACLResourceTypeAny,
				ResourcePatternType: kmsg.ACLResourcePatternTypeAny, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny})
			if err == nil && len(response.(*kmsg.DescribeACLsResponse).Resources) < 2 {
				err = fmt.Errorf("%s lacks some", b)
			}
			return err
		})
	}
	return c
}

func setQuota(t *testing.T, c *harness.Cluster, clientID, key string, value float64) {
	_, err := c.Admin().AlterClientQuotas(harness.Context(t), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &clientID}}, Ops: []kadm.AlterClientQuotaOp{{Key: key, Value: value}},
	}})
	harness.Check(t, err)
}

func whoIsDoingWhat(t *testing.T, c *harness.Cluster) {
	ctx := harness.Context(t)
	c.CreateTopicOn("clicks", [][]int32{{1}, {2}})
	setQuota(t, c, "greedy", "producer_byte_rate", 50_000)
	connect := func(user, id string, more ...kgo.Opt) *kgo.Client {
		return c.Client(slices.Concat(c.As(user), more, []kgo.Opt{
			kgo.ClientID(id), kgo.SoftwareNameAndVersion("shop", "1.2"), kgo.DisableIdempotentWrite(),
			kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
		})...)
	}
	write := func(client *kgo.Client, partition int32, bytes int) error {
		return client.ProduceSync(ctx, &kgo.Record{Topic: "clicks", Partition: partition, Value: []byte(strings.Repeat("private ", bytes/8))}).FirstErr()
	}

	klamm(t, c, 0, "clients log --client-id heavy --principal alice", `Brokers 1,2 log the requests of principal "User:alice", client id "heavy" for 5m0s`)
	heavy, greedy := connect("alice", "heavy"), connect("alice", "greedy")
	harness.Check(t, write(heavy, 0, 800_000))
	harness.Check(t, write(heavy, 1, 800_000))
	harness.Check(t, write(greedy, 0, 100_000))
	reader := connect("alice", "reader\x1b[2J", kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"clicks": {1: kgo.NewOffset().AtStart()}}))
	harness.Check(t, reader.PollFetches(ctx).Err())
	if write(connect("bob", "denied"), 0, 8) == nil {
		t.Fatal("bob may write")
	}

	listing := decode[clients.Listing](t, klamm(t, c, 0, "clients --json"))
	var stored float64
	dirs, err := c.Admin().DescribeAllLogDirs(ctx, kadm.TopicsSet{"clicks": {0: {}, 1: {}}})
	harness.Check(t, err)
	dirs.Each(func(d kadm.DescribedLogDir) { stored += float64(d.Size()) })
	first, throttled := listing.Clients[0], named(t, listing, "greedy")
	if got := fmt.Sprint(first.Identity, first.Software, first.Brokers, first.Topics[0].Name); got != "{User:alice heavy 127.0.0.1 false}shop 1.2[1 2]clicks" {
		t.Errorf("the busiest client is %s", got)
	}
	if framing := first.Total.Produced + throttled.Total.Produced - stored; framing <= 0 || framing > 300 {
		t.Errorf("the producers have sent %v bytes more than the logs hold", framing)
	}
	if throttled.Total.Throttled < 0.5 || first.Total.Throttled > 0 {
		t.Errorf("greedy was throttled for %v s, and heavy for %v", throttled.Total.Throttled, first.Total.Throttled)
	}
	if read := named(t, listing, "reader\x1b[2J"); read.Total.Fetched < 800_000 || read.Topics[0].Name != "clicks" || read.Connections == 0 {
		t.Errorf("the reader is %+v", read)
	}
	klamm(t, c, 0, "clients", "User:alice heavy 127.0.0.1 shop 1.2", `reader\x1b[2J`, "Broker 2 logs the requests of")
	klamm(t, c, 0, "clients --principal bob --sort errors", "User:bob denied", "Metadata: TOPIC_AUTHORIZATION_FAILED")
	klamm(t, c, 0, "clients --by principal --topic clicks --top 1", "User:alice * *")
	awaitAnswer(t, c.Broker(2), "/api/clients", http.StatusOK, `"principal":"User:alice","client_id":"greedy"`, `"missing":[]`)

	awaitAbove(t, c, 0, `klamm_client_throttle_ratio{user="alice",client_id="greedy"}`, `kafka_server_produce_byte_rate{user="alice",client_id="heavy"}`,
		`klamm_client_error_rate{user="bob",client_id="denied"}`, "klamm_throttled_seconds_total")
	awaitAnswer(t, c.Broker(1), "/metrics", http.StatusOK, `klamm_client_quota{user="alice",client_id="greedy",quota="producer_byte_rate"} 50000`)

	klamm(t, c, 1, "clients"+as(c, "alice"), "this needs Describe on the cluster")
	klamm(t, c, 1, "clients log --stop"+as(c, "alice"), "this needs Alter on the cluster")
	klamm(t, c, 1, "clients log", "needs a principal, a client id or an address")
	klamm(t, c, 1, "clients log --client-id x --for 2h", "from 1s to 1h")
	klamm(t, c, 0, "clients log --stop")
	c.Broker(1).WaitForLog("the request log has ended")
	for line := range strings.Lines(c.Broker(1).Log()) {
		if strings.Contains(line, "private") || strings.Contains(line, "s3cret") || strings.Contains(line, "served a request") && !strings.Contains(line, `"client_id":"heavy"`) {
			t.Errorf("the log has %.300s", line)
		}
	}
	harness.Check(t, holds(c.Broker(1).Log(), `"request":"Produce"`, `"topics":["clicks"]`))
}

func brokersWithoutFigures(t *testing.T, c *harness.Cluster) {
	c.Broker(2).Freeze()
	harness.Eventually(t, "the frozen broker is named", func() error {
		out, status := c.Klamm("clients", "--timeout", "3s", "-b", c.Broker(1).Addr())
		return holds(fmt.Sprint(out, "status ", status), "User:alice", "The clients of broker 2 are unknown", "status 1")
	})
	c.Broker(2).Kill()
	c.Broker(2).WaitUnregistered()
	c.WaitForBrokers()
	released := c.Add(harness.Released)
	delete(released.Settings, "delegation.token.secret.key")
	released.Start()
	c.WaitForBrokers()
	klamm(t, c, 1, "clients", "User:alice heavy", "The clients of broker 2 are unknown: it is down",
		"The clients of broker 3 are unknown: it keeps no account of clients", "the figures leave out 2 brokers")
	awaitAnswer(t, c.Broker(1), "/api/clients", http.StatusOK, `"missing":[{"broker":2,"reason":"it is down`, `{"broker":3,"reason":"it keeps no account`)
}
