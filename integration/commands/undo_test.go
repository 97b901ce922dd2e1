package commands

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/undo"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/integration/internal/harness"
)

func TestUndo(t *testing.T) {
	t.Parallel()
	each(t, map[string]func(*testing.T, clusters){
		"Kafka's tools delete a topic and reset a group": undoAfterKafkasTools,
		"groups of both protocols":                       undoInBothProtocols,
		"a deletion that waits for a broker":             undoWhileADeletionWaits,
		"a dead broker and a new topic of the name":      undeleteBesideADeadBroker,
		"a disk that has failed":                         undeleteBesideAFailedDisk,
		"rights, retention and erasure":                  undeleteOnOneBroker,
		"another kind of broker takes the log dir":       keptFoldersUnderOtherBrokers,
		"the offsets topic grows":                        growOffsetsTopic,
	}, newClusters(t))
}

// kept lists a broker's folders of a deleted topic, of any kind.
func kept(t *testing.T, b *harness.Broker, topic string) []string {
	folders, err := filepath.Glob(b.PartitionDir(topic, 0) + ".*")
	harness.Check(t, err)
	return folders
}

func (o operator) awaitErased(topic string) {
	o.t.Helper()
	harness.Eventually(o.t, "no folder of the deleted "+topic+" is left", func() error {
		for _, b := range o.Running() {
			if left := kept(o.t, b, topic); len(left) > 0 {
				return fmt.Errorf("there are %v", left)
			}
		}
		return nil
	})
}

func (o operator) awaitAbsent(path string) {
	o.t.Helper()
	harness.Eventually(o.t, path+" is gone", func() error {
		if _, err := o.ZooKeeper.Get(path); !errors.Is(err, harness.ErrNoNode) {
			return errors.Join(errors.New("it is there"), err)
		}
		return nil
	})
}

func (o operator) deletedTopics() []undo.Deleted {
	return decode[[]undo.Deleted](o.t, o.run("topic", "list", "--deleted", "--json"))
}

func (o operator) offsets(group, topic string) (offsets []int64) {
	o.t.Helper()
	// franz-go does not try another seed when it looks for a coordinator.
	fetched, err := kadm.NewClient(o.Client(kgo.SeedBrokers(o.Running()[0].Addr()))).FetchOffsets(harness.Context(o.t), group)
	harness.Check(o.t, errors.Join(err, fetched.Error()))
	for _, offset := range fetched.Sorted() {
		if offset.Topic == topic {
			offsets = append(offsets, offset.At)
		}
	}
	return offsets
}

func (o operator) values(topic string, partition int32) []string {
	return harness.Values(o.ReadAll(topic)[partition])
}

func (o operator) editZnode(edit func(conn *zk.Conn, chroot string) error) {
	o.t.Helper()
	_, chroot, _ := strings.Cut(o.ZooKeeper.Connect(), "/")
	harness.Check(o.t, o.ZooKeeper.Do(func(conn *zk.Conn) error { return edit(conn, "/"+chroot) }))
}

func undoAfterKafkasTools(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(3))
	o.CreateTopic("orders", 2, 3, "max.message.bytes=12345")
	o.Produce("orders", 0, harness.Numbered("a", 10)...)
	o.Produce("orders", 1, harness.Numbered("b", 10)...)
	o.run("group", "create", "billing", "--topic", "orders", "--to", "7")
	trimmed := kadm.Offsets{}
	trimmed.AddOffset("orders", 0, 2, -1)
	_, err := o.Admin().DeleteRecords(harness.Context(t), trimmed)
	harness.Check(t, err)
	open := o.Client(kgo.TransactionalID("open"), kgo.TransactionTimeout(10*time.Minute), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	harness.Check(t, open.BeginTransaction())
	harness.Check(t, open.ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders", Partition: 1, Value: []byte("never committed")}).FirstErr())
	o.Produce("orders", 1, "behind the transaction")

	o.Tool(harness.Kafka39, "kafka-topics", "--delete", "--topic", "orders")
	o.awaitAbsent("/consumers/billing")
	o.awaitAbsent("/brokers/topics/orders")
	o.Broker(1).Kill()
	o.Broker(1).Start()
	o.WaitHealthy()
	o.Controller().Restart()
	o.WaitHealthy()

	says(t, o.run("topic", "list", "--deleted"), "orders ", " 2 20 ", "whole")
	says(t, o.run("__complete", "topic", "undelete", "or"), "orders\n")
	says(t, o.run("topic", "undelete", "orders", "--dry-run"), "Would bring back topic orders: 2 partitions", "1 group", "dry run")
	o.refuses("does not exist", "topic", "describe", "orders")
	back := decode[undo.Undeleted](t, o.run("topic", "undelete", "orders", "--json"))
	equal(t, "groups and aborted transactions", []int{back.Groups, back.AbortedTransactions}, []int{1, 1})
	o.WaitHealthy("orders")
	o.Produce("orders", 0, "after")
	equal(t, "deleted topics", len(o.deletedTopics()), 0)
	o.WaitVerified("orders")

	want := slices.Concat(harness.Numbered("a", 10)[2:], harness.Numbered("b", 10), []string{"after", "behind the transaction"})
	read := o.Tool(harness.Kafka39, "kafka-console-consumer", "--topic", "orders", "--from-beginning", "--isolation-level", "read_committed", "--max-messages", fmt.Sprint(len(want)))
	equal(t, "records", sortedLines(read), sortedLines(strings.Join(want, "\n")+"\n"))
	says(t, o.Tool(harness.Kafka39, "kafka-topics", "--describe", "--topic", "orders"), "max.message.bytes=12345", "ReplicationFactor: 3")
	equal(t, "offsets", o.offsets("billing", "orders"), []int64{7, 7})

	o.Tool(harness.Kafka39, "kafka-consumer-groups", "--group", "billing", "--all-topics", "--reset-offsets", "--to-latest", "--execute")
	o.refuses("without --to", "group", "seek", "billing", "--undo", "--to", "start")
	says(t, o.run("group", "seek", "billing", "--undo", "--dry-run"), "by the client adminclient-", "orders 0 11 11 7", "dry run")
	coordinators := o.Admin().FindGroupCoordinators(harness.Context(t), "billing")
	harness.Check(t, coordinators.Error())
	o.Broker(coordinators["billing"].NodeID).Kill()
	o.WaitHealthy()
	o.run("group", "seek", "billing", "--undo")
	says(t, o.Tool(harness.Kafka39, "kafka-consumer-groups", "--group", "billing", "--describe"), "billing orders 0 7 11 4", "billing orders 1 7 13 6")

	// Two edits are one reset, also if a fetch comes between them.
	for partition := range 2 {
		o.editZnode(func(conn *zk.Conn, chroot string) error {
			_, err := conn.Set(fmt.Sprint(chroot, "/consumers/billing/offsets/orders/", partition), []byte("3"), -1)
			return err
		})
		if partition == 0 {
			equal(t, "offsets after an edit", o.offsets("billing", "orders"), []int64{3, 7})
		}
	}
	says(t, o.run("group", "seek", "billing", "--undo"), "an edit in ZooKeeper")
	equal(t, "offsets after the edits were undone", o.offsets("billing", "orders"), []int64{7, 7})
}

func undoInBothProtocols(t *testing.T, shared clusters) {
	cluster := klamms(1)
	cluster.Settings = map[string]string{"group.consumer.heartbeat.interval.ms": "50", "group.consumer.min.heartbeat.interval.ms": "50"}
	o := shared.start(t, cluster)
	o.WaitFeatures(true)
	o.CreateTopic("orders", 1, 1)
	o.Produce("orders", 0, harness.Numbered("a", 5)...)
	for group, options := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
		consume := func(want int64) *kgo.Client {
			consumer := o.Client(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())...)
			fetches := consumer.PollRecords(harness.Context(t), 1)
			harness.Check(t, fetches.Err())
			equal(t, "where "+group+" goes on", fetches.Records()[0].Offset, want)
			harness.Check(t, consumer.CommitRecords(harness.Context(t), fetches.Records()...))
			return consumer
		}
		consume(0).Close()
		list := kmsg.NewPtrListGroupsRequest()
		list.TypesFilter = []string{group}
		listed, err := list.RequestWith(harness.Context(t), o.Client())
		harness.Check(t, err)
		equal(t, "groups of the type "+group, len(listed.Groups), 1)
		o.refuses("no reset of group", "group", "seek", group, "--undo")

		o.run("group", "seek", group, "--to", "3")
		member := consume(3)
		o.refuses("stop its consumers first", "group", "seek", group, "--undo")
		member.Close()
		says(t, o.run("group", "seek", group, "--undo"), "by the client klamm at ", "orders 0 3 4 1")
		consume(1).Close()
	}
	o.run("topic", "delete", "orders", "--yes")
	says(t, o.run("topic", "undelete", "orders"), "2 groups")
	equal(t, "offsets", [][]int64{o.offsets("classic", "orders"), o.offsets("consumer", "orders")}, [][]int64{{2}, {2}})
}

func undeleteBesideADeadBroker(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(3))
	o.WaitFeatures(true)
	others := o.Others(o.Controller())
	stale, dead, controller := others[0], others[1], o.Controller()
	o.CreateTopicOn("orders", [][]int32{{dead.ID, controller.ID, stale.ID}})
	o.CreateTopicOn("audit", [][]int32{{stale.ID, dead.ID}})
	o.CreateTopicOn("accepted", [][]int32{{stale.ID, dead.ID}})
	o.run("group", "create", "billing", "--topic", "orders")
	for _, topic := range []string{"orders", "audit", "accepted"} {
		o.Produce(topic, 0, "old 1")
	}
	o.run("group", "seek", "billing", "--to", "end")

	// Of audit and accepted, only the broker that dies has everything.
	stale.Stop()
	for _, topic := range []string{"orders", "audit", "accepted"} {
		o.Produce(topic, 0, "old 2")
	}
	dead.Kill()
	dead.WaitUnregistered()
	stale.Start()
	o.WaitHealthy("orders", "__consumer_offsets")
	for _, topic := range []string{"orders", "audit", "accepted"} {
		o.editZnode(func(conn *zk.Conn, chroot string) error {
			_, err := conn.Create(chroot+"/admin/delete_topics/"+topic, nil, 0, zk.WorldACL(zk.PermAll))
			return err
		})
		o.awaitAbsent("/brokers/topics/" + topic)
	}
	o.CreateTopicOn("orders", [][]int32{{controller.ID, stale.ID, dead.ID}})
	o.Produce("orders", 0, "new")

	o.refuses("a topic named orders exists", "topic", "undelete", "orders")
	says(t, o.run("topic", "undelete", "orders", "--as", "orders-old"), "as orders-old", fmt.Sprintf("anew: %d.", dead.ID))
	equal(t, "old offsets", o.offsets("billing", "orders-old"), []int64{1})
	equal(t, "new offsets", len(o.offsets("billing", "orders")), 0)
	o.refuses(fmt.Sprintf("may be on broker %d, which does not answer; the best, on broker %d, ends before offset 1", dead.ID, stale.ID), "topic", "undelete", "audit")
	says(t, o.run("topic", "undelete", "accepted", "--accept-loss"), "Committed records may be missing from 1 partition")
	equal(t, "what was accepted", o.values("accepted", 0), []string{"old 1"})

	dead.Start()
	o.run("topic", "undelete", "audit")
	o.run("topic", "undelete", "accepted", "--as", "whole")
	o.WaitHealthy()
	for topic, want := range map[string][]string{
		"orders": {"new"}, "orders-old": {"old 1", "old 2"}, "audit": {"old 1", "old 2"}, "accepted": {"old 1"}, "whole": {"old 1", "old 2"},
	} {
		equal(t, topic, o.values(topic, 0), want)
		o.awaitErased(topic)
	}
	o.WaitVerified("orders", "orders-old", "audit", "accepted", "whole")
	says(t, o.run("status"), "Healthy.")
}

func undeleteBesideAFailedDisk(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(2))
	b := o.Broker(1)
	b.Settings["log.dirs"] = b.DataDir + "," + b.DataDir + "2"
	b.Restart()
	o.WaitForBrokers()
	o.CreateTopicOn("orders", [][]int32{{b.ID}})
	o.Produce("orders", 0, "old")
	o.run("topic", "delete", "orders", "--yes")
	folders, err := filepath.Glob(b.DataDir + "*/orders-0.*")
	harness.Check(t, err)
	disk := filepath.Dir(folders[0])
	harness.Check(t, os.Rename(disk, disk+".gone"))
	harness.Eventually(t, "the log dir is offline", func() error {
		if o.deletedTopics()[0].Incomplete == 0 {
			return errors.New("its replica still counts")
		}
		return nil
	})
	o.refuses("may be on broker 1, which cannot read", "topic", "undelete", "orders")
	o.run("topic", "undelete", "orders", "--as", "empty", "--accept-loss")
	o.Produce("empty", 0, "new")

	b.Stop()
	harness.Check(t, os.Rename(disk+".gone", disk))
	b.Start()
	o.WaitForBrokers()
	o.run("topic", "undelete", "orders")
	equal(t, "records", o.values("orders", 0), []string{"old"})
}

func undoWhileADeletionWaits(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(2))
	o.run("features", "off")
	for _, topic := range []string{"purged", "wanted"} {
		o.CreateTopic(topic, 1, 2)
		o.Produce(topic, 0, "old")
	}
	o.Broker(2).Stop()
	o.WaitForBrokers()
	o.run("topic", "delete", "wanted", "--yes")
	says(t, o.run("topic", "delete", "purged", "--purge", "--yes"), "only when they and their disks answer again: 2.")
	o.Broker(1).Restart() // a new controller begins both deletions again
	o.Broker(2).Start()
	o.awaitAbsent("/brokers/topics/purged")
	o.awaitErased("purged")
	o.run("topic", "undelete", "wanted")
	equal(t, "records", o.values("wanted", 0), []string{"old"})
	equal(t, "deleted topics", len(o.deletedTopics()), 0)
}

func undeleteOnOneBroker(t *testing.T, shared clusters) {
	options := klamms(1)
	options.Security = &harness.Security{Protocol: "SASL_PLAINTEXT", Beside: true}
	options.Settings = map[string]string{
		"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer", "super.users": "User:ANONYMOUS", "log.retention.check.interval.ms": "50",
	}
	o := shared.start(t, options)
	b := o.Broker(1)
	o.CreateTopic("secret", 1, 1)
	o.Produce("secret", 0, "first")
	o.run("topic", "delete", "secret", "--yes")

	// Alice is given the name only after the deletion.
	_, err := o.Admin().CreateACLs(harness.Context(t), kadm.NewACLs().Allow("User:alice").AllowHosts().Topics("secret", "hers").
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpAll))
	harness.Check(t, err)
	as := func(user string, args ...string) []string {
		return append(args, "-b", o.SecureBootstrap(), "--command-config", o.ClientFile(user))
	}
	o.refuses("ALTER on the cluster", as("alice", "topic", "undelete", "secret", "--as", "hers")...)
	o.refuses("ALTER on the cluster", as("alice", "topic", "undelete", "secret")...)
	o.refuses("DELETE on this topic", as("bob", "topic", "purge", "secret", "--yes")...)
	says(t, o.run(as("bob", "topic", "list", "--deleted")...), "No deleted topic")
	says(t, o.run(as("alice", "topic", "list", "--deleted")...), "secret")
	step := kmsg.NewPtrCreateTopicsRequest()
	tagged.UndeleteStep.SetJSON(&step.UnknownTags, map[string]string{"kind": "survey"})
	answer, err := step.RequestWith(harness.Context(t), o.Client(o.As("alice")...).Broker(1))
	harness.Check(t, err)
	says(t, string(tagged.UndeleteStep.Bytes(&answer.UnknownTags)), "CLUSTER_ACTION on the cluster")

	o.CreateTopic("secret", 1, 1)
	o.Produce("secret", 0, "second")
	o.run("topic", "delete", "secret", "--yes")
	o.refuses("2 deleted topics had that name", "topic", "undelete", "secret")
	o.refuses("is not a topic id", "topic", "undelete", "secret", "--id", "1")
	first := o.deletedTopics()[1].ID.String()
	o.refuses("reserved", "topic", "undelete", "secret", "--id="+first, "--as", "__consumer_offsets")
	o.run("topic", "undelete", "secret", "--id="+first)
	equal(t, "the first of two", o.values("secret", 0), []string{"first"})

	o.refuses("add --yes", "topic", "delete", "secret", "--purge")
	says(t, o.run("topic", "delete", "secret", "--purge", "--yes"), "purged")
	equal(t, "folders after one of two was purged", len(kept(t, b, "secret")), 1)
	o.refuses("add --yes", "topic", "purge", "secret")
	says(t, o.run("topic", "purge", "secret", "--dry-run"), "dry run")
	says(t, o.run("topic", "purge", "secret", "--yes"), "Purged topic secret")
	equal(t, "folders after a purge", len(kept(t, b, "secret")), 0)
	b.WaitForLog(`"action":"topic.undelete","resource":"secret","old":null,"new":{"from":{"topic":"secret","id":"` + first)
	b.WaitForLog(`"action":"topic.purge","resource":"secret","old":{"topic":"secret"`)
	o.refuses("no such deleted topic", "topic", "undelete", "secret")

	o.CreateTopic("brief", 1, 1, "file.delete.delay.ms=200")
	o.run("topic", "delete", "brief", "--yes")
	o.awaitErased("brief")
	equal(t, "deleted topics", len(o.deletedTopics()), 0)

	// A record grows too old while its topic is deleted. The clock topic shows when retention has run since.
	age := func(topic string, left time.Duration) {
		record := &kgo.Record{Topic: topic, Value: []byte("old"), Timestamp: time.Now().Add(left - time.Hour)}
		harness.Check(t, o.Client().ProduceSync(harness.Context(t), record).FirstErr())
	}
	awaitStart := func(topic string, want int64) {
		harness.Eventually(t, "retention in "+topic, func() error {
			if start := o.StartOffsets(topic)[0]; start != want {
				return fmt.Errorf("it starts at %d", start)
			}
			return nil
		})
	}
	o.CreateTopic("clock", 1, 1, "retention.ms=3600000")
	o.CreateTopic("aging", 1, 1, "retention.ms=-1")
	age("aging", 0)
	o.run("group", "create", "readers", "--topic", "aging")
	b.Stop()
	o.editZnode(func(conn *zk.Conn, chroot string) error {
		_, err := conn.Multi(
			&zk.SetDataRequest{Path: chroot + "/config/topics/aging", Data: []byte(`{"version":1,"config":{"retention.ms":"3600000"}}`), Version: -1},
			&zk.CreateRequest{Path: chroot + "/admin/delete_topics/aging", Acl: zk.WorldACL(zk.PermAll)})
		return err
	})
	b.Start()
	// The broker hears of that deletion before it coordinates any group.
	says(t, o.run("topic", "undelete", "aging"), "the offsets of 1 group")
	b.Restart()
	o.WaitHealthy()
	for round := range int64(2) {
		age("clock", 0)
		awaitStart("clock", round+1)
	}
	equal(t, "records older than the retention", o.values("aging", 0), []string{"old"})
	_, err = o.Admin().AlterTopicConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "retention.ms", Value: new("60000")}}, "aging")
	harness.Check(t, err)
	awaitStart("aging", 1)
}

func keptFoldersUnderOtherBrokers(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(1))
	b := o.Broker(1)
	for _, kind := range []harness.Kind{harness.Released, harness.Java} {
		topic := "for-" + string(kind)
		o.CreateTopic(topic, 1, 1)
		o.Produce(topic, 0, "old")
		o.run("topic", "delete", topic, "--yes")
		o.CreateTopic(topic, 1, 1)
		o.Produce(topic, 0, "new")
		_, err := os.Stat(filepath.Join(kept(t, b, topic)[0], "klamm.kept"))
		harness.Check(t, err)

		b.Settings["log.segment.delete.delay.ms"], b.Settings["log.initial.task.delay.ms"] = "0", "0"
		b.Swap(kind)
		o.WaitHealthy()
		equal(t, "records", o.values(topic, 0), []string{"new"})
		o.awaitErased(topic)
		o.refuses("keeps no deleted topics", "topic", "undelete", topic, "--as", "other")
		if kind == harness.Released {
			delete(b.Settings, "log.segment.delete.delay.ms")
			b.Swap(harness.Klamm)
			o.refuses("would come back empty", "topic", "undelete", topic, "--as", "other")
		}
	}
}

func growOffsetsTopic(t *testing.T, shared clusters) {
	options := klamms(2)
	options.Settings = map[string]string{"offsets.topic.num.partitions": "2", "offsets.topic.replication.factor": "2"}
	o := shared.start(t, options)
	o.CreateTopic("orders", 1, 2)
	o.Produce("orders", 0, "first")
	groups := slices.Sorted(slices.Values(harness.Numbered("group", 12)))
	admin, first := o.Admin(), kadm.Offsets{}
	first.AddOffset("orders", 0, 1, -1)
	for _, group := range groups {
		harness.Check(t, admin.CommitAllOffsets(harness.Context(t), group, first))
	}
	listed := func() (all []string) {
		harness.Eventually(t, "every broker lists its groups", func() error {
			all = nil
			for _, b := range o.Brokers {
				response, err := b.Request(harness.Context(t), kmsg.NewPtrListGroupsRequest())
				if err != nil || response.(*kmsg.ListGroupsResponse).ErrorCode != 0 {
					return errors.Join(errors.New("one is loading"), err)
				}
				for _, g := range response.(*kmsg.ListGroupsResponse).Groups {
					all = append(all, g.Group)
				}
			}
			return nil
		})
		return slices.Sorted(slices.Values(all))
	}

	_, err := admin.UpdatePartitions(harness.Context(t), 7, "__consumer_offsets")
	harness.Check(t, err)
	o.WaitForPartitions("__consumer_offsets", 7)
	o.WaitHealthy()
	equal(t, "groups after the growth", listed(), groups)
	for _, b := range o.Brokers {
		b.Restart()
		o.WaitHealthy()
	}
	equal(t, "groups after a restart", listed(), groups)
	o.run(append([]string{"group", "delete", "--yes"}, groups[1:]...)...)
	equal(t, "groups after a deletion", listed(), groups[:1])
	equal(t, "offsets", o.offsets(groups[0], "orders"), []int64{1})
}
