package admin

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCode(t *testing.T, what string, err error, want *kerr.Error) {
	t.Helper()
	if err == nil || errcode.Kafka(err) != want {
		t.Errorf("%s: got %v, want %s", what, err, want.Message)
	}
}

func load(t *testing.T, overrides ...string) *settings.Settings {
	s, _, err := settings.Load("", nil, append(overrides, "zookeeper.connect=127.0.0.1:1", "log.dirs=/data", "listeners=PLAINTEXT://127.0.0.1:0"))
	must(t, err)
	return s
}

// cluster has the live brokers 1 to live, and the topic "a.b" on broker 1 and those that are down.
func cluster(live int32, down ...int32) *metadata.Cache {
	request := &kmsg.UpdateMetadataRequest{TopicStates: []kmsg.UpdateMetadataRequestTopicState{{
		Topic: "a.b", PartitionStates: []kmsg.UpdateMetadataRequestTopicPartition{{Leader: 1, Replicas: append([]int32{1}, down...), OfflineReplicas: down}},
	}}}
	for id := range live {
		request.LiveBrokers = append(request.LiveBrokers, kmsg.UpdateMetadataRequestLiveBroker{ID: id + 1})
	}
	cache := metadata.NewCache()
	cache.Update(request)
	return cache
}

func TestDefaultPlacement(t *testing.T) {
	for name, c := range map[string]struct {
		cluster *metadata.Cache
		setting []string
		want    []int32 // nil for a refusal
	}{
		"one broker":                     {cluster(1), nil, []int32{1}},
		"three brokers":                  {cluster(3), nil, []int32{1, 2, 3}},
		"one of three is down":           {cluster(2, 3), nil, []int32{1, 2, 3}},
		"enough without the one down":    {cluster(3, 4), nil, []int32{1, 2, 3}},
		"a chosen factor needs them all": {cluster(2, 3), []string{"default.replication.factor=3"}, nil},
	} {
		image := c.cluster.Image()
		assignment, err := assign(image, load(t, c.setting...), NewTopic{Partitions: 6, ReplicationFactor: Default})
		if c.want == nil {
			wantCode(t, name, err, kerr.InvalidReplicationFactor)
			continue
		}
		must(t, err)
		leads := map[int32]int{}
		for _, replicas := range assignment {
			leads[replicas[0]]++
			if !slices.Equal(slices.Sorted(slices.Values(replicas)), c.want) {
				t.Errorf("%s: a partition is on %v, want %v", name, replicas, c.want)
			}
		}
		for _, b := range image.Brokers {
			if leads[b.ID] != 6/len(image.Brokers) {
				t.Errorf("%s: the leaderships are %v", name, leads)
			}
		}
	}
}

func TestTheLogLevelChangesAtOnce(t *testing.T) {
	var out bytes.Buffer
	c := &Configs{BrokerID: 1, LogLevel: new(LogLevel)}
	logger, loggers := c.LogLevel.Attach(zerolog.New(&out).Level(zerolog.InfoLevel)), Resource{kmsg.ConfigResourceTypeBrokerLogger, "1"}
	must(t, c.Alter(t.Context(), loggers, []Change{set("root", "DEBUG")}, false, true))
	wantCode(t, "an unknown level", c.Alter(t.Context(), loggers, []Change{set("root", "LOUD")}, false, false), kerr.InvalidConfig)
	wantCode(t, "an unknown logger", c.Alter(t.Context(), loggers, []Change{set("kafka", "DEBUG")}, false, false), kerr.InvalidConfig)
	logger.Debug().Msg("before")
	must(t, c.Alter(t.Context(), loggers, []Change{set("root", "DEBUG")}, false, false))
	logger.Debug().Msg("after")
	if got := out.String(); strings.Contains(got, "before") || !strings.Contains(got, "after") {
		t.Errorf("the log is %q", got)
	}
}

func set(name, value string) Change { return Change{name, kmsg.IncrementalAlterConfigOpSet, &value} }

// The subtests share one ZooKeeper. There is no controller, so the metadata never changes.
func TestOnZooKeeper(t *testing.T) {
	zooKeeper, err := coordinator.Connect(t.Context(), coordinator.Options{Connect: zktest.Start(t).Addr(), Logger: zerolog.Nop()})
	must(t, err)
	defer zooKeeper.Close()
	store, err := liveconfig.Open(t.Context(), load(t, "offsets.topic.num.partitions=4", "offsets.topic.replication.factor=3", "transaction.state.log.replication.factor=4"), 1, zooKeeper, zerolog.Nop())
	must(t, err)
	topics := &Topics{ZooKeeper: zooKeeper, Metadata: cluster(3), Configs: store}
	configs := &Configs{BrokerID: 1, ZooKeeper: zooKeeper, Metadata: topics.Metadata, Store: store}
	t.Run("plan", func(t *testing.T) { testPlan(t, topics) })
	t.Run("create, grow and delete", func(t *testing.T) { testLifeOfATopic(t, topics) })
	t.Run("automatic creation", func(t *testing.T) { testAutoCreate(t, topics) })
	t.Run("topic configs", func(t *testing.T) {
		must(t, topics.AutoCreate(t.Context(), "configured"))
		testTopicConfigs(t, configs, "configured")
	})
	t.Run("broker configs", func(t *testing.T) { testBrokerConfigs(t, configs) })
	t.Run("message formats in a cluster from Kafka 2.4", func(t *testing.T) {
		must(t, zooKeeper.SettleProtocol(t.Context(), interbroker.Evidence{AtLeast: interbroker.Oldest}))
		testMessageFormats(t, topics, configs, "configured")
	})
}

func testMessageFormats(t *testing.T, topics *Topics, configs *Configs, topic string) {
	const key = "message.format.version"
	for format, accepted := range map[string]bool{"0.11.0": true, "2.4-IV1": true, "2.5": false, "3.0-IV1": false, "4.0": false} {
		_, created := topics.Plan(NewTopic{"t", 1, 1, nil, map[string]string{key: format}})
		altered := configs.Alter(t.Context(), Resource{kmsg.ConfigResourceTypeTopic, topic}, []Change{set(key, format)}, false, false)
		if accepted {
			must(t, errors.Join(created, altered))
		} else {
			wantCode(t, "a new topic of format "+format, created, kerr.InvalidConfig)
			wantCode(t, "a change to format "+format, altered, kerr.InvalidConfig)
		}
	}
}

func testPlan(t *testing.T, topics *Topics) {
	for name, c := range map[string]struct {
		topic NewTopic
		want  *kerr.Error
	}{
		"an existing name":         {NewTopic{"a.b", 1, 1, nil, nil}, kerr.TopicAlreadyExists},
		"a colliding name":         {NewTopic{"a_b", 1, 1, nil, nil}, kerr.InvalidTopicException},
		"a name with a slash":      {NewTopic{"a/b", 1, 1, nil, nil}, kerr.InvalidTopicException},
		"KRaft's name":             {NewTopic{kraftTopic, 1, 1, nil, nil}, kerr.InvalidRequest},
		"no partitions":            {NewTopic{"t", 0, 1, nil, nil}, kerr.InvalidPartitions},
		"too many partitions":      {NewTopic{"t", maxPartitions + 1, 1, nil, nil}, kerr.InvalidPartitions},
		"too many replicas":        {NewTopic{"t", 1, 4, nil, nil}, kerr.InvalidReplicationFactor},
		"counts and an assignment": {NewTopic{"t", 1, 1, [][]int32{{1}}, nil}, kerr.InvalidRequest},
		"an uneven assignment":     {NewTopic{"t", Default, Default, [][]int32{{1}, {1, 2}}, nil}, kerr.InvalidReplicaAssignment},
		"a broker twice":           {NewTopic{"t", Default, Default, [][]int32{{1, 1}}, nil}, kerr.InvalidReplicaAssignment},
		"a bad setting":            {NewTopic{"t", 1, 1, nil, map[string]string{"retention.ms": "soon"}}, kerr.InvalidConfig},
	} {
		_, err := topics.Plan(c.topic)
		wantCode(t, name, err, c.want)
	}
}

func testLifeOfATopic(t *testing.T, topics *Topics) {
	ctx, topic, first := t.Context(), NewTopic{Name: "t"}, [][]int32{{2, 3}}
	id, err := topics.Create(ctx, topic, first)
	must(t, err)
	_, err = topics.Create(ctx, topic, first)
	wantCode(t, "creating it again", err, kerr.TopicAlreadyExists)

	charged := 0
	charge := func(added int) error { charged += added; return nil }
	wantCode(t, "no growth", topics.Grow(ctx, "t", 1, nil, false, charge), kerr.InvalidPartitions)
	wantCode(t, "a dead broker", topics.Grow(ctx, "t", 2, [][]int32{{1, 9}}, false, charge), kerr.InvalidReplicaAssignment)
	wantCode(t, "no such topic", topics.Grow(ctx, "absent", 2, nil, false, charge), kerr.UnknownTopicOrPartition)
	wantCode(t, "over the quota", topics.Grow(ctx, "t", 9, nil, false, func(int) error { return kerr.ThrottlingQuotaExceeded }), kerr.ThrottlingQuotaExceeded)
	must(t, topics.Grow(ctx, "t", 9, nil, true, charge))
	must(t, topics.Grow(ctx, "t", 3, nil, false, charge))
	stored, err := topics.ZooKeeper.Topic(ctx, "t")
	must(t, err)
	var leaders []int32
	for _, replicas := range stored.Assignment {
		leaders = append(leaders, replicas[0])
	}
	if stored.ID != id || charged != 2 || !slices.Equal(leaders, []int32{2, 3, 1}) {
		t.Errorf("the topic is %+v, and %d partitions were charged", stored, charged)
	}

	ended, cancel := context.WithCancel(ctx)
	cancel()
	wantCode(t, "waiting for leaders", topics.AwaitLeaders(ended, "t", 0, 3), kerr.RequestTimedOut)
	must(t, topics.AwaitLeaders(ended, "a.b", 0, 1))

	must(t, topics.Delete(ctx, "t"))
	wantCode(t, "growing a deleted topic", topics.Grow(ctx, "t", 4, nil, false, charge), kerr.InvalidTopicException)
}

func testAutoCreate(t *testing.T, topics *Topics) {
	for range 2 { // losing the race to create it is no error
		must(t, topics.AutoCreate(t.Context(), metadata.OffsetsTopic))
	}
	stored, err := topics.ZooKeeper.Topic(t.Context(), metadata.OffsetsTopic)
	must(t, err)
	config, err := topics.ZooKeeper.Config(t.Context(), liveconfig.Topics, metadata.OffsetsTopic)
	must(t, err)
	if len(stored.Assignment) != 4 || len(stored.Assignment[0]) != 3 || config["cleanup.policy"] != "compact" {
		t.Errorf("the topic is %+v with %v", stored, config)
	}
	if err := topics.AutoCreate(t.Context(), metadata.TransactionsTopic); err == nil || !strings.Contains(err.Error(), "lower transaction.state.log.replication.factor") {
		t.Errorf("with too few brokers: %v", err)
	}
}

func testTopicConfigs(t *testing.T, configs *Configs, name string) {
	topic := Resource{kmsg.ConfigResourceTypeTopic, name}
	edit := func(changes ...Change) error { return configs.Alter(t.Context(), topic, changes, false, false) }
	wantStored := func(want map[string]string) {
		t.Helper()
		if got, err := configs.ZooKeeper.Config(t.Context(), liveconfig.Topics, name); err != nil || !maps.Equal(got, want) {
			t.Errorf("ZooKeeper has %v, %v; want %v", got, err, want)
		}
	}
	must(t, edit(set("retention.ms", "5"), Change{"cleanup.policy", kmsg.IncrementalAlterConfigOpAppend, new("compact")}))
	wantCode(t, "a bad value", edit(set("retention.ms", "6"), set("segment.bytes", "big")), kerr.InvalidConfig)
	wantCode(t, "one key twice", edit(set("retention.ms", "6"), set("retention.ms", "7")), kerr.InvalidRequest)
	wantCode(t, "appending to a number", edit(Change{"retention.ms", kmsg.IncrementalAlterConfigOpAppend, new("6")}), kerr.InvalidConfig)
	must(t, configs.Alter(t.Context(), topic, []Change{set("retention.ms", "8")}, false, true))
	wantStored(map[string]string{"retention.ms": "5", "cleanup.policy": "delete,compact"})

	must(t, edit(Change{Name: "retention.ms", Op: kmsg.IncrementalAlterConfigOpDelete}, Change{"cleanup.policy", kmsg.IncrementalAlterConfigOpSubtract, new("delete")}))
	wantStored(map[string]string{"cleanup.policy": "compact"})
	must(t, configs.Alter(t.Context(), topic, []Change{set("retention.bytes", "9")}, true, false))
	wantStored(map[string]string{"retention.bytes": "9"})

	_, err := configs.Describe(t.Context(), Resource{kmsg.ConfigResourceTypeTopic, "absent"})
	wantCode(t, "describing no topic", err, kerr.UnknownTopicOrPartition)
}

func testBrokerConfigs(t *testing.T, configs *Configs) {
	broker, changes := Resource{kmsg.ConfigResourceTypeBroker, "1"}, []Change{set("min.insync.replicas", "3")}
	configs.Unusable = func(s *settings.Settings) []string {
		if topic, _ := s.Topic(nil); topic.MinInsyncReplicas == 3 {
			return []string{"unusable"}
		}
		return nil
	}
	wantCode(t, "settings that cannot be applied", configs.Alter(t.Context(), broker, changes, false, false), kerr.InvalidRequest)
	configs.Unusable = func(*settings.Settings) []string { return nil }
	wantCode(t, "another broker", configs.Alter(t.Context(), Resource{broker.Type, "2"}, changes, false, false), kerr.InvalidRequest)
	must(t, configs.Alter(t.Context(), broker, changes, false, false))
	entries, err := configs.Describe(t.Context(), broker)
	must(t, err)
	entry := entries[slices.IndexFunc(entries, func(e settings.Entry) bool { return e.Name == changes[0].Name })]
	if *entry.Value != "3" || entry.Source != kmsg.ConfigSourceDynamicBrokerConfig {
		t.Errorf("it is described as %s from %v", *entry.Value, entry.Source)
	}

	must(t, configs.ZooKeeper.UpdateConfig(t.Context(), "brokers", "1", func(map[string]string) (map[string]string, error) {
		return map[string]string{"log.segment.bytes": "1MB"}, nil
	}))
	must(t, configs.Alter(t.Context(), broker, []Change{set("leader.replication.throttled.rate", "5")}, false, false))
	must(t, configs.Alter(t.Context(), broker, []Change{set("log.segment.bytes", "1MB"), set("leader.replication.throttled.rate", "6")}, true, false))
	wantCode(t, "the stored bad value, set again", configs.Alter(t.Context(), broker, []Change{set("log.segment.bytes", "1MB")}, false, false), kerr.InvalidRequest)
}
