package monitor

import (
	"context"
	"slices"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/status"
)

// maxMoveReads bounds how often the controller is asked while the image keeps changing.
const maxMoveReads = 3

// TopicsWithMoves returns the current image and its topics, in which every partition knows the replicas that
// a reassignment is adding. If the controller does not tell them, they count as out of sync.
func (m *Monitor) TopicsWithMoves(ctx context.Context) (*metadata.Image, []Topic) {
	ctx, cancel := context.WithTimeout(ctx, Timeout/2)
	defer cancel()
	for reads := 1; ; reads++ {
		image := m.Metadata.Image()
		topics := m.Topics(image)
		if !slices.ContainsFunc(topics, Topic.lacksReplica) {
			return image, topics
		}
		moves, err := cluster.ReadMoves(ctx, m.Broker(image.Controller))
		// A move that has ended since the image was taken would leave its new replica looking out of sync.
		if err == nil && m.Metadata.Image() != image && reads < maxMoveReads {
			continue
		}
		for _, t := range topics {
			for i := range t.Partitions {
				p := &t.Partitions[i]
				if move, moving := moves[status.ID{Topic: t.Name, Index: p.Index}]; moving {
					p.Adding = slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return slices.Contains(move.From, id) })
					p.adding = len(p.Adding)
					p.MinISR = m.Settings.Topic(t.Name).MinInsyncReplicas.For(len(p.Replicas), p.adding)
				}
			}
		}
		return image, topics
	}
}

func (t Topic) lacksReplica() bool {
	return slices.ContainsFunc(t.Partitions, func(p Partition) bool { return len(p.ISR) < len(p.Replicas) })
}
