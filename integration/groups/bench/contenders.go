package main

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

const (
	topic = "orders"
	// firstOffset gives the offsets a realistic length.
	firstOffset = 1_000_000_000
	// ZooKeeper does best with a few large multis in flight.
	bareLoops, bareBatch = 4, groupCount * partitions / 4
)

// committer is one group with a connection of its own and one commit in flight.
type committer struct {
	conn    *wire.Conn
	request *kmsg.OffsetCommitRequest
	offset  int64
}

func (g *committer) commit() error {
	g.offset++
	for i := range g.request.Topics[0].Partitions {
		g.request.Topics[0].Partitions[i].Offset = g.offset
	}
	resp, err := g.conn.Do(g.request)
	if err != nil {
		return err
	}
	for _, p := range resp.(*kmsg.OffsetCommitResponse).Topics[0].Partitions {
		if p.ErrorCode != 0 {
			return kerr.ErrorForCode(p.ErrorCode)
		}
	}
	return nil
}

func committers(t harness.T, c *harness.Cluster) *contender {
	c.CreateTopic(topic, partitions, 1)
	admin := c.Admin()
	harness.Eventually(t, "the offsets topic", func() error { return admin.FindGroupCoordinators(harness.Context(t), "any").Error() })
	c.WaitHealthy()

	klamm := c.Brokers[0].Kind == harness.Klamm
	result := &contender{name: "Apache Kafka 3.9, into its topic", batch: partitions}
	if klamm {
		result.name = "klamm, into its topic and znodes"
	}
	result.zookeeper = []int{c.ZooKeeper.Server(0).Pid()}
	for _, b := range c.Brokers {
		result.brokers = append(result.brokers, b.Pid())
	}
	var groups []*committer
	for i := range groupCount {
		g := &committer{request: kmsg.NewPtrOffsetCommitRequest(), offset: firstOffset}
		g.request.Version, g.request.Group, g.request.Topics = 8, fmt.Sprint("group-", i), []kmsg.OffsetCommitRequestTopic{{Topic: topic}}
		for p := range int32(partitions) {
			g.request.Topics[0].Partitions = append(g.request.Topics[0].Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: p})
		}
		var found kadm.FindCoordinatorResponse
		harness.Eventually(t, "a coordinator", func() error {
			found = admin.FindGroupCoordinators(harness.Context(t), g.request.Group)[g.request.Group]
			return found.Err
		})
		g.conn = wire.New(c.Broker(found.NodeID).Addr(), harness.Patience)
		t.Cleanup(g.conn.Close)
		harness.Eventually(t, "a first commit", g.commit)
		groups, result.steps = append(groups, g), append(result.steps, g.commit)
	}
	result.lone = groups[0].commit
	result.verify = func() {
		for _, g := range groups {
			fetched, err := admin.FetchOffsets(harness.Context(t), g.request.Group)
			harness.Check(t, err)
			last, _ := fetched.Lookup(topic, partitions-1)
			stored := fmt.Sprint(last.At)
			if klamm {
				stored, err = c.ZooKeeper.Get(fmt.Sprintf("/consumers/%s/offsets/%s/%d", g.request.Group, topic, partitions-1))
				harness.Check(t, err)
			}
			if last.At != g.offset || stored != fmt.Sprint(g.offset) {
				t.Fatalf("%s was acknowledged %d, but fetches %d and has %s stored", g.request.Group, g.offset, last.At, stored)
			}
		}
	}
	return result
}

// bareZooKeeper sets as many znodes, on paths as long, with no broker in between.
// Its lone request is a single set.
func bareZooKeeper(t harness.T, z *harness.ZooKeeper) *contender {
	var paths []string
	var conn *zk.Conn
	harness.Check(t, z.Do(func(c *zk.Conn) (err error) {
		conn = c
		create := func(path string) string {
			_, failure := c.Create(path, nil, 0, zk.WorldACL(zk.PermAll))
			err = errors.Join(err, failure)
			return path
		}
		create("/benchmark")
		for i := range groupCount {
			folder := create(create(create(fmt.Sprint("/benchmark/group-", i))+"/offsets") + "/" + topic)
			for p := range partitions {
				paths = append(paths, create(fmt.Sprint(folder, "/", p)))
			}
		}
		return err
	}))

	result := &contender{name: "ZooKeeper alone", batch: bareBatch, zookeeper: []int{z.Server(0).Pid()}}
	offsets := make([]int64, bareLoops)
	text := func(loop int) []byte { return strconv.AppendInt(nil, firstOffset+offsets[loop], 10) }
	for loop := range bareLoops {
		result.steps = append(result.steps, func() error {
			offsets[loop]++
			ops, data := make([]any, bareBatch), text(loop)
			for i := range ops {
				ops[i] = &zk.SetDataRequest{Path: paths[loop*bareBatch+i], Data: data, Version: -1}
			}
			_, err := conn.Multi(ops...)
			return err
		})
	}
	result.lone = func() error {
		_, err := conn.Set(paths[0], text(0), -1)
		return err
	}
	result.verify = func() {
		if stored, err := z.Get(paths[len(paths)-1]); stored != string(text(bareLoops-1)) {
			t.Fatalf("the last znode holds %q (%v)", stored, err)
		}
	}
	return result
}
