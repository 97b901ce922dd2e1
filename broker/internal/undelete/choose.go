package undelete

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/broker/undo"
	"github.com/klamm/klamm/coordinator/deleted"
)

// maxLosses bounds the losses that are explained for one topic.
const maxLosses = 10

// holdings is what the brokers have reported of their copies.
type holdings struct {
	// answered is sorted.
	answered []int32
	// partial holds those of them that may have more copies than they have reported.
	partial map[int32]bool
	copies  map[copyKey]replicaCopy
}

type copyKey struct {
	topic             deleted.ID
	partition, broker int32
}

func holdingsOf(reports map[int32]Report) holdings {
	h := holdings{slices.Sorted(maps.Keys(reports)), map[int32]bool{}, map[copyKey]replicaCopy{}}
	for broker, report := range reports {
		h.partial[broker] = report.Partial
		for _, c := range report.Copies {
			h.copies[copyKey{c.From, c.Partition, broker}] = c
		}
	}
	return h
}

func (h holdings) absent(brokers []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(brokers), func(id int32) bool { return slices.Contains(h.answered, id) })
}

// absentReplicas lists the brokers that had replicas of a topic and did not answer.
func (h holdings) absentReplicas(t deleted.Topic) []int32 {
	return h.absent(slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.Replicas...)))))
}

// unreadable lists those of a partition's brokers whose copy may be on a disk that they cannot use now.
func (h holdings) unreadable(t deleted.Topic, index int32, brokers []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(brokers), func(id int32) bool {
		_, held := h.copies[copyKey{t.ID, index, id}]
		return held || !h.partial[id]
	})
}

// outOfReach lists the brokers that may have a copy of a topic which they have not reported.
func (h holdings) outOfReach(t deleted.Topic) []int32 {
	brokers := h.absentReplicas(t)
	for index, replicas := range t.Replicas {
		brokers = append(brokers, h.unreadable(t, int32(index), replicas)...)
	}
	return slices.Compact(slices.Sorted(slices.Values(brokers)))
}

// choice is how one partition comes back.
type choice struct {
	deleted.Partition
	// best is the leader's copy, or zero.
	best replicaCopy
	// loss is "" if the leader holds every committed record.
	loss string
}

// choose picks a partition's leader. As in a failover, a member of the ISR has every committed record, unless
// it has lost writes since. Only copies that equal the leader's begin in sync; the others catch up as followers.
func (h holdings) choose(t deleted.Topic, index int32) choice {
	c := choice{Partition: deleted.Partition{Replicas: t.Replicas[index], Unclean: t.Unclean}}
	isr, copies := t.ISR[index], map[int32]replicaCopy{}
	var holders []int32
	var committed int64
	for _, id := range c.Replicas {
		if found, held := h.copies[copyKey{t.ID, index, id}]; held {
			holders, copies[id] = append(holders, id), found
			if slices.Contains(isr, id) {
				committed = max(committed, found.HighWatermark)
			}
		}
	}
	candidates := slices.DeleteFunc(slices.Clone(holders), func(id int32) bool {
		return !slices.Contains(isr, id) || copies[id].MayLackWrites || copies[id].End < committed
	})
	if len(candidates) == 0 {
		candidates, c.Unclean = holders, true
		c.loss = "no copy that was in sync is left whole"
		if absent := h.absent(isr); len(absent) > 0 {
			c.loss = fmt.Sprintf("a copy that was in sync may be on broker %d, which does not answer", absent[0])
		} else if failed := h.unreadable(t, index, isr); len(failed) > 0 {
			c.loss = fmt.Sprintf("a copy that was in sync may be on broker %d, which cannot read all its replicas", failed[0])
		}
	}
	if len(candidates) == 0 {
		c.loss += "; it would come back empty"
		c.startEmpty(h, index)
		return c
	}
	leader := slices.MaxFunc(candidates, func(a, b int32) int {
		return cmp.Or(cmp.Compare(copies[a].LastEpoch, copies[b].LastEpoch), cmp.Compare(copies[a].End, copies[b].End))
	})
	c.best, c.ISR = copies[leader], []int32{leader}
	if c.loss != "" {
		c.loss += fmt.Sprintf("; the best, on broker %d, ends before offset %d", leader, c.best.End)
	}
	for _, id := range candidates {
		// A follower without the leader's abort markers could be elected with its transactions open.
		if id != leader && copies[id].LastEpoch == c.best.LastEpoch && copies[id].End == c.best.End && c.best.OpenTransactions == 0 {
			c.ISR = append(c.ISR, id)
		}
	}
	return c
}

// startEmpty gives a partition without a copy a leader that runs, in place of its first replica if need be.
// A broker with a failed disk comes last, since it makes no log for a replica that may lie there.
func (c *choice) startEmpty(h holdings, index int32) {
	able := slices.DeleteFunc(slices.Clone(h.answered), func(id int32) bool { return h.partial[id] })
	if len(able) == 0 {
		able = h.answered
	}
	if i := slices.IndexFunc(c.Replicas, func(id int32) bool { return slices.Contains(able, id) }); i >= 0 {
		c.ISR = c.Replicas[i : i+1]
		return
	}
	if len(able) > 0 {
		c.Replicas = append([]int32{able[int(index)%len(able)]}, c.Replicas[1:]...)
	}
	c.ISR = c.Replicas[:1]
}

// plan chooses for the partitions from first on, and sums up what would come back.
func (h holdings) plan(t deleted.Topic, first int) ([]choice, undo.Deleted) {
	choices, summary := make([]choice, len(t.Replicas)), describe(t)
	for index := int32(first); int(index) < len(choices); index++ {
		c := h.choose(t, index)
		choices[index] = c
		summary.Offsets += c.best.End - c.best.Start
		summary.Bytes += c.best.Bytes
		if c.loss != "" {
			summary.Incomplete++
			if len(summary.Losses) < maxLosses {
				summary.Losses = append(summary.Losses, undo.Loss{Partition: index, Reason: c.loss})
			}
		}
	}
	return choices, summary
}

func describe(t deleted.Topic) undo.Deleted {
	return undo.Deleted{Topic: t.Topic, ID: t.ID, DeletedAt: time.UnixMilli(t.DeletedAt), KeptUntil: time.UnixMilli(t.KeptUntil), Partitions: len(t.Replicas)}
}
