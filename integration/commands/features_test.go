package commands

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	featuresZnode = "/klamm/features"
	bothAreOff    = "group.version and transaction.version are off: "
)

func TestFeatures(t *testing.T) {
	t.Parallel()
	each(t, map[string]func(*testing.T, clusters){
		"switching":              switchFeatures,
		"every broker counts":    everyBrokerCounts,
		"what uses them":         featureUsers,
		"ZooKeeper refuses":      featuresNotRecorded,
		"ZooKeeper in trouble":   featuresOutliveZooKeeper,
		"Kafka's way to do that": updateFeatures,
	}, newClusters(t))
}

// featureEpoch wants every running broker to have the features on, or off, right now, and in one epoch.
func (o operator) featureEpoch(on bool) (epoch int64) {
	o.t.Helper()
	for _, b := range o.Running() {
		state, err := b.Features()
		harness.Check(o.t, err)
		if len(state.Finalized) == 2 != on || len(state.Finalized) == 1 || epoch != 0 && state.Epoch != epoch {
			o.t.Fatalf("%s has %+v, where on is %t and another has the epoch %d", b, state, on, epoch)
		}
		epoch = state.Epoch
	}
	return epoch
}

func (o operator) awaitFeatures(text string) {
	o.t.Helper()
	harness.Eventually(o.t, "klamm features says "+text, func() error {
		if output, status := o.Klamm("features"); status != 0 || !strings.Contains(spaces.ReplaceAllString(output, " "), text) {
			return fmt.Errorf("it ends with %d:\n%s", status, output)
		}
		return nil
	})
}

func switchFeatures(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(2))
	o.CreateTopic("orders", 1, 2)
	says(t, o.run("features"), "group.version on 1 0 groups", "transaction.version on 2 0 transactional ids")
	first := o.featureEpoch(true)
	for _, b := range o.Brokers {
		b.Restart()
	}
	equal(t, "the epoch after a rolling restart", o.featureEpoch(true), first)
	o.WaitHealthy()

	says(t, o.run("features", "off"), "group.version off 0", bothAreOff+"switched off by an operator.")
	second := o.featureEpoch(false)
	says(t, o.run("status"), bothAreOff+"switched off", "Healthy.")
	says(t, o.run(doctor()...), "Note: "+bothAreOff+"switched off", "Nothing wrong")
	says(t, o.run("zk", featuresZnode), "group.version is off, transaction.version is off")
	o.Broker(1).Restart()
	equal(t, "the epoch after a restart", o.featureEpoch(false), second)

	o.Broker(2).Stop()
	o.WaitForBrokers()
	type listing struct {
		Features []struct {
			Name      string
			On        bool
			Obstacles map[string]bool
		}
	}
	equal(t, "features", fmt.Sprint(decode[listing](t, o.run("features", "auto", "group.version", "--json"))),
		"{[{group.version true map[]} {transaction.version false map[switched_off:true]}]}")
	o.run("features", "auto")
	if third := o.featureEpoch(true); first >= second || second >= third {
		t.Errorf("the epochs are %d, %d and %d", first, second, third)
	}
	kafkas, err := o.ZooKeeper.Get("/feature")
	harness.Check(t, err)
	says(t, kafkas, `"features":{}`)

	o.refuses(`no feature "share.version", only group.version and transaction.version`, "features", "off", "share.version")
	o.refuses(`no command "on", only auto, off`, "features", "on")
	says(t, o.run("__complete", "features", "off", "group.version", ""), "transaction.version\n")
}

func everyBrokerCounts(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(3))
	o.CreateTopicOn("orders", [][]int32{{1, 3}})
	o.CreateTopicOn("scratch", [][]int32{{3}})
	const unknown = bothAreOff + "broker 3 is down, has replicas and may be Java or an older klamm."
	other := o.Broker(3)
	other.Swap(harness.Released)
	o.awaitFeatures(bothAreOff + "broker 3 runs an older klamm.")
	o.WaitHealthy()
	o.Produce("orders", 0, "a")
	for _, group := range []string{"a", "b", "c"} { // one has the first release for its coordinator
		consumer := o.Client(kgo.SeedBrokers(o.Broker(1).Addr()), kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.ServerSideBalancer())
		harness.Check(t, consumer.PollFetches(harness.Context(t)).Err())
		consumer.Close()
	}
	other.Stop()
	o.awaitFeatures(unknown)
	other.Kind = harness.Klamm
	other.Start()
	o.WaitFeatures(true)
	o.WaitHealthy()

	// The first release runs while no other broker is there to see it.
	for _, b := range slices.Backward(o.Brokers) {
		b.Stop()
	}
	other.Kind = harness.Released
	other.Start()
	says(t, o.run("features"), "Every feature is off")
	o.refuses("no running broker is a klamm that has features", "features", "off")
	other.Stop()
	o.Broker(1).Start()
	o.featureEpoch(false)
	o.Broker(2).Start()
	o.awaitFeatures(unknown)

	o.WaitHealthy("orders", "__consumer_offsets")
	var moves kadm.AlterPartitionAssignmentsReq
	moves.Assign("orders", 0, []int32{1, 2})
	for partition := range int32(3) {
		moves.Assign("__consumer_offsets", partition, []int32{1, 2})
	}
	_, err := o.Admin().AlterPartitionAssignments(harness.Context(t), moves)
	harness.Check(t, err)
	o.WaitForISR("orders", 0, o.Broker(1), o.Broker(2))
	o.awaitFeatures(unknown)
	_, err = o.Controller().Request(harness.Context(t), &kmsg.DeleteTopicsRequest{Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("scratch")}}})
	harness.Check(t, err)
	o.WaitFeatures(true)
}

func featureUsers(t *testing.T, shared clusters) {
	options := klamms(1)
	options.Security = &harness.Security{Protocol: "SASL_PLAINTEXT", Beside: true}
	options.Settings = map[string]string{"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer", "super.users": "User:ANONYMOUS"}
	o := shared.start(t, options)
	o.CreateTopic("orders", 1, 1)
	transact := func() {
		producer := o.Client(kgo.TransactionalID("writer"))
		defer producer.Close()
		harness.Check(t, producer.Ping(harness.Context(t)))
		harness.Check(t, producer.BeginTransaction())
		harness.Check(t, producer.ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders"}).FirstErr())
		harness.Check(t, producer.EndTransaction(harness.Context(t), kgo.TryCommit))
	}
	transact()
	o.run("consume", "orders", "-g", "classic", "-e")
	consumer := o.Client(kgo.ConsumerGroup("modern"), kgo.ConsumeTopics("orders"), kgo.ServerSideBalancer())
	harness.Check(t, consumer.PollFetches(harness.Context(t)).Err())
	says(t, o.run("features"), "on 1 1 group (modern)", "on 2 1 transactional id (writer)")
	o.refuses("the consumers of 1 group (modern) would fail", "features", "off")

	alice := func(args ...string) []string {
		return append(args, "-b", o.SecureBootstrap(), "--command-config", o.ClientFile("alice"))
	}
	o.refuses("CLUSTER_AUTHORIZATION_FAILED", alice("features")...)
	acls := kadm.NewACLs().Allow("User:alice").AllowHosts().Clusters().ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpDescribe)
	_, err := o.Admin().CreateACLs(harness.Context(t), acls)
	harness.Check(t, err)
	says(t, o.run(alice("features")...), "1 transactional id (1 hidden by ACLs)")
	o.refuses("CLUSTER_AUTHORIZATION_FAILED", alice("features", "off", "--force")...)
	o.featureEpoch(true)

	consumer.Close()
	says(t, o.exits(exitTrouble, "", "features", "off", "--timeout", "1s"), "off 0 0 groups", "off 0 1 transactional id (writer)", "transaction.version is still in use")
	says(t, o.run(doctor()...), "Note: transaction.version is off, and 1 application may still be using it")
	transact()
	says(t, o.run("features", "off"), "off 0 0 transactional ids")
}

func featuresNotRecorded(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(1))
	permit := func(permissions int32) {
		harness.Check(t, o.ZooKeeper.Do(func(conn *zk.Conn) error {
			_, chroot, _ := strings.Cut(o.ZooKeeper.Connect(), "/")
			_, err := conn.SetACL("/"+chroot+featuresZnode, zk.WorldACL(permissions), -1)
			return err
		}))
	}
	permit(zk.PermRead | zk.PermAdmin)
	o.refuses(featuresZnode, "features", "off")
	o.featureEpoch(true)

	older := o.Add(harness.Released)
	older.Start()
	o.WaitFeatures(false)
	o.Broker(1).Restart()
	o.WaitForBrokers()
	o.WaitFeatures(false)
	says(t, o.exits(exitTrouble, "", doctor()...), "features-not-recorded: broker 1")
	older.Stop()
	permit(zk.PermAll)
	o.awaitFeatures("group.version on")
}

func featuresOutliveZooKeeper(t *testing.T, _ clusters) {
	options := klamms(2)
	options.Settings = map[string]string{"zookeeper.session.timeout.ms": "4000", "zookeeper.connection.timeout.ms": "120000"}
	o := operator{harness.Start(t, options), t}
	o.CreateTopic("orders", 1, 2)
	whileOn := o.ZooKeeper.Copy()
	o.CreateTopic("later", 1, 2) // a write of the controller's, by which brokers notice the rewind even in a new session
	o.run("features", "off")
	epoch := o.featureEpoch(false)
	wantRisen := func(on bool) {
		t.Helper()
		harness.Eventually(t, "the epoch rises", func() error {
			var record struct{ Epoch int64 }
			if err := o.ZooKeeper.GetJSON(featuresZnode, &record); err != nil || record.Epoch <= epoch {
				return fmt.Errorf("it was %d and is %d (%w)", epoch, record.Epoch, err)
			}
			return nil
		})
		o.awaitFeatures("FEATURE")
		epoch = o.featureEpoch(on)
	}

	// Running brokers remember the switch.
	harness.Check(t, o.ZooKeeper.Do(func(conn *zk.Conn) error { return conn.Delete(featuresZnode, -1) }))
	harness.Eventually(t, "the record is back", func() error {
		_, err := o.ZooKeeper.Get(featuresZnode)
		return err
	})
	equal(t, "the epoch", o.featureEpoch(false), epoch)
	o.ZooKeeper.Rewind(whileOn)
	wantRisen(false)

	o.run("features", "auto")
	epoch = o.featureEpoch(true)
	backup := filepath.Join(o.Dir, "backup.json.gz")
	o.run("zk", "backup", backup)
	o.ZooKeeper.KillAll()
	says(t, o.run("features"), "group.version on")
	o.refuses("may or may not have been recorded", "features", "off", "--timeout", "1s")
	equal(t, "the epoch without ZooKeeper", o.featureEpoch(true), epoch)

	for _, b := range o.Brokers {
		b.Kill()
	}
	o.ZooKeeper.Wipe()
	o.run("zk", "restore", backup)
	o.Broker(1).Start()
	wantRisen(true)
	log, err := os.ReadFile(o.Broker(1).LogPath())
	harness.Check(t, err)
	equal(t, "times that a feature went off", strings.Count(string(log), "the feature has gone off"), 2)
}

func updateFeatures(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(1))
	update := func(level int16, upgradeType int8, dryRun bool, want error) {
		t.Helper()
		request := &kmsg.UpdateFeaturesRequest{TimeoutMillis: 60_000, ValidateOnly: dryRun}
		for _, name := range []string{"group.version", "transaction.version"} {
			request.FeatureUpdates = append(request.FeatureUpdates, kmsg.UpdateFeaturesRequestFeatureUpdate{Feature: name, MaxVersionLevel: level, UpgradeType: upgradeType})
			level *= 2
		}
		response, err := o.Broker(1).Request(harness.Context(t), request)
		harness.Check(t, err)
		var got []error
		for _, result := range response.(*kmsg.UpdateFeaturesResponse).Results {
			got = append(got, kerr.ErrorForCode(result.ErrorCode))
		}
		equal(t, "results", got, []error{want, want})
	}
	const upgrade, downgrade = 1, 2
	update(0, upgrade, false, kerr.InvalidUpdateVersion)
	update(0, 9, false, kerr.InvalidUpdateVersion)
	update(3, upgrade, false, kerr.InvalidUpdateVersion)
	update(0, downgrade, true, nil)
	o.featureEpoch(true)
	update(0, downgrade, false, nil)
	o.featureEpoch(false)

	older := o.Add(harness.Released)
	older.Start()
	o.awaitFeatures("broker 2 runs an older klamm")
	update(1, upgrade, false, kerr.InvalidUpdateVersion)
	older.Stop()
	o.awaitFeatures("switched off by an operator.")
	update(1, upgrade, false, nil)
	o.featureEpoch(true)
}
