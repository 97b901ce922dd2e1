package survey

import (
	"fmt"
	"slices"

	"github.com/klamm/klamm/broker/internal/metadata"
)

// Risk is a partition that stopping this broker would leave under its minimum ISR.
type Risk struct {
	Topic string
	Partition
	// Left are the live in-sync replicas other than this one.
	Left []int32
}

// Unavoidable reports whether waiting is of no use: the partition needs all its replicas, and has them.
func (r Risk) Unavoidable() bool { return len(r.Left)+1 == len(r.Replicas) }

func (r Risk) String() string {
	return fmt.Sprintf("%s-%d needs %d in sync and would have %d: its replicas are %v, and %v are in sync",
		r.Topic, r.Index, r.MinISR, len(r.Left), r.Replicas, r.ISR)
}

// RisksOfStopping lists the partitions that cannot spare this broker.
func (s *Survey) RisksOfStopping() (risks []Risk) {
	image := s.Metadata.Image()
	for _, topic := range s.Topics(image) {
		for _, p := range topic.Partitions {
			if left, at := leftWithout(s.BrokerID, p, image); at && len(left) < p.MinISR {
				risks = append(risks, Risk{topic.Name, p, left})
			}
		}
	}
	return risks
}

func leftWithout(broker int32, p Partition, image *metadata.Image) (left []int32, inSync bool) {
	if !slices.Contains(p.ISR, broker) {
		return nil, false
	}
	return slices.DeleteFunc(slices.Clone(p.ISR), func(id int32) bool { return id == broker || image.Broker(id) == nil }), true
}
