package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/monitor"
	"github.com/klamm/klamm/broker/internal/partition"

	"github.com/klamm/klamm/broker/status"
)

var errNoImage = errors.New("the controller has not told this broker of the cluster yet")

type clusterView struct {
	ID         string           `json:"id"`
	Self       int32            `json:"self"`
	Controller int32            `json:"controller"`
	ZooKeeper  bool             `json:"zooKeeper"`
	At         int64            `json:"at"` // Unix milliseconds
	Troubles   []status.Trouble `json:"troubles,omitempty"`
	Brokers    []brokerView     `json:"brokers"`
	Topics     []topicView      `json:"topics,omitempty"`
	Gaps       []string         `json:"gaps,omitempty"`
}

type brokerView struct {
	ID          int32             `json:"id"`
	Live        bool              `json:"live"`
	State       string            `json:"state"`
	Maintenance bool              `json:"maintenance"`
	Rack        *string           `json:"rack"`
	Listeners   map[string]string `json:"listeners"`
	// Bytes is the size of its replicas in the dirs that are online, or nil if it did not tell.
	Bytes     *int64            `json:"bytes"`
	Dirs      []dirView         `json:"dirs,omitempty"`
	Incidents []damage.Incident `json:"incidents,omitempty"`
}

type dirView struct {
	Path    string `json:"path"`
	Failed  bool   `json:"failed"`
	Stalled bool   `json:"stalled"`
	// Total and Free are negative if unknown.
	Total int64 `json:"total"`
	Free  int64 `json:"free"`
}

type topicView struct {
	Name       string          `json:"name"`
	Internal   bool            `json:"internal"`
	Partitions []partitionView `json:"partitions"`
	// These three count this broker's own traffic.
	In     int64 `json:"in"`
	Out    int64 `json:"out"`
	Copied int64 `json:"copied"`
}

type partitionView struct {
	ID       int32   `json:"id"`
	Leader   int32   `json:"leader"`
	Epoch    int32   `json:"epoch"`
	Replicas []int32 `json:"replicas"`
	ISR      []int32 `json:"isr"`
	Adding   []int32 `json:"adding,omitempty"`
	MinISR   int     `json:"minIsr"`
	Problem  string  `json:"problem,omitempty"`
	End      *int64  `json:"end"`
	// Bytes is the size of the largest replica, or nil if none told.
	Bytes *int64 `json:"bytes"`
}

func (c *console) cluster(r *http.Request) (clusterView, error) {
	view := c.clusters.get(r.Context())
	if len(view.Brokers) == 0 {
		return view, errNoImage
	}
	return view, nil
}

func (c *console) buildClusterView(ctx context.Context) clusterView {
	image, topics := c.Monitor.TopicsWithMoves(ctx)
	view := clusterView{ID: c.ClusterID, Self: c.Monitor.BrokerID, Controller: image.Controller, At: time.Now().UnixMilli()}
	traffic := c.Monitor.Traffic()

	var disks cluster.Disks
	var failures map[int32]error
	var asking sync.WaitGroup
	asking.Go(func() { disks, failures = c.Monitor.Disks(ctx, monitor.LiveBrokers(image)) })
	asking.Go(func() { view.ZooKeeper = c.ZooKeeper.Connected(ctx) })
	ends, endErr := c.Monitor.Offsets(ctx, partitionsOf(topics...), partition.Latest)
	asking.Wait()
	view.Gaps = gaps("Offsets", endErr)

	health := disks.Health(failures, image.Controller, image.Assigned())
	for i, b := range health.Brokers {
		if b.ID == view.Self && !view.ZooKeeper { // which it knows even if it refuses requests
			health.Brokers[i].NoZooKeeper = true
		}
		if failures[b.ID] != nil {
			view.Gaps = append(view.Gaps, fmt.Sprintf("Sizes, disks and damage are missing from broker %d: %v", b.ID, failures[b.ID]))
		}
		view.Brokers = append(view.Brokers, describeBroker(b, image, disks))
	}
	for _, topic := range topics {
		t := describeTopic(topic, traffic[topic.Name], ends, disks)
		for _, p := range t.Partitions {
			health.Partitions[p.Problem]++
		}
		view.Topics = append(view.Topics, t)
	}
	view.Troubles = health.Troubles()
	return view
}

func describeBroker(b status.Broker, image *metadata.Image, disks cluster.Disks) brokerView {
	view := brokerView{ID: b.ID, State: b.State, Listeners: map[string]string{}}
	view.Maintenance = slices.Contains(disks.InMaintenance(image.Controller), b.ID)
	if registered := image.Broker(b.ID); registered != nil {
		view.Live, view.Rack = true, registered.Rack
		for name, endpoint := range registered.Endpoints {
			view.Listeners[name] = endpoint.Address()
		}
	}
	disk, answered := disks[b.ID]
	if !answered {
		return view
	}
	view.Bytes = new(int64)
	for _, size := range disk.Sizes {
		*view.Bytes += size
	}
	for _, dir := range disk.Dirs {
		view.Dirs = append(view.Dirs, dirView{Path: dir.Path, Failed: dir.Offline, Stalled: dir.Stalled, Total: dir.Total, Free: dir.Free})
	}
	if disk.Damage != nil {
		view.Incidents = disk.Damage.Incidents
	}
	return view
}

func describeTopic(topic monitor.Topic, carried partition.Traffic, ends status.Offsets, disks cluster.Disks) topicView {
	view := topicView{
		Name: topic.Name, Internal: metadata.IsInternal(topic.Name), In: carried[partition.BytesIn], Out: carried[partition.BytesOut],
		Copied: carried[partition.ReplicationBytesIn] + carried[partition.ReplicationBytesOut], Partitions: []partitionView{},
	}
	for _, p := range topic.Partitions {
		id := status.ID{Topic: topic.Name, Index: p.Index}
		view.Partitions = append(view.Partitions, partitionView{
			ID: p.Index, Leader: p.Leader, Epoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: append([]int32{}, p.ISR...), Adding: p.Adding,
			MinISR: p.MinISR, Problem: p.Health().Problem(), End: known(ends.Of(id)), Bytes: known(disks.Size(cluster.Partition{ID: id, Replicas: p.Replicas})),
		})
	}
	return view
}

func partitionsOf(topics ...monitor.Topic) (ids []status.ID) {
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			ids = append(ids, status.ID{Topic: topic.Name, Index: p.Index})
		}
	}
	return ids
}

// known returns nil for a negative number.
func known(n int64) *int64 {
	if n < 0 {
		return nil
	}
	return &n
}
