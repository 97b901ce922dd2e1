package incremental

import (
	"maps"
	"slices"

	"github.com/klamm/klamm/consumergroup/internal/assignor"
)

// assignor returns the assignor that most members ask for. The order of the settings breaks a tie.
func (g *Group) assignor(env Env) string {
	best := env.Assignors[0]
	for _, name := range env.Assignors {
		if g.votes[name] > g.votes[best] {
			best = name
		}
	}
	return best
}

// updateTarget runs the assignor if the target is out of date, at most once in AssignmentInterval.
//
// The journal does not hold the target. A restored group computes it again from what the members
// hold, and since the assignors leave a finished assignment alone, a stable group keeps its epoch.
func (g *Group) updateTarget(env Env) {
	if !g.targetGuessed && (g.epoch == g.targetEpoch || env.Now.Before(g.assignedAt.Add(env.AssignmentInterval))) {
		return
	}
	changed := false
	for i, target := range g.assign(assignor.ByName[g.assignor(env)]) {
		m := g.members[i]
		changed = changed || !slices.Equal(m.target, target)
		m.target = target
	}
	if changed && g.epoch == g.targetEpoch {
		g.raiseEpoch("an unfinished rebalance was resumed", nil)
	}
	if g.epoch > g.targetEpoch {
		g.assignedAt = env.Now
	}
	g.targetEpoch, g.targetGuessed = g.epoch, false
}

// assign returns each member's new target. It numbers the topics in the order of their ids, so that
// the assignor's lists are sorted as ours are.
func (g *Group) assign(run assignor.Func) [][]Partition {
	input := assignor.Group{Members: make([]assignor.Member, len(g.members))}
	var lists [][]*Topic
	listAt, sizes := map[**Topic]int{}, map[[16]byte]int32{}
	for i, m := range g.members {
		var address **Topic
		if len(m.topics) > 0 {
			address = &m.topics[0]
		}
		if _, seen := listAt[address]; !seen {
			listAt[address], lists = len(lists), append(lists, m.topics)
			for _, t := range m.topics {
				sizes[t.ID] = t.Partitions
			}
		}
		input.Members[i] = assignor.Member{Name: m.id, Subscription: listAt[address]}
		if m.instanceID != nil {
			input.Members[i].Name, input.Members[i].Static = *m.instanceID, true
		}
	}
	ids, numbers := slices.SortedFunc(maps.Keys(sizes), compareIDs), make(map[[16]byte]int32, len(sizes))
	for number, id := range ids {
		numbers[id], input.Sizes = int32(number), append(input.Sizes, sizes[id])
	}
	for _, list := range lists {
		topics := make([]int32, len(list))
		for i, t := range list {
			topics[i] = numbers[t.ID]
		}
		input.Subscriptions = append(input.Subscriptions, topics)
	}
	for i, m := range g.members {
		previous := make([]assignor.Partition, 0, len(m.target))
		for _, p := range m.target {
			if number, subscribed := numbers[p.Topic]; subscribed {
				previous = append(previous, assignor.Partition{Topic: number, Index: p.Index})
			}
		}
		input.Members[i].Previous = previous
	}

	targets := make([][]Partition, len(g.members))
	for i, assigned := range run(input) {
		targets[i] = make([]Partition, len(assigned))
		for j, p := range assigned {
			targets[i][j] = Partition{ids[p.Topic], p.Index}
		}
	}
	return targets
}
