package monitor

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
)

// Risk is a partition that stopping this broker would leave under its minimum ISR.
type Risk struct {
	Topic string
	Partition
	// Left are the other in-sync replicas that answer.
	Left []int32
}

// Unavoidable reports whether waiting is of no use: the partition needs all its replicas, and has them.
func (r Risk) Unavoidable() bool { return len(r.Left)+1 == len(r.Replicas) }

func (r Risk) String() string {
	return fmt.Sprintf("%s-%d needs %d in sync and would have %d: its replicas are %v, and %v are in sync",
		r.Topic, r.Index, r.MinISR, len(r.Left), r.Replicas, r.ISR)
}

// RisksOfStopping lists the partitions that would fall under their minimum ISR without this broker.
// Brokers that do not answer are returned, and not counted as in sync: a frozen one stays registered
// and in the ISR for many seconds.
func (m *Monitor) RisksOfStopping(ctx context.Context) (risks []Risk, unresponsive []int32) {
	unresponsive = m.unresponsivePeers(ctx)
	image := m.Metadata.Image()
	for _, topic := range m.Topics(image) {
		for _, p := range topic.Partitions {
			if left, at := leftWithout(m.BrokerID, unresponsive, p, image); at && len(left) < p.MinISR {
				risks = append(risks, Risk{topic.Name, p, left})
			}
		}
	}
	return risks, unresponsive
}

func (m *Monitor) unresponsivePeers(ctx context.Context) (unresponsive []int32) {
	others := slices.DeleteFunc(LiveBrokers(m.Metadata.Image()), func(id int32) bool { return id == m.BrokerID })
	answered, _ := fromEach(ctx, others, func(ctx context.Context, broker int32) (bool, error) {
		ping := &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{}}
		_, err := send[*kmsg.MetadataResponse](ctx, m, broker, ping)
		if err != nil { // the connection may date from before the broker's restart
			_, err = send[*kmsg.MetadataResponse](ctx, m, broker, ping)
		}
		return err == nil, nil
	})
	for i, id := range others {
		if !answered[i] {
			unresponsive = append(unresponsive, id)
		}
	}
	return unresponsive
}

func leftWithout(broker int32, unresponsive []int32, p Partition, image *metadata.Image) (left []int32, inSync bool) {
	if !slices.Contains(p.ISR, broker) {
		return nil, false
	}
	return slices.DeleteFunc(slices.Clone(p.ISR), func(id int32) bool {
		return id == broker || image.Broker(id) == nil || slices.Contains(unresponsive, id)
	}), true
}
