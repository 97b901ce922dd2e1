package survey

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

// RisksOfStopping lists the partitions that cannot spare this broker. It does not count
// on the silent brokers: a frozen one stays registered and in sync for many seconds.
func (s *Survey) RisksOfStopping(ctx context.Context) (risks []Risk, silent []int32) {
	silent = s.silentPeers(ctx)
	image := s.Metadata.Image()
	for _, topic := range s.Topics(image) {
		for _, p := range topic.Partitions {
			if left, at := leftWithout(s.BrokerID, silent, p, image); at && len(left) < p.MinISR {
				risks = append(risks, Risk{topic.Name, p, left})
			}
		}
	}
	return risks, silent
}

func (s *Survey) silentPeers(ctx context.Context) (silent []int32) {
	others := slices.DeleteFunc(LiveBrokers(s.Metadata.Image()), func(id int32) bool { return id == s.BrokerID })
	answered, _ := fromEach(ctx, others, func(ctx context.Context, broker int32) (bool, error) {
		ping := &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{}}
		_, err := ask[*kmsg.MetadataResponse](ctx, s, broker, ping)
		if err != nil { // the connection may date from before the broker's restart
			_, err = ask[*kmsg.MetadataResponse](ctx, s, broker, ping)
		}
		return err == nil, nil
	})
	for i, id := range others {
		if !answered[i] {
			silent = append(silent, id)
		}
	}
	return silent
}

func leftWithout(broker int32, silent []int32, p Partition, image *metadata.Image) (left []int32, inSync bool) {
	if !slices.Contains(p.ISR, broker) {
		return nil, false
	}
	return slices.DeleteFunc(slices.Clone(p.ISR), func(id int32) bool {
		return id == broker || image.Broker(id) == nil || slices.Contains(silent, id)
	}), true
}
