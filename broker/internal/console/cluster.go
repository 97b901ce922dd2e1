package console

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/monitor"
	"github.com/klamm/klamm/broker/internal/partition"

	"github.com/klamm/klamm/broker/status"
)

type clusterView struct {
	ID         string       `json:"id"`
	Self       int32        `json:"self"`
	Controller int32        `json:"controller"`
	ZooKeeper  bool         `json:"zooKeeper"`
	At         int64        `json:"at"` // Unix milliseconds
	Brokers    []brokerView `json:"brokers"`
	Topics     []topicView  `json:"topics,omitempty"`
	Gaps       []string     `json:"gaps,omitempty"`
}

type brokerView struct {
	ID        int32             `json:"id"`
	Live      bool              `json:"live"`
	Rack      *string           `json:"rack"`
	Listeners map[string]string `json:"listeners"`
	Dirs      []dirView         `json:"dirs,omitempty"`
	Incidents []damage.Incident `json:"incidents,omitempty"`
}

type dirView struct {
	Path   string `json:"path"`
	Failed bool   `json:"failed"`
	Logs   int64  `json:"logs"`
	Total  int64  `json:"total"`
	Free   int64  `json:"free"`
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
	MinISR   int     `json:"minIsr"`
	End      *int64  `json:"end"`
	// Bytes is the size of the largest replica.
	Bytes int64 `json:"bytes"`
}

func (c *console) buildClusterView(ctx context.Context) clusterView {
	image := c.monitor.Metadata.Image()
	topics, live := c.monitor.Topics(image), monitor.LiveBrokers(image)
	view := clusterView{ID: c.clusterID, Self: c.monitor.BrokerID, Controller: image.Controller, At: time.Now().UnixMilli()}
	traffic := c.monitor.Traffic()

	var disks []monitor.Disk
	var diskErr error
	var asking sync.WaitGroup
	asking.Go(func() { disks, diskErr = c.monitor.Disks(ctx, live) })
	ends, endErr := c.monitor.Offsets(ctx, partitionsOf(topics...), partition.Latest)
	view.ZooKeeper = c.zooKeeper.Connected(ctx)
	asking.Wait()
	view.Gaps = append(gaps("Offsets", endErr), gaps("Sizes", diskErr)...)

	sizes := map[status.ID]int64{}
	for i, b := range image.Brokers {
		view.Brokers = append(view.Brokers, describeBroker(b, disks[i], sizes))
	}
	down := map[int32]bool{}
	for _, topic := range topics {
		carried := traffic[topic.Name]
		t := topicView{
			Name: topic.Name, Internal: metadata.IsInternal(topic.Name), In: carried[partition.BytesIn], Out: carried[partition.BytesOut],
			Copied: carried[partition.ReplicationBytesIn] + carried[partition.ReplicationBytesOut],
		}
		for _, p := range topic.Partitions {
			id := status.ID{Topic: topic.Name, Index: p.Index}
			t.Partitions = append(t.Partitions, partitionView{
				p.Index, p.Leader, p.LeaderEpoch, p.Replicas, append([]int32{}, p.ISR...), p.MinISR, offsetIn(ends, id), sizes[id],
			})
			for _, replica := range p.Replicas {
				if image.Broker(replica) == nil && !down[replica] {
					down[replica], view.Brokers = true, append(view.Brokers, brokerView{ID: replica})
				}
			}
		}
		view.Topics = append(view.Topics, t)
	}
	slices.SortFunc(view.Brokers, func(a, b brokerView) int { return cmp.Compare(a.ID, b.ID) })
	return view
}

// describeBroker also raises sizes to those of the broker's replicas.
func describeBroker(b metadata.Broker, disk monitor.Disk, sizes map[status.ID]int64) brokerView {
	view := brokerView{ID: b.ID, Live: true, Rack: b.Rack, Incidents: disk.Damage.Incidents, Listeners: map[string]string{}}
	for name, endpoint := range b.Endpoints {
		view.Listeners[name] = endpoint.Address()
	}
	for _, dir := range disk.Dirs {
		d := dirView{Path: dir.Path, Failed: dir.Err != nil, Total: dir.TotalBytes, Free: dir.UsableBytes}
		for _, replica := range dir.Replicas {
			d.Logs += replica.Size
			id := status.ID{Topic: replica.Topic, Index: replica.Partition}
			sizes[id] = max(sizes[id], replica.Size)
		}
		view.Dirs = append(view.Dirs, d)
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

func offsetIn(offsets status.Offsets, id status.ID) *int64 {
	if offset, known := offsets[id]; known {
		return &offset
	}
	return nil
}
