package commands

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

const secret = "s3cret-Ünïcode"

func TestAdministration(t *testing.T) {
	t.Parallel()
	each(t, map[string]func(*testing.T, clusters){
		"daily work":            dailyWork,
		"maintenance":           maintenanceLasts,
		"bytes over brokers":    bytesAreEvenedOut,
		"traffic, and log dirs": trafficAndDirsAreEvenedOut,
	}, newClusters(t))
}

// dailyWork makes every change with klamm, and has Kafka's tools read the result.
func dailyWork(t *testing.T, shared clusters) {
	options := klamms(3)
	options.Security = &harness.Security{Protocol: "SASL_PLAINTEXT", Beside: true}
	options.Settings = map[string]string{
		"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer", "super.users": "User:ANONYMOUS", "password.encoder.secret": secret,
		"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
	}
	for _, size := range []string{"256", "512"} {
		options.Settings["listener.name.sasl_plaintext.scram-sha-"+size+".sasl.jaas.config"] = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
	}
	o := shared.start(t, options)
	kafka := func(t *testing.T, tool string, args ...string) string {
		return strings.ReplaceAll(harness.Run(t, o.Command(harness.Kafka39, tool, args...)), "\t", " ")
	}
	t.Run("topics", func(t *testing.T) {
		alterAndTrim(t, o.in(t))
		says(t, kafka(t, "kafka-topics", "--describe", "--topic", "altered"), "PartitionCount: 3 ReplicationFactor: 2 Configs: min.insync.replicas=2,retention.ms=3600000\n")
		equal(t, "starts", kafka(t, "kafka-get-offsets", "--topic", "altered", "--time", "earliest"), "altered:0:8\naltered:1:0\naltered:2:0\n")
	})
	t.Run("settings", func(t *testing.T) {
		brokerSettings(t, o.in(t))
		says(t, kafka(t, "kafka-configs", "--describe", "--entity-type", "brokers", "--entity-name", "1"),
			"DYNAMIC_BROKER_CONFIG:num.replica.fetchers=2", "DYNAMIC_DEFAULT_BROKER_CONFIG:num.replica.fetchers=2")
	})
	t.Run("users and quotas", func(t *testing.T) {
		usersAndQuotas(t, o.in(t))
		says(t, kafka(t, "kafka-configs", "--describe", "--user", "carol"),
			"'carol' are producer_byte_rate=2000000.0\n", "SCRAM-SHA-256=iterations=4096", "SCRAM-SHA-512=iterations=8192")
	})
	t.Run("acls", func(t *testing.T) {
		acls(t, o.in(t))
		listed := kafka(t, "kafka-acls", "--list")
		says(t, listed, "resourceType=TOPIC, name=alt, patternType=PREFIXED", "(principal=User:carol, host=*, operation=WRITE, permissionType=ALLOW)",
			"(principal=User:*, host=0:0:0:0:0:0:0:1, operation=DELETE, permissionType=DENY)")
		equal(t, "ACLs", strings.Count(listed, "(principal="), 4)
	})
	t.Run("consume", func(t *testing.T) { keysAndInternalTopics(t, o.in(t)) })
	t.Run("profiles", func(t *testing.T) { profiles(t, o.in(t)) })
	t.Run("a dry run of the request log", func(t *testing.T) {
		o := o.in(t)
		harness.Check(t, o.Client(kgo.ClientID("billing-7")).Ping(harness.Context(t)))
		says(t, o.run("clients", "log", "--client-id", "billing-7", "--dry-run"), "Brokers 1,2,3 would log", "selects 1 client now", "dry run")
		equal(t, "a request log is on", strings.Contains(o.run("clients"), "logs the requests of"), false)
	})
	t.Run("bundle", func(t *testing.T) { supportBundle(t, o.in(t)) })
	t.Run("audit", func(t *testing.T) {
		logs := o.logs()
		for _, action := range []string{"topic.grow", "topic.trim", "replicas.reassign", "settings.alter", "credential.alter", "quota.alter", "acl.create", "acl.delete"} {
			equal(t, "a line for "+action, strings.Contains(logs, `"action":"`+action+`"`), true)
		}
		equal(t, "a line for a dry run", strings.Contains(logs, `"new":{"retention.ms":"1"}`), false)
		equal(t, "a secret in a log", strings.Contains(logs, "s3cret"), false)
	})
}

func administerJava(t *testing.T, o operator) {
	alterAndTrim(t, o)
	brokerSettings(t, o)
	usersAndQuotas(t, o)
	o.refuses("SECURITY_DISABLED", "acl", "list")
}

// shows waits, because Java brokers apply a change a moment after they have answered.
func (o operator) shows(part string, args ...string) {
	o.t.Helper()
	harness.Eventually(o.t, fmt.Sprint("klamm ", args, " shows ", part), func() error {
		if output := o.run(args...); !strings.Contains(spaces.ReplaceAllString(output, " "), part) {
			return errors.New(output)
		}
		return nil
	})
}

func alterAndTrim(t *testing.T, o operator) {
	o.run("topic", "create", "altered", "-p", "1", "-r", "1", "-c", "segment.ms=7200000", "-c", "retention.ms=7200000")
	o.pipe(numbered(10), "produce", "altered")
	alter := func(args ...string) []string { return append([]string{"topic", "alter", "altered"}, args...) }
	before := o.run("topic", "describe", "altered")
	says(t, o.run(alter("-c", "retention.ms=1", "-p", "3", "--dry-run")...), "topic altered retention.ms 7200000 1", "topic altered partitions 1 3", "dry run")
	says(t, o.run(alter("-r", "2", "--dry-run")...), "Move 1 partition")
	says(t, o.run("topic", "trim", "altered", "--before", "end", "--dry-run"), "altered-0 0 10 10 10")
	o.refuses("add --yes", alter("-c", "retention.ms=3600000")...)
	says(t, o.run("topic", "delete", "altered", "--purge", "--dry-run"), "would be deleted, with its 1 partition.")
	says(t, o.run("topic", "create", "unmade", "-p", "2", "-r", "1", "--dry-run"), "would be created: 2 partitions of 1 replica.")
	o.refuses("cannot be deleted: it does not exist", "topic", "delete", "unmade", "--dry-run")
	o.refuses("cannot be created", "topic", "create", "altered", "--dry-run")
	o.refuses("add --yes", alter("-c", "unclean.leader.election.enable=true")...)
	o.refuses("add --yes", alter("-c", "cleanup.policy=compact")...)
	says(t, o.exits(exitFailure, "y\n", "topic", "trim", "altered", "--before", "end"), "add --yes")
	o.refuses("retention.msec", alter("-c", "retention.msec=1", "-p", "3")...)
	o.refuses(`no setting "segment.msec"`, alter("--unset", "segment.msec")...)
	o.refuses("9 replicas need that many", alter("-r", "9")...)
	o.refuses("a command of their own", alter("-r", "2", "-p", "2")...)
	o.refuses("ends at offset 10", "topic", "trim", "altered", "--before", "11", "--yes")
	equal(t, "the topic after dry runs and refusals", o.run("topic", "describe", "altered"), before)

	says(t, o.run(alter("--unset", "segment.ms", "-c", "retention.ms=-1", "-p", "3", "--json")...), `"applied": true`, `"was": "7200000"`)
	o.pipe("x\n", "produce", "altered", "-p", "2")
	o.refuses("cannot be removed", alter("-p", "2")...)
	o.shows("retention.ms -1", "topic", "describe", "altered")
	o.refuses("add --yes", alter("--unset", "retention.ms")...)
	o.run(alter("-r", fmt.Sprint(len(o.Brokers)), "--yes")...)
	if len(o.Brokers) > 2 {
		says(t, o.run(alter("-r", "2", "--yes")...), "Delete 3 replicas.")
	}
	o.run(alter("-c", "retention.ms=3600000", "-c", "min.insync.replicas=2", "--yes")...)
	o.shows("min.insync.replicas 2", "topic", "describe", "altered")
	o.refuses("would refuse acks=all writes", alter("-r", "1", "--yes")...)

	says(t, o.run("topic", "trim", "altered", "--before", "-2", "--yes"), "altered-0 0 8 10 8", "altered-2 0 0 1 0")
	equal(t, "records", o.run("consume", "altered", "-e", "-p", "0"), strings.TrimPrefix(numbered(10), numbered(8)))
	equal(t, "settings to complete", o.run("__complete", "topic", "alter", "altered", "-c", "retention.m"), "retention.ms=\n:6\n")
}

func brokerSettings(t *testing.T, o operator) {
	const key = "num.replica.fetchers"
	says(t, o.run("settings", "set", key+"=2", "--dry-run"), "all brokers "+key+" - 2")
	says(t, o.run("settings", "list", key), "default 1")
	says(t, o.run("settings", "set", key+"=2", "--broker", "1,2"), "broker 1 "+key+" 1 2", "broker 2 ")
	o.shows(key+" 1,2 broker 2", "settings", "list")
	says(t, o.run("settings", "set", key+"=2"), "still wins", "--broker 1,2")
	o.run("settings", "unset", key, "--broker", "2")
	o.shows("cluster 2", "settings", "list", key, "--broker", "2")
	says(t, o.run("settings", "unset", "num.replica.fetcher"), "num.replica.fetcher is not set for all brokers.")
	o.refuses("log.dirs", "settings", "set", "log.dirs=/elsewhere")
	o.refuses("add --yes", "settings", "set", "log.retention.ms=1000")
	o.refuses("broker 9 is not running", "settings", "set", key+"=2", "--broker", "9")
	o.refuses(`no setting "nothing"`, "settings", "list", "nothing")
	o.run("settings", "log-level", "warn", "--broker", "2")
	says(t, o.run("settings", "log-level", "info", "--broker", "2"), "root WARN INFO")
}

func usersAndQuotas(t *testing.T, o operator) {
	says(t, o.run("user", "create", "carol", "--dry-run"), "user carol SCRAM-SHA-512 - a new password")
	o.refuses("the password is empty", "user", "create", "carol")
	o.pipe("first\n", "user", "create", "carol", "--iterations", "8192")
	o.pipe("first\n", "user", "create", "dave")
	equal(t, "a password in an error", strings.Contains(o.exits(exitFailure, "", "user", "create", "erin", secret), secret), false)
	o.refuses("exists already", "user", "create", "carol")
	o.refuses("does not exist", "user", "password", "erin")
	o.pipe("\uFEFF"+secret+"\r\n", "user", "password", "carol", "-m", "scram-sha-256")
	o.refuses("add --yes", "user", "delete", "dave")
	o.run("user", "delete", "dave", "--yes")
	equal(t, "users to complete", o.run("__complete", "user", "delete", "c")+o.run("__complete", "user", "delete", "d"), "carol\n:4\n:4\n")

	says(t, o.run("quota", "set", "--user", "carol", "producer_byte_rate=2MB", "request_percentage=50"), "user carol producer_byte_rate - 2000000")
	o.run("quota", "set", "--user", "carol", "--default-client-id", "consumer_byte_rate=1MiB")
	o.run("quota", "set", "--ip", "192.0.2.7", "connection_creation_rate=10")
	o.run("quota", "unset", "--user", "carol", "request_percentage")
	o.run("quota", "unset", "--user", "carol", "--dry-run")
	o.refuses("there is no quota", "quota", "set", "--user", "carol", "producer_rate=1")
	o.refuses("above 0", "quota", "set", "--user", "carol", "request_percentage=NaN")
	o.refuses("say whose", "quota", "unset")
	says(t, o.run("quota", "list"), "ip 192.0.2.7 connection_creation_rate 10\n")
	equal(t, "quotas", spaces.ReplaceAllString(o.run("quota", "list", "--user", "carol"), " "), "OF QUOTA VALUE\n"+
		"user carol producer_byte_rate 2000000\nuser carol, default client-id consumer_byte_rate 1048576\n")
	says(t, o.run("quota", "unset", "--user", "carol", "--default-client-id"), "consumer_byte_rate 1048576 -")
}

// carolsFile also names the brokers.
func (o operator) carolsFile(mechanism, password string) string {
	return harness.WriteFile(o.t, o.Dir, "carol-*.properties", fmt.Sprintf("bootstrap.servers=%s\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=%s\nsasl.jaas.config=%s\n",
		o.SecureBootstrap(), mechanism, harness.LoginJAAS(mechanism, "carol", password)))
}

func acls(t *testing.T, o operator) {
	asCarol := func(mechanism, password string, args ...string) []string {
		return append(args, "-b", o.SecureBootstrap(), "--command-config", o.carolsFile(mechanism, password))
	}
	o.run("acl", "allow", "carol", "--producer", "--topic", "alt", "--prefix", "--dry-run")
	says(t, o.exits(exitFailure, "x\n", asCarol("SCRAM-SHA-512", secret, "produce", "altered")...), "TOPIC_AUTHORIZATION_FAILED")
	says(t, o.run("acl", "allow", "carol", "--producer", "--topic", "alt", "--prefix"), "Add 3 ACLs")
	o.pipe("x\n", asCarol("SCRAM-SHA-256", secret, "produce", "altered", "-p", "1")...)
	o.refuses("SASL_AUTHENTICATION_FAILED", asCarol("SCRAM-SHA-512", "first", "topic", "list")...)
	o.refuses("CLUSTER_AUTHORIZATION_FAILED", asCarol("SCRAM-SHA-512", secret, "maintenance", "on", "1")...)

	o.run("acl", "allow", "carol", "--cluster", "-o", "describe")
	o.refuses("needs Alter on the cluster", asCarol("SCRAM-SHA-512", secret, "maintenance", "on", "1")...)
	o.run("acl", "allow", "User:bob", "--consumer", "--topic", "altered", "--group", "a,b")
	o.run("acl", "deny", "*", "-o", "delete", "--topic", "*", "--host", "::1")
	says(t, o.run("acl", "allow", "bob", "-o", "read", "--group", "a,b"), "Nothing to change.")
	equal(t, "ACLs that bear on carol and the topic", len(decode[[]any](t, o.run("acl", "list", "carol", "--topic", "altered", "--json"))), 4)

	o.refuses("is no pattern", "acl", "allow", "bob", "-o", "read", "--topic", "alt*")
	o.refuses("would match no topic", "acl", "deny", "bob", "-o", "read", "--topic", "a, b")
	o.refuses("not an IP address", "acl", "deny", "bob", "-o", "all", "--cluster", "--host", "192.0.2.0/24")
	o.refuses("or give --all", "acl", "delete", "--yes")
	o.refuses("--topic is empty", "acl", "delete", "carol", "--topic", "", "--yes")
	o.refuses("no ACL is exactly like that", "acl", "delete", "carol", "--topic", "altered", "--yes")
	o.refuses("add --yes", "acl", "delete", "bob")
	says(t, o.run("acl", "delete", "bob", "--yes"), "Delete 3 ACLs")
	says(t, o.run("acl", "delete", "--cluster", "--yes"), "Delete 1 ACL:")
}

func keysAndInternalTopics(t *testing.T, o operator) {
	o.run("topic", "create", "keyed", "-p", "2")
	for partition := range 2 {
		o.pipe(fmt.Sprintf("a:%d\nb:x\nab:y\n", partition), "produce", "keyed", "-K", ":", "-p", fmt.Sprint(partition))
	}
	equal(t, "records of a key", sortedLines(o.run("consume", "keyed", "-e", "--key", "a")), []string{"0\n", "1\n"})
	equal(t, "the first of them", o.run("consume", "keyed", "-n", "1", "-k", "ab"), "y\n")
	o.refuses("would commit past", "consume", "keyed", "-k", "a", "-g", "g")

	o.run("consume", "keyed", "-e", "-g", "old\u009b")
	decoded := o.run("consume", "__consumer_offsets", "-e", "--key", "old\u009b")
	says(t, decoded, `{"kind":"offset","group":"old\u009b","topic":"keyed","partition":1,"offset":3,`, `"protocol":"range"`, `"assigned":{"keyed":[0,1]}`)

	says(t, o.run("group", "delete", "old\u009b", "--dry-run", "--json"), `"result": "would be deleted"`)
	o.refuses("cannot be deleted: it does not exist", "group", "delete", "unmade", "--dry-run")
	o.run("group", "describe", "old\u009b")

	o.WaitFeatures(true)
	says(t, o.run("features", "off", "--dry-run"), "dry run") // the member below would fail without them
	member := o.Client(kgo.ConsumerGroup("new"), kgo.ConsumeTopics("keyed"), kgo.ClientID("fresh"), kgo.ServerSideBalancer())
	harness.Check(t, member.PollFetches(harness.Context(t)).Err())
	member.Close()
	decoded = o.run("consume", "__consumer_offsets", "-e", "--key", "new")
	says(t, decoded, `{"kind":"consumer-group","group":"new","group_epoch":`, `"client_id":"fresh"`, `"topics":["keyed"]`, `"assigned":{"keyed":[0,1]}`,
		`{"kind":"member","group":"new","serial":1,"deleted":true}`)
	equal(t, "another group's records", strings.Contains(decoded, `"old`), false)

	producer := o.Client(kgo.TransactionalID("copier"))
	harness.Check(t, producer.BeginTransaction())
	harness.Check(t, producer.ProduceSync(harness.Context(t), &kgo.Record{Topic: "keyed"}).FirstErr())
	says(t, o.run("consume", "__transaction_state", "-e", "--json"), `"decoded":{"kind":"transaction","transactional_id":"copier","state":"Ongoing"`, `"partitions":{"keyed":[`)
	harness.Check(t, producer.EndTransaction(harness.Context(t), kgo.TryAbort))

	folders, err := filepath.Glob(filepath.Join(filepath.Dir(o.Broker(1).PartitionDir("keyed", 0)), "__consumer_offsets-*"))
	harness.Check(t, err)
	says(t, o.run(append([]string{"dump", "--records"}, folders...)...), `{"kind":"consumer-group","group":"new"`)
	o.refuses("must not change", "topic", "alter", "__consumer_offsets", "-p", "7")
}

func profiles(t *testing.T, o operator) {
	file, nobody := filepath.Join(t.TempDir(), "klamm", "profiles.yaml"), fmt.Sprint("127.0.0.1:", harness.FreePort(t))
	// Every command here names a cluster one way or another, so none goes to the default addresses.
	run := func(want int, env string, args ...string) string {
		t.Helper()
		cmd := o.command("", args...)
		cmd.Env = append(strings.Fields(env), "KLAMM_PROFILES="+file)
		p := harness.Spawn(t, cmd)
		equal(t, fmt.Sprint("the exit status of ", args), exitStatus(p), want)
		return p.Stdout() + p.Stderr()
	}
	carol := o.carolsFile("SCRAM-SHA-512", secret)
	says(t, run(0, "", "status", "--command-config", carol), "1 topic,")
	run(0, "", "profile", "set", "carol", "--command-config", carol)
	run(0, "", "profile", "set", "open", "-b", o.Bootstrap())
	run(0, "", "profile", "set", "open", "-z", o.ZooKeeper.Connect())
	run(0, "", "profile", "use", "carol")
	run(0, "", "profile", "use", "open", "--dry-run")
	says(t, run(0, "", "profile", "list"), "carol yes - - "+carol, "open - "+o.Bootstrap())

	says(t, run(0, "", "status"), "1 topic,")
	says(t, run(exitFailure, "", "zk"), "profile carol names no ZooKeeper")
	says(t, run(0, "KLAMM_PROFILE=open", "zk", "/controller"), "is the controller")
	says(t, run(0, "KLAMM_BOOTSTRAP_SERVER="+nobody+" KLAMM_COMMAND_CONFIG="+carol, "topic", "list", "--profile", "open"), "keyed")
	// The open listener would refuse the current profile's login.
	says(t, run(0, "", "topic", "list", "-b", o.Bootstrap()), "keyed")
	says(t, run(0, "KLAMM_BOOTSTRAP_SERVER="+o.Bootstrap(), "topic", "list"), "keyed")
	says(t, run(exitFailure, "", "status", "--profile", "prod"), `no profile "prod"`, "carol, open")
	says(t, run(0, "", "__complete", "topic", "list", "--profile", ""), "carol\nopen\n")
	says(t, run(0, "", "profile", "delete", "carol", "--json"), `"current": ""`)
}

func supportBundle(t *testing.T, o operator) {
	const jaas = "listener.name.sasl_plaintext.plain.sasl.jaas.config"
	equal(t, "a secret in the answer", strings.Contains(o.run("settings", "set", "--broker", "3", jaas+"="+harness.LoginJAAS("PLAIN", "x", secret), "--json"), secret), false)
	log := harness.WriteFile(t, o.Dir, "*.log", o.Broker(1).Log()+"ssl.key.password = "+secret+"\n  user_x=\""+secret+"\";\nGET https://me:"+secret+"@host/?token="+secret+
		"\n-----BEGIN PRIVATE KEY-----\n"+secret+"\n-----END PRIVATE KEY-----\nthe last line\n")
	path := filepath.Join(t.TempDir(), "b.tar.gz")
	o.run("bundle", "-o", path, "--log", log)
	o.refuses("file exists", "bundle", "-o", path)
	files := unpack(t, path)
	for name, part := range map[string]string{
		"status.json": `"healthy": true`, "doctor.json": `"brokers": 3`, "settings.json": jaas, "acls.json": "User:carol", "users.json": "SCRAM-SHA-256",
		"quotas.json": "2000000", "znodes.json": "/config/users/carol", "log-dirs-2.json": "__consumer_offsets", "clients.json": "klamm", "contents.json": `"missing": []`,
	} {
		says(t, files[name], part)
	}
	says(t, fmt.Sprint(files), "klamm is starting", "the last line")
	for name, content := range files {
		for _, leak := range []string{"s3cret", harness.Password("alice"), "stored_key=", "encryptedPassword"} {
			if strings.Contains(content, leak) {
				t.Errorf("%s holds %q", name, leak)
			}
		}
	}

	path = filepath.Join(t.TempDir(), "b.tar.gz")
	o.refuses("the bundle is incomplete", "bundle", "-o", path, "--timeout", "1s", "-b", fmt.Sprint("127.0.0.1:", harness.FreePort(t)))
	says(t, unpack(t, path)["znodes.json"], "/brokers/topics/keyed")
}

func unpack(t *testing.T, path string) map[string]string {
	file, err := os.Open(path)
	harness.Check(t, err)
	defer file.Close()
	plain, err := gzip.NewReader(file)
	harness.Check(t, err)
	for files, archive := map[string]string{}, tar.NewReader(plain); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		harness.Check(t, err)
		content, err := io.ReadAll(archive)
		harness.Check(t, err)
		files[strings.TrimPrefix(header.Name, "klamm-bundle/")] = string(content)
	}
}
