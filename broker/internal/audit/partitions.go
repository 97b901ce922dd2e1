package audit

import (
	"context"
	"maps"
	"slices"
)

// Unknown stands for a value that could not be found.
const Unknown = "unknown"

// partitionsPerLine keeps each value within maxValueBytes.
const partitionsPerLine = 250

// Partitions gathers a change to many partitions, to log it in a few lines for each topic.
type Partitions struct {
	byTopic map[string]map[int32][2]any
}

// Add notes one partition's value before and after.
func (p *Partitions) Add(topic string, partition int32, before, after any) {
	if p.byTopic == nil {
		p.byTopic = map[string]map[int32][2]any{}
	}
	if p.byTopic[topic] == nil {
		p.byTopic[topic] = map[int32][2]any{}
	}
	p.byTopic[topic][partition] = [2]any{before, after}
}

// Empty reports whether nothing was added.
func (p *Partitions) Empty() bool { return p.byTopic == nil }

// Record logs the values by topic and partition. An empty resource stands for each topic.
func (p *Partitions) Record(ctx context.Context, action, resource string, err error) {
	for _, topic := range slices.Sorted(maps.Keys(p.byTopic)) {
		for indexes := range slices.Chunk(slices.Sorted(maps.Keys(p.byTopic[topic])), partitionsPerLine) {
			before, after := map[int32]any{}, map[int32]any{}
			for _, index := range indexes {
				before[index], after[index] = p.byTopic[topic][index][0], p.byTopic[topic][index][1]
			}
			if resource == "" {
				Record(ctx, Change{action, topic, before, after}, err)
			} else {
				Record(ctx, Change{action, resource, map[string]any{topic: before}, map[string]any{topic: after}}, err)
			}
		}
	}
}
