package commands

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

func (o operator) write(topic string, partition, megabytes int) {
	o.pipe(strings.Repeat(strings.Repeat("x", 100_000)+"\n", 10*megabytes), "produce", topic, "-p", fmt.Sprint(partition))
}

func bytesAreEvenedOut(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(3))
	o.CreateTopicOn("uneven", slices.Repeat([][]int32{{1}, {2}, {3}}, 4))
	for partition, megabytes := range []int{4, 24, 4, 3, 24, 3, 3, 24, 3, 3, 24, 3} { // 13, 96 and 13 MB
		o.write("uneven", partition, megabytes)
	}
	if copies := decode[plan](t, o.run("rebalance", "--sample", "0", "--yes", "--json", "--throttle", "0")).copies(); copies > 4 {
		t.Errorf("%d replicas were copied", copies)
	}
	says(t, o.run("rebalance", "--sample", "0"), "Nothing to move.")

	listed := o.Tool(harness.Kafka39, "kafka-log-dirs", "--describe")
	total := 0
	for _, b := range decode[struct {
		Brokers []struct {
			Broker  int
			LogDirs []struct{ Partitions []struct{ Size int } }
		}
	}](t, listed[strings.Index(listed, "{"):]).Brokers {
		held := 0
		for _, p := range b.LogDirs[0].Partitions {
			held += p.Size / 1e6
		}
		if total += held; held < 35 || held > 48 {
			t.Errorf("broker %d holds %d MB", b.Broker, held)
		}
	}
	equal(t, "megabytes", total, 122)
}

func trafficAndDirsAreEvenedOut(t *testing.T, shared clusters) {
	o := shared.start(t, harness.Options{})
	dirs := []string{filepath.Join(o.Dir, "left"), filepath.Join(o.Dir, "right")}
	first, second := o.Add(harness.Klamm), o.Add(harness.Klamm)
	first.Settings["log.dirs"] = dirs[0]
	first.Start()
	second.Start()
	o.WaitForBrokers()

	o.CreateTopicOn("read", [][]int32{{1, 2}, {1, 2}, {2, 1}, {2, 1}})
	o.write("read", 0, 1)
	o.write("read", 1, 1)
	ctx, stop := context.WithCancel(harness.Context(t))
	reader, stopped := o.Client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"read": {0: kgo.NewOffset().AtStart(), 1: kgo.NewOffset().AtStart()}}), kgo.FetchMaxWait(20*time.Millisecond)), make(chan struct{})
	go func() {
		defer close(stopped)
		for count := 0; ctx.Err() == nil; {
			if count += reader.PollFetches(ctx).NumRecords(); count >= 20 {
				count = 0
				time.Sleep(20 * time.Millisecond) // to pace the load
				reader.SetOffsets(map[string]map[int32]kgo.EpochOffset{"read": {0: {Epoch: -1}, 1: {Epoch: -1}}})
			}
		}
	}()
	says(t, o.run("rebalance", "--sample", "0"), "Nothing to move.")
	equal(t, "copies", decode[plan](t, o.run("rebalance", "--sample", "1500ms", "--yes", "--json")).copies(), 0)
	stop()
	<-stopped
	if o.Leader("read", 0) == o.Leader("read", 1) {
		t.Error("one broker still serves both of the busy partitions")
	}

	o.CreateTopicOn("bulk", slices.Repeat([][]int32{{1, 2}, {2, 1}}, 2))
	for partition := range 4 {
		o.write("bulk", partition, 6)
	}
	first.Settings["log.dirs"] = strings.Join(dirs, ",")
	first.Restart()
	o.WaitHealthy()
	inSecondDir := func() []string {
		described, err := o.Admin().DescribeBrokerLogDirs(harness.Context(t), 1, nil)
		harness.Check(t, err)
		var names []string
		for topic, partitions := range described[dirs[1]].Topics {
			for _, index := range slices.Sorted(maps.Keys(partitions)) {
				names = append(names, fmt.Sprint(topic, " ", partitions[index].IsFuture))
			}
		}
		return names
	}
	o.startSlowMove(syscall.SIGINT, "rebalance", "--sample", "0")
	says(t, o.run("rebalance", "--dry-run"), "Already under way: 2.")
	says(t, o.run("rebalance", "--cancel", "--dry-run"), "would cancel 2 moves")
	says(t, o.run("rebalance", "--cancel"), "Cancelled 2 moves.")
	equal(t, "replicas in the new dir after a cancel", inSecondDir(), nil)
	says(t, o.run("rebalance", "--sample", "0", "--yes"), "Move 2 replicas between log dirs", "1 "+dirs[1]+" 0 B -> 12.0 MB")
	equal(t, "replicas in the new dir", inSecondDir(), []string{"bulk false", "bulk false"})
	equal(t, "throttled at the end", o.throttled(), false)
	o.WaitVerified("bulk")
}
