package fetch

import (
	"slices"

	"github.com/klamm/klamm/broker/internal/metadata"
)

// preferredReplica returns an in-sync follower in the consumer's rack (KIP-392), or NoBroker if the
// leader should serve the fetch. Such a follower has every record below the high watermark.
func (f *delayedFetch) preferredReplica(e *cachedPartition) int32 {
	if e.err != nil || e.result.DivergingEpoch != nil || e.position.Offset > e.result.HighWatermark {
		return metadata.NoBroker
	}
	image := f.options.Metadata.Image()
	elsewhere := func(id int32) bool {
		_, reachable := image.Endpoint(id, f.listener)
		return !reachable || image.Broker(id).Rack == nil || *image.Broker(id).Rack != f.request.Rack
	}
	if leader, _ := e.partition.Leader(); !elsewhere(leader) {
		return metadata.NoBroker
	}
	near := slices.DeleteFunc(e.partition.InSyncFollowersWith(e.position.Offset), elsewhere)
	if len(near) == 0 {
		return metadata.NoBroker
	}
	return near[int(e.index)%len(near)]
}
