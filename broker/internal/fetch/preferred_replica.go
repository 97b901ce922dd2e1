package fetch

import (
	"slices"

	"github.com/klamm/klamm/broker/internal/metadata"
)

// preferredReplica returns the follower in a consumer's rack that the leader sends it to, or
// NoBroker to serve it here. A follower in sync holds all below the high watermark.
func (f *delayedFetch) preferredReplica(e *entry) int32 {
	if e.err != nil || e.result.Diverged != nil || e.position.Offset > e.result.HighWatermark {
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
