package heal

import (
	"context"
	"slices"
	"time"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/log"
)

// missingInterval is how often replicas that are refetching missing records are checked.
const missingInterval = 250 * time.Millisecond

// watchMissing closes the incidents of followers that were missing records at startup, once they have caught up.
func (h *Healer) watchMissing(context.Context) time.Duration {
	missing, image := h.Incidents.Missing(), h.metadata.Image()
	if len(missing) == 0 {
		return idle
	}
	defer h.Incidents.Sync()
	for id, offsets := range missing {
		state := image.Partition(id.Topic, id.Partition)
		p, err := h.Replicas.Get(id)
		switch {
		case image.Broker(h.Link.BrokerID) == nil:
		case state == nil || !slices.Contains(state.Replicas, h.Link.BrokerID):
			h.Incidents.EndMissing(id)
		case err != nil || !h.Replicas.HasHadLeader(id):
		case p.Log().EndOffset() >= offsets.To || slices.Contains(state.ISR, h.Link.BrokerID):
			h.Incidents.EndMissing(id)
			if kept, known := h.Replicas.LeaderEndAtElection(p.Log()); known && kept < offsets.To {
				h.Incidents.Add(damage.Lost, id, log.Extent{From: max(kept, offsets.From), To: offsets.To},
					"the log has lost its end and no other replica has it, so these offsets are used again")
			} else if p.Log().EndOffset() >= offsets.To {
				h.Incidents.Add(damage.Repaired, id, offsets, "the end of the log was fetched again from the leader")
			}
		}
	}
	return missingInterval
}
