package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/proxytest"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

func TestClient(t *testing.T) {
	scenarios(t, map[string]func(*testing.T, *cluster){
		"racing brokers agree on ids":                racingIdentities,
		"refuses a cluster that is migrating":        migratingCluster,
		"restores guarded znodes only as guarded":    guardedRestore,
		"backs up and restores":                      backupAndRestore,
		"creates, grows and marks topics":            topicLifecycle,
		"topic writes survive a lost reply":          topicWritesWithLostReplies,
		"concurrent config edits all count":          concurrentConfigEdits,
		"config watches see what they were away for": configWatch,
		"a tree watch outlasts its session":          treeWatch,
		"ACL watches miss nothing":                   aclWatch,
		"quotas of a user's clients come and go":     quotaWatch,
	})
}

func racingIdentities(t *testing.T, c *cluster) {
	clusterIDs, brokerIDs := make([]string, 4), make([]int32, 4)
	c.must(session.Each(t.Context(), 4, func(ctx context.Context, i int) error {
		client, err := coordinator.Connect(ctx, coordinator.Options{Connect: c.server + c.chroot + "/fresh"})
		if err != nil {
			return err
		}
		defer client.Close()
		if clusterIDs[i], err = client.ClusterID(ctx); err == nil {
			brokerIDs[i], err = client.GenerateBrokerID(ctx, 1000)
		}
		return err
	}))
	for _, id := range clusterIDs {
		expect(t, "znode", string(c.node("/fresh/cluster/id").Data), `{"id":"`+id+`","version":"1"}`)
	}
	slices.Sort(brokerIDs)
	expect(t, "broker ids", brokerIDs, []int32{1001, 1002, 1003, 1004})
}

func migratingCluster(t *testing.T, c *cluster) {
	c.write(session.Create(znode.MigrationPath, nil))
	if _, err := coordinator.Connect(t.Context(), coordinator.Options{Connect: c.server + c.chroot}); err == nil || !strings.Contains(err.Error(), "KRaft") {
		t.Fatalf("got %v", err)
	}
}

func topicLifecycle(t *testing.T, c *cluster) {
	ctx := t.Context()
	_, err := c.admin.Topic(ctx, "t")
	expectError(t, err, coordinator.ErrNoTopic)
	expectError(t, c.admin.DeleteTopic(ctx, "t"), coordinator.ErrNoTopic)
	expectError(t, c.admin.DeleteTopic(ctx, "../ids"), coordinator.ErrNoTopic)
	expectError(t, c.admin.AddPartitions(ctx, "t", 1, [][]int32{{1}}), coordinator.ErrNoTopic)
	for name, assignment := range map[string][][]int32{"a/b": {{1}}, "empty": nil, "twice": {{1, 1}}, "huge": slices.Repeat([][]int32{{1, 2, 3}}, 100_000)} {
		if _, err := c.admin.CreateTopic(ctx, name, assignment, nil); err == nil || errors.Is(err, coordinator.ErrUnavailable) {
			t.Fatalf("creating %s: %v", name, err)
		}
	}
	c.write(session.Create("/config/topics/t", znode.EncodeConfig(map[string]string{"left": "over"})))
	id, err := c.admin.CreateTopic(ctx, "t", [][]int32{{1, 2}}, map[string]string{"a": "1"})
	c.must(err)
	_, err = c.admin.CreateTopic(ctx, "t", [][]int32{{3}}, map[string]string{"a": "2"})
	expectError(t, err, coordinator.ErrTopicExists)
	config, err := c.admin.Config(ctx, "topics", "t")
	c.must(err)
	expect(t, "config", config, map[string]string{"a": "1"})

	c.must(c.admin.AddPartitions(ctx, "t", 1, [][]int32{{2, 1}}))
	expectError(t, c.admin.AddPartitions(ctx, "t", 1, [][]int32{{2, 1}}), coordinator.ErrConflict)
	c.must(errors.Join(c.admin.DeleteTopic(ctx, "t"), c.admin.DeleteTopic(ctx, "t")))
	expectError(t, c.admin.AddPartitions(ctx, "t", 2, [][]int32{{2, 1}}), coordinator.ErrNoTopic)
	topic, err := c.admin.Topic(ctx, "t")
	c.must(err)
	expect(t, "topic", topic, coordinator.Topic{ID: id, Assignment: [][]int32{{1, 2}, {2, 1}}, Deleting: true})
}

func topicWritesWithLostReplies(t *testing.T, c *cluster) {
	proxy := proxytest.Start(t, c.server)
	client := c.connect(proxy.Addr(), zerolog.Nop())
	proxy.LoseReplyTo("topic_id")
	id, err := client.CreateTopic(t.Context(), "t", [][]int32{{1}}, nil)
	c.must(err)
	expect(t, "first reply not lost", proxy.Armed(), false)
	proxy.LoseReplyTo("topic_id")
	c.must(client.AddPartitions(t.Context(), "t", 1, [][]int32{{2}}))
	expect(t, "second reply not lost", proxy.Armed(), false)
	topic, err := client.Topic(t.Context(), "t")
	c.must(err)
	expect(t, "topic", topic, coordinator.Topic{ID: id, Assignment: [][]int32{{1}, {2}}})
}

func (c *cluster) setConfig(kind, name, key, value string) error {
	return c.admin.UpdateConfig(c.t.Context(), kind, name, func(config map[string]string) (map[string]string, error) {
		config[key] = value
		return config, nil
	})
}

func concurrentConfigEdits(t *testing.T, c *cluster) {
	c.must(session.Each(t.Context(), 8, func(_ context.Context, i int) error { return c.setConfig("brokers", "<default>", strconv.Itoa(i), "x") }))
	config, err := c.admin.Config(t.Context(), "brokers", "<default>")
	c.must(err)
	expect(t, "keys", len(config), 8)
	expect(t, "notice", string(c.node(znode.ConfigChangePrefix+"0000000007").Data), `{"entity_path":"brokers/<default>","version":2}`)

	refusal := errors.New("no")
	expectError(t, c.admin.UpdateConfig(t.Context(), "brokers", "1", func(map[string]string) (map[string]string, error) { return nil, refusal }), refusal)
	expectError(t, c.setConfig("topics", "none", "a", "1"), coordinator.ErrNoTopic)
	expect(t, "notices", c.node(znode.ConfigChangesPath).Stat.NumChildren, 8)
	c.admin.PurgeNotices(t.Context(), c.session(), time.Now().Add(time.Minute))
	expect(t, "notices once they are old", c.node(znode.ConfigChangesPath).Stat.NumChildren, 0)
}

func configWatch(t *testing.T, c *cluster) {
	c.must(c.setConfig("brokers", "1", "a", "1"))
	proxy := proxytest.Start(t, c.server)
	c.sessionTimeout = briefSession
	client := c.connect(proxy.Addr(), zerolog.New(c.logs))
	var mu sync.Mutex
	applied := map[string]map[string]string{}
	seen := func() string {
		mu.Lock()
		defer mu.Unlock()
		return strings.ReplaceAll(fmt.Sprint(applied), "map", "")
	}
	c.must(client.WatchConfigs(t.Context(), []string{"topics", "brokers"}, func(kind, name string, config map[string]string) {
		mu.Lock()
		defer mu.Unlock()
		applied[kind+"/"+name] = config
	}))
	expect(t, "on return", seen(), "[brokers/1:[a:1]]")

	c.write(session.Set("/config/brokers/1", []byte("{"), session.AnyVersion))
	c.awaitLog("/config/brokers/1")
	_, err := c.admin.CreateTopic(t.Context(), "t", [][]int32{{1}}, map[string]string{"b": "1"})
	c.must(err)
	c.eventually("[brokers/1:[a:1] topics/t:[b:1]]", seen)

	proxy.Cut()
	c.awaitLog("session ended")
	c.must(c.setConfig("topics", "t", "b", "2"))
	c.write(session.Delete("/config/brokers/1", session.AnyVersion))
	proxy.Heal()
	c.eventually("[brokers/1:[] topics/t:[b:2]]", seen)
	c.must(c.setConfig("topics", "t", "b", "3"))
	c.eventually("[brokers/1:[] topics/t:[b:3]]", seen)
}
