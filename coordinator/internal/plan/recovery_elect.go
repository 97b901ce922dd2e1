package plan

import (
	"cmp"
	"maps"
	"slices"

	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
)

// electAfterRewind elects the most complete log once every broker that may hold one has reported, or if
// forced, among those that have. First the other logs are truncated to a prefix of it. Two leaders may
// have used the same epoch, so followers could not find the divergence themselves.
func (p *Planner) electAfterRewind(part *partition, forced bool) {
	logs := p.logsOf(part)
	if !part.state.Searching && p.mayHaveMoved(part, logs) {
		next := part.state
		next.Searching = true
		p.writeState(part, next)
	}
	missing := p.missingReports(part, logs)
	if forced {
		part.electionForced = true // remembered, since truncations and a new assignment each take another step
	}
	if !part.electionForced && (len(missing) > 0 || p.competingTopicID(part.topic) != nil) {
		return
	}
	if slices.ContainsFunc(part.Replicas, func(id int32) bool { return p.brokers[id] != nil && p.awaitsInventory(id) }) {
		return
	}
	if len(logs) == 0 {
		for _, id := range part.Replicas {
			if p.inventoryOf(id) != nil {
				logs = append(logs, reportedLog{rewind.Log{LatestEpoch: -1}, id})
			}
		}
	}
	if len(logs) == 0 {
		part.electionForced = false
		return
	}
	best := p.mostComplete(part, logs)
	if p.isShuttingDown(best.broker) || p.assignToLogs(part, logs) || p.truncateToMatch(part, logs, best) {
		return
	}
	for _, l := range logs {
		part.state.LeaderEpoch = max(part.state.LeaderEpoch, l.LatestEpoch)
	}
	if len(missing) > 0 {
		p.warn("unclean election: broker %d leads %s although brokers %v have not reported their logs; acknowledged writes may be lost", best.broker, part, missing)
		p.step.UncleanElections++
	}
	part.electionForced, p.step.reviewInventories = false, true
	p.beginLeaderEpoch(part, znode.State{Leader: best.broker, ISR: []int32{best.broker}, UnverifiedSinceRewind: union(missing, filter(part.Replicas, p.drained))})
}

// logsOf returns a partition's logs, on whichever broker, those of its replicas first.
func (p *Planner) logsOf(part *partition) (logs []reportedLog) {
	for _, id := range union(part.Replicas, slices.Sorted(maps.Keys(p.inventories))) {
		if i := p.inventoryOf(id); i != nil {
			if l, held := i.logs[part.topic.name][part.index]; held && (reportedLog{Log: l}).belongsTo(part.topic.id) {
				logs = append(logs, reportedLog{l, id})
			}
		}
	}
	return logs
}

func brokersOf(logs []reportedLog) (brokers []int32) {
	for _, l := range logs {
		brokers = append(brokers, l.broker)
	}
	return brokers
}

// mayHaveMoved reports whether a replica lacks its log, or has seen a reassignment that ZooKeeper lost.
func (p *Planner) mayHaveMoved(part *partition, logs []reportedLog) bool {
	return slices.ContainsFunc(part.Replicas, func(id int32) bool {
		i := p.inventoryOf(id)
		return p.drained(id) || i != nil && (i.moved || !slices.Contains(brokersOf(logs), id))
	})
}

func (p *Planner) missingReports(part *partition, logs []reportedLog) []int32 {
	needed := part.Replicas
	if part.state.Searching {
		needed = union(union(needed, p.rewind.Expected), slices.Sorted(maps.Keys(p.brokers)))
	}
	return filter(needed, func(id int32) bool {
		i := p.inventoryOf(id)
		return p.awaitsInventory(id) && !p.drained(id) || i != nil && i.incomplete && !slices.Contains(brokersOf(logs), id)
	})
}

// mostComplete picks the best log. If one is a prefix of another, the longer wins, and diverged logs
// are compared by branch. Among equal logs it prefers a broker that is ahead of ZooKeeper, since
// another may have applied an outdated retention, and then the first.
func (p *Planner) mostComplete(part *partition, logs []reportedLog) reportedLog {
	return slices.MaxFunc(logs, func(a, b reportedLog) int {
		ahead := func(h reportedLog) bool { return slices.Contains(p.rewind.Ahead, h.broker) }
		divergence := rewind.DivergenceOffset(a.Log, b.Log)
		if divergence == min(a.End, b.End) {
			return cmp.Or(cmp.Compare(a.End, b.End), compareBools(ahead(a), ahead(b)))
		}
		return p.branchOf(part, logs, a, divergence).compare(p.branchOf(part, logs, b, divergence))
	})
}

// branch describes the logs that agree with each other beyond a point of divergence.
type branch struct {
	// acknowledged: a high watermark has passed that point, or min.insync.replicas of two or more hold what follows it.
	acknowledged bool
	// ahead: one of them is on a broker that saw what ZooKeeper forgot.
	ahead bool
	epoch int32
	end   int64
}

func (p *Planner) branchOf(part *partition, logs []reportedLog, of reportedLog, divergence int64) (b branch) {
	copies := 0
	for _, l := range logs {
		if rewind.DivergenceOffset(l.Log, of.Log) > divergence {
			copies++
			b.acknowledged, b.ahead = b.acknowledged || l.HighWatermark > divergence, b.ahead || slices.Contains(p.rewind.Ahead, l.broker)
			b.epoch, b.end = max(b.epoch, l.LatestEpoch), max(b.end, l.End)
		}
	}
	if p.config.MinISR != nil {
		minimum := p.config.MinISR(part.topic.name, len(part.Replicas))
		b.acknowledged = b.acknowledged || minimum >= 2 && copies >= minimum
	}
	return b
}

// compare prefers a branch with acknowledged records, then the later epoch. Both can have acknowledged
// records, after an unclean election or if a broker kept leading through the rewind, and their epochs
// are then not comparable. In that case the branch that was in use before the rewind wins, unless the
// other is both later and longer.
func (b branch) compare(other branch) int {
	later, longer, ahead := cmp.Compare(b.epoch, other.epoch), cmp.Compare(b.end, other.end), compareBools(b.ahead, other.ahead)
	if b.acknowledged && other.acknowledged && ahead != 0 && (later != -ahead || longer != -ahead) {
		return ahead
	}
	return cmp.Or(compareBools(b.acknowledged, other.acknowledged), later, ahead, longer)
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// assignToLogs adds the brokers that have a partition's log to its assignment, in place of replicas
// that have none. It reports whether any such broker was unassigned.
func (p *Planner) assignToLogs(part *partition, logs []reportedLog) bool {
	unassigned := difference(brokersOf(logs), part.Replicas)
	if len(unassigned) == 0 {
		return false
	}
	next := znode.Assignment{Replicas: slices.Clone(part.Replicas)}
	for at, id := range part.Replicas {
		if i := p.inventoryOf(id); len(unassigned) > 0 && (p.drained(id) || i != nil && !i.incomplete && !slices.Contains(brokersOf(logs), id)) {
			next.Replicas[at], unassigned = unassigned[0], unassigned[1:]
		}
	}
	if len(unassigned) > 0 {
		next = rotatedAssignment(union(next.Replicas, unassigned), part.index)
	}
	if !p.writeDenied(part.topic, znode.WholeTopic) {
		p.assign(part, next)
		p.step.scheduleElectionRetry = true // a state is written before an assignment, and must not name a leader outside it
	}
	return true
}

// truncateToMatch tells each replica to set aside the records that are not in the best log, and reports
// whether any has such records.
func (p *Planner) truncateToMatch(part *partition, logs []reportedLog, best reportedLog) (truncating bool) {
	for _, l := range logs {
		if divergence := rewind.DivergenceOffset(l.Log, best.Log); divergence < l.End {
			p.warn("the log of %s on broker %d differs from the most complete, on broker %d; it sets its offsets %d to %d aside", part, l.broker, best.broker, divergence, l.End-1)
			if l.HighWatermark > divergence && !p.rewind.SetAside {
				p.rewind.SetAside, p.rewind.Dismissed, p.step.rewindChanged = true, false, true
			}
			if p.step.truncations == nil {
				p.step.truncations = map[int32][]rewind.Truncation{}
			}
			p.step.truncations[l.broker], truncating = append(p.step.truncations[l.broker], rewind.Truncation{Topic: part.topic.name, Partition: part.index, Offset: divergence}), true
		}
	}
	return truncating
}
