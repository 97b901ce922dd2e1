package deleted

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAttempts(t *testing.T) {
	ctx := t.Context()
	client, err := coordinator.Connect(ctx, coordinator.Options{Connect: zktest.Start(t).Addr(), SessionTimeout: time.Minute})
	must(t, err)
	defer client.Close()
	store := Open(client, 1)
	zk, err := client.Handle().Keeper.Session(ctx)
	must(t, err)
	must(t, zk.EnsurePaths(ctx, znode.DeletedRoot))
	write := func(ops ...session.Op) {
		t.Helper()
		_, err := zk.Multi(ctx, ops...)
		must(t, err)
	}
	begin := func(from Topic) *Attempt {
		t.Helper()
		a, err := store.Begin(ctx, from, from.Topic, time.Now())
		must(t, err)
		return a
	}
	record := func(id byte, name string, count int) (Topic, []Partition) {
		replicas := slices.Repeat([][]int32{{1}}, count)
		from := Topic{ID: ID{id}, Deleted: znode.Deleted{Topic: name, Replicas: replicas, ISR: replicas, LeaderEpoch: 5}}
		write(session.Create(from.ID.Below(znode.DeletedRoot), from.Encode()))
		return from, slices.Repeat([]Partition{{Replicas: []int32{1}, ISR: []int32{1}}}, count)
	}

	from, partitions := record(1, "orders", 1)
	epochs := map[int32]bool{5: true}
	for name, meanwhile := range map[string]func(*Attempt){
		"it was abandoned": func(a *Attempt) {
			_, err := store.Abandon(ctx, a.ID, a.Topic)
			must(t, err)
		},
		"another has begun": func(*Attempt) { begin(from) },
		"a topic of that name came and went": func(*Attempt) {
			_, err := client.CreateTopic(ctx, "orders", [][]int32{{1}}, nil)
			must(t, err)
			write(session.Delete(znode.TopicPath("orders"), 0), session.Delete(znode.ConfigPath("topics", "orders"), session.AnyVersion))
		},
	} {
		a := begin(from)
		if epochs[a.MarkerEpoch] {
			t.Errorf("epoch %d is used again", a.MarkerEpoch)
		}
		epochs[a.MarkerEpoch] = true
		meanwhile(a)
		if store.Finish(ctx, a, partitions, false) == nil {
			t.Fatalf("an attempt finished although %s", name)
		}
	}

	// Its states take several writes, and the first attempt stops after one.
	from, partitions = record(2, strings.Repeat("w", 249), 2000)
	a := begin(from)
	ops, err := a.nextWrite(ctx, zk, partitions, false)
	must(t, err)
	write(ops...)
	if abandoned, err := store.Abandon(ctx, a.ID, a.Topic); abandoned || err != nil {
		t.Errorf("an attempt that has made its topic was abandoned: %v", err)
	}
	if done, err := store.Progress(ctx, from, from.Topic); done == 0 || done == len(partitions) || err != nil {
		t.Errorf("%d partitions are back: %v", done, err)
	}
	must(t, store.Finish(ctx, begin(from), partitions, false))
	topic, err := client.Topic(ctx, from.Topic)
	must(t, err)
	states, err := zk.Children(ctx, znode.PartitionsPath(from.Topic))
	must(t, err)
	if topic.ID != a.ID || len(topic.Assignment) != len(partitions) || len(states) != len(partitions) {
		t.Errorf("the topic has id %v, %d partitions and %d states", topic.ID, len(topic.Assignment), len(states))
	}
	if _, err := store.Progress(ctx, from, from.Topic); !errors.Is(err, coordinator.ErrTopicExists) {
		t.Errorf("the name is free: %v", err)
	}
	if left, err := store.Topics(ctx, from.ID); len(left) > 0 || err != nil {
		t.Errorf("the record is left: %v", err)
	}
}
