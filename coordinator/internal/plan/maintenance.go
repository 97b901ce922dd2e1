package plan

import "slices"

// Maintenance lists the brokers that an operator wants to lead nothing. They stay in their ISRs, and lead
// where no other member can, so maintenance never takes a partition offline or weakens its durability.
type Maintenance struct{ Brokers []int32 }

// drainLeaders hands over what the brokers in maintenance lead.
func (p *Planner) drainLeaders() {
	for part := range p.partitions() {
		if part.active() && slices.Contains(p.maintenance, part.state.Leader) {
			p.updateLeaderAndISR(part, updateOptions{})
		}
	}
}

// chooseLeader picks one of the candidates, of which there must be some. It keeps the current leader if it
// can, and otherwise goes by the order of the assignment. It takes a broker in maintenance only if all are.
func (p *Planner) chooseLeader(part *partition, candidates []int32, current int32) int32 {
	if available := difference(candidates, p.maintenance); len(available) > 0 {
		candidates = available
	}
	if slices.Contains(candidates, current) {
		return current
	}
	return intersection(part.Replicas, candidates)[0]
}
