package plan

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ControlledShutdown takes a broker out of every leadership and ISR that can do without it, versions 0 to 3.
func (p *Planner) ControlledShutdown(now time.Time, request *kmsg.ControlledShutdownRequest) (*kmsg.ControlledShutdownResponse, Effects) {
	response := &kmsg.ControlledShutdownResponse{Version: request.Version}
	b := p.brokers[request.BrokerID]
	switch {
	case b == nil:
		response.ErrorCode = kerr.BrokerNotAvailable.Code
		return response, Effects{}
	case request.Version >= 2 && request.BrokerEpoch != unknownBrokerEpoch && request.BrokerEpoch < b.Epoch:
		response.ErrorCode = kerr.StaleBrokerEpoch.Code
		return response, Effects{}
	}
	p.shuttingDown[b.ID] = b.Epoch
	for part := range p.partitions() {
		if !part.active() || len(part.Replicas) == 1 || !slices.Contains(part.Replicas, b.ID) {
			continue
		}
		p.updateLeaderAndISR(part, updateOptions{})
		if part.state.Leader == b.ID {
			response.PartitionsRemaining = append(response.PartitionsRemaining,
				kmsg.ControlledShutdownResponsePartitionsRemaining{Topic: part.topic.name, Partition: part.index})
			continue
		}
		pending := p.pendingFor(part)
		pending.stopped = union(pending.stopped, []int32{b.ID})
	}
	return response, p.finish(now)
}
