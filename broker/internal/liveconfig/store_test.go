package liveconfig

import (
	"context"
	"slices"
	"testing"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/isr"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
)

// scripted lets a test choose the order of a read's answer and the watch's.
type scripted struct {
	apply func(coordinator.EntityConfig)
	read  func() map[string]string
}

func (s *scripted) watch(kind, name string, config map[string]string) {
	s.apply(coordinator.EntityConfig{Kind: kind, Name: name, Config: config})
}

func (s *scripted) Config(context.Context, string, string) (map[string]string, error) {
	return s.read(), nil
}

func (s *scripted) WatchEntities(_ context.Context, _ []string, apply func(coordinator.EntityConfig)) error {
	s.apply = apply
	return nil
}

func open(t *testing.T) (*Store, *scripted) {
	static, _, err := settings.Load("", nil, []string{"zookeeper.connect=127.0.0.1:1", "log.dirs=/data", "listeners=PLAINTEXT://127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	zooKeeper := new(scripted)
	store, err := Open(t.Context(), static, 1, zooKeeper, zerolog.Nop())
	if err != nil {
		t.Fatal(err)
	}
	return store, zooKeeper
}

func minISR(n string) map[string]string { return map[string]string{"min.insync.replicas": n} }

func TestLayersAndCallbacks(t *testing.T) {
	store, zooKeeper := open(t)
	var changed []string
	store.OnChange(func(topic string) { changed = append(changed, topic) })
	zooKeeper.watch(Topics, "own", minISR("5"))
	zooKeeper.watch(Topics, "other", map[string]string{"retention.ms": "1"})
	zooKeeper.watch(Brokers, DefaultEntity, minISR("2"))
	zooKeeper.watch(Brokers, "1", minISR("3"))
	zooKeeper.watch(Brokers, "2", minISR("4"))
	zooKeeper.watch(Topics, "own", minISR("5"))
	for topic, want := range map[string]int{"own": 5, "other": 3, "plain": 3} {
		if got := store.Topic(topic).MinInsyncReplicas; int(got) != want {
			t.Errorf("%s has a minimum of %d, want %d", topic, got, want)
		}
	}
	if want := []string{"", "own", "other", "", ""}; !slices.Equal(changed, want) {
		t.Errorf("changes %q, want %q", changed, want)
	}
}

func TestASlowReadDoesNotUndoALaterChange(t *testing.T) {
	store, zooKeeper := open(t)
	zooKeeper.read = func() map[string]string { return minISR("2") }
	if err := store.Refresh(t.Context(), Topics, "t"); err != nil || store.Topic("t").MinInsyncReplicas != 2 {
		t.Fatalf("not refreshed: %v", err)
	}
	zooKeeper.read = func() map[string]string {
		zooKeeper.watch(Topics, "t", nil)
		return minISR("2")
	}
	if err := store.Refresh(t.Context(), Topics, "t"); err != nil || store.Topic("t").MinInsyncReplicas != isr.DefaultMinimum {
		t.Fatalf("the stale read won: %v", err)
	}
	if len(store.entities)+len(store.topics)+len(store.reads) != 0 {
		t.Fatal("a topic without settings still takes memory")
	}
}

func TestNoDefaultDiscardsRecordsInPlaceOfAnUnreadableSetting(t *testing.T) {
	for _, spoilt := range []coordinator.EntityConfig{
		{Kind: Topics, Name: "t", Malformed: true},
		{Kind: Brokers, Name: "1", Malformed: true},
		{Kind: Brokers, Name: DefaultEntity, Malformed: true},
		{Kind: Topics, Name: "t", Config: map[string]string{"retention.ms": "30d"}},
		{Kind: Topics, Name: "t", Config: map[string]string{"cleanup.policy": "compacted"}},
		{Kind: Brokers, Name: DefaultEntity, Config: map[string]string{"log.retention.ms": "30d"}},
	} {
		store, zooKeeper := open(t)
		usual := store.Topic("t").Log
		zooKeeper.apply(spoilt)
		if got := store.Topic("t").Log; got.RetentionMs != -1 || got.MinCompactionLagMs == 0 {
			t.Errorf("after %+v, records are discarded: %+v", spoilt, got)
		}
		if got := store.Topic("other").Log; spoilt.Kind == Topics && got != usual {
			t.Errorf("%+v reached another topic: %+v", spoilt, got)
		}
		zooKeeper.watch(spoilt.Kind, spoilt.Name, nil)
		if got := store.Topic("t").Log; got != usual || len(store.cleanupSuspended)+len(store.topics) != 0 {
			t.Errorf("after %+v was repaired, the topic has %+v", spoilt, got)
		}
	}
}

func TestAMalformedZnodeLeavesItsLastSettingsInForce(t *testing.T) {
	store, zooKeeper := open(t)
	zooKeeper.watch(Topics, "t", map[string]string{"retention.ms": "5"})
	zooKeeper.apply(coordinator.EntityConfig{Kind: Topics, Name: "t", Malformed: true})
	if got := store.Topic("t").Log.RetentionMs; got != 5 {
		t.Errorf("the retention is %d, want 5", got)
	}
}

func TestTopicsWithTheSameOverridesShareSettingsUntilOneChanges(t *testing.T) {
	store, zooKeeper := open(t)
	for _, topic := range []string{"a", "b", "c"} {
		zooKeeper.watch(Topics, topic, map[string]string{"retention.ms": "5"})
	}
	if store.Topic("a") != store.Topic("b") {
		t.Error("equal settings are kept twice")
	}
	zooKeeper.watch(Topics, "b", map[string]string{"retention.ms": "6"})
	zooKeeper.watch(Brokers, DefaultEntity, minISR("3"))
	for topic, want := range map[string]int64{"a": 5, "b": 6, "c": 5} {
		if got := store.Topic(topic); got.Log.RetentionMs != want || got.MinInsyncReplicas != 3 {
			t.Errorf("%s keeps records for %d ms, and has a minimum of %d", topic, got.Log.RetentionMs, got.MinInsyncReplicas)
		}
	}
}
