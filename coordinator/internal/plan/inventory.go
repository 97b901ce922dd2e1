package plan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/rewind"
)

// inventory holds the logs that one registration of a broker has reported.
type inventory struct {
	// answered is false while a query is on its way.
	answered          bool
	moved, incomplete bool
	logs              map[string]map[int32]rewind.Log
}

// mustReportLogs reports whether a broker has yet to report its logs since the last rewind.
func (p *Planner) mustReportLogs(b *Broker) bool {
	return p.rewind.Generation > 0 && b.ReportsInventory && !slices.Contains(p.rewind.Reported, b.ID)
}

// inventoryOf is nil unless the broker is live and its answer is current.
func (p *Planner) inventoryOf(broker int32) *inventory {
	if i := p.inventories[broker]; i != nil && i.answered {
		return i
	}
	return nil
}

// awaitsInventory reports whether a broker is down or has not answered yet. It is false for a live
// broker that cannot report.
func (p *Planner) awaitsInventory(broker int32) bool {
	b := p.brokers[broker]
	return b == nil || b.ReportsInventory && p.inventoryOf(broker) == nil
}

// requestInventories sends the queries that are needed, and forgets the answers once none is.
func (p *Planner) requestInventories() {
	if !p.step.reviewInventories && len(p.step.truncations) == 0 {
		return
	}
	all := len(p.unidentified) > 0 || p.recovering()
	for _, id := range slices.Sorted(maps.Keys(p.brokers)) {
		b, i, truncations := p.brokers[id], p.inventories[id], p.step.truncations[id]
		switch {
		case !b.ReportsInventory, i != nil && !i.answered:
		case !all && !p.mustReportLogs(b):
			delete(p.inventories, id)
		case i == nil, len(truncations) > 0:
			p.inventories[id] = &inventory{}
			request := &kmsg.LeaderAndISRRequest{
				Version: p.requestsFor(b).LeaderAndISR, ControllerID: p.config.ControllerID, ControllerEpoch: p.config.ControllerEpoch, BrokerEpoch: b.Epoch,
			}
			rewind.SetQuery(&request.UnknownTags, rewind.Query{Truncations: truncations})
			p.queueRequest(b, request, &request.UnknownTags)
		}
	}
}

func (p *Planner) onInventory(now time.Time, broker int32, response *kmsg.LeaderAndISRResponse) {
	if p.inventories[broker] == nil {
		return
	}
	if response.ErrorCode != 0 { // it may have yet to find its registration in the ZooKeeper that is there now
		delete(p.inventories, broker)
		p.step.scheduleElectionRetry = true
		return
	}
	var answer rewind.Inventory
	if found := rewind.InventoryOf(&response.UnknownTags); found != nil {
		answer = *found
	}
	i := &inventory{answered: true, moved: answer.Moved, incomplete: answer.Incomplete, logs: map[string]map[int32]rewind.Log{}}
	for _, l := range answer.Logs {
		if i.logs[l.Topic] == nil {
			i.logs[l.Topic] = map[int32]rewind.Log{}
		}
		i.logs[l.Topic][l.Partition] = l
	}
	p.inventories[broker] = i
	if p.mustReportLogs(p.brokers[broker]) {
		p.recordFirstInventory(broker, answer)
		p.adoptTopics(now) // even if the recovery was over without this broker
	}
	p.applyInventories(now)
}

// applyInventories resumes the work that was waiting for a broker to report or to leave.
func (p *Planner) applyInventories(now time.Time) {
	p.step.reviewInventories, p.step.competingIDs = true, nil
	p.identifyTopics(now)
	if p.rewind.Generation == 0 {
		return
	}
	p.stopExpectingNonReporters()
	if p.recovering() {
		p.adoptTopics(now)
	}
	for part := range p.partitions() {
		if !part.hasState || part.state.Restored {
			p.updateLeaderAndISR(part, updateOptions{})
		}
	}
}

// reportedLog is one broker's log.
type reportedLog struct {
	rewind.Log
	broker int32
}

// reportedLogs returns the reported logs with a topic's name, sorted by partition and then by broker.
func (p *Planner) reportedLogs(name string) (found []reportedLog) {
	for _, id := range slices.Sorted(maps.Keys(p.inventories)) {
		for _, l := range p.inventories[id].logs[name] {
			found = append(found, reportedLog{l, id})
		}
	}
	slices.SortStableFunc(found, func(a, b reportedLog) int { return cmp.Compare(a.Partition, b.Partition) })
	return found
}

// belongsTo reports whether the log has that topic id. Before Kafka 2.8 a log or a topic has none, and the name decides.
func (h reportedLog) belongsTo(id [16]byte) bool {
	return h.TopicID == id || h.TopicID == [16]byte{} || id == [16]byte{}
}
