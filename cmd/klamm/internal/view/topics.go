package view

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"

	"github.com/klamm/klamm/broker/status"
)

// Topics is the list of topics.
type Topics []TopicSummary

// TopicSummary counts one copy of each partition. Bytes is -1 if unknown.
type TopicSummary struct {
	Name            string    `json:"topic"`
	Partitions      int       `json:"partitions"`
	Replicas        int       `json:"replicas"`
	Bytes           show.Size `json:"bytes"`
	Offline         int       `json:"offline"`
	UnderReplicated int       `json:"under_replicated"`
	Moving          int       `json:"moving"`
}

// storage is what the tables of topics need besides metadata. What cannot be read shows as unknown.
type storage struct {
	disks cluster.Disks
	moves map[status.ID]cluster.Move
}

func readStorage(ctx context.Context, client *kgo.Client, snapshot cluster.Snapshot) (s storage) {
	s.disks, _ = cluster.ReadDisks(ctx, client, snapshot.BrokerIDs())
	// A reassignment shows as a replica out of sync, so without one there is no need to ask.
	if slices.ContainsFunc(snapshot.Partitions(), func(p cluster.Partition) bool { return len(p.ISR) < len(p.Replicas) }) {
		s.moves, _ = cluster.ReadMoves(ctx, client)
	}
	return s
}

func (s storage) summarize(topic cluster.Topic) TopicSummary {
	summary := TopicSummary{Name: topic.Name, Partitions: len(topic.Partitions), Bytes: -1}
	for _, p := range topic.Partitions {
		replicas := p.Replicas
		if move, moving := s.moves[p.ID]; moving {
			summary.Moving, replicas = summary.Moving+1, move.To
		}
		summary.Replicas = max(summary.Replicas, len(replicas))
		if size := s.disks.Size(p); size >= 0 {
			summary.Bytes = max(summary.Bytes, 0) + show.Size(size)
		}
		if health := p.Health(s.moves); health.Offline {
			summary.Offline++
		} else if health.UnderReplicated() {
			summary.UnderReplicated++
		}
	}
	return summary
}

func (t TopicSummary) health() string {
	var words []string
	for i, count := range []int{t.Offline, t.UnderReplicated, t.Moving} {
		if count > 0 {
			words = append(words, fmt.Sprint(count, " ", []string{"offline", "under-replicated", "moving"}[i]))
		}
	}
	if len(words) == 0 {
		return "ok"
	}
	return show.Some(words)
}

// ListTopics leaves out the brokers' own topics unless internal is set.
func ListTopics(ctx context.Context, client *kgo.Client, internal bool) (Topics, error) {
	snapshot, err := cluster.Read(ctx, client)
	if err != nil {
		return nil, err
	}
	stored, topics := readStorage(ctx, client, snapshot), Topics{}
	for _, topic := range snapshot.Topics {
		if internal || !topic.Internal {
			topics = append(topics, stored.summarize(topic))
		}
	}
	return topics, ctx.Err()
}

// Print writes the table.
func (topics Topics) Print(out io.Writer) {
	table := show.NewTable("TOPIC", "PARTITIONS", "REPLICAS", "SIZE", "HEALTH")
	for _, t := range topics {
		table.Row(t.Name, t.Partitions, t.Replicas, t.Bytes, t.health())
	}
	table.Write(out)
}

// TopicDetail is one topic in full.
type TopicDetail struct {
	Name       string            `json:"topic"`
	ID         string            `json:"id"`
	Settings   map[string]string `json:"settings"`
	Partitions []PartitionDetail `json:"partitions"`

	summary TopicSummary
}

// PartitionDetail has -1 for numbers that are unknown.
type PartitionDetail struct {
	cluster.Partition
	Start    int64     `json:"start"`
	End      int64     `json:"end"`
	Bytes    show.Size `json:"bytes"`
	MovingTo []int32   `json:"moving_to,omitempty"`
}

// DescribeTopic shows the settings that the topic overrides, or with allSettings every one.
func DescribeTopic(ctx context.Context, client *kgo.Client, name string, allSettings bool) (TopicDetail, error) {
	snapshot, err := cluster.Read(ctx, client, name)
	if err != nil {
		return TopicDetail{}, err
	}
	topic, _ := snapshot.Topic(name)
	stored := readStorage(ctx, client, snapshot)
	detail := TopicDetail{Name: name, ID: base64.RawURLEncoding.EncodeToString(topic.ID[:]), summary: stored.summarize(topic)}
	bounds, _ := cluster.ReadBounds(ctx, client, topic.Partitions, cluster.End)
	for _, p := range topic.Partitions {
		detail.Partitions = append(detail.Partitions,
			PartitionDetail{p, bounds.Start.Of(p.ID), bounds.End.Of(p.ID), show.Size(stored.disks.Size(p)), stored.moves[p.ID].To})
	}
	// Settings stay nil for a user who may see the topic but not its settings.
	if described, _ := kadm.NewClient(client).DescribeTopicConfigs(ctx, name); len(described) == 1 && described[0].Err == nil {
		detail.Settings = map[string]string{}
		for _, config := range described[0].Configs {
			if allSettings || config.Source == kmsg.ConfigSourceDynamicTopicConfig {
				detail.Settings[config.Key] = config.MaybeValue()
			}
		}
	}
	return detail, ctx.Err()
}

// Print writes the summary, the settings and the partitions.
func (t TopicDetail) Print(out io.Writer) {
	fmt.Fprintf(out, "Topic %s (id %s): %s of %s, %s, %s\n\n", t.Name, t.ID,
		show.Count(t.summary.Partitions, "partition"), show.Count(t.summary.Replicas, "replica"), t.summary.Bytes, t.summary.health())
	headings := []string{"PARTITION", "LEADER", "REPLICAS", "IN SYNC", "START", "END", "SIZE", "MOVING TO"}
	if t.summary.Moving == 0 {
		headings = headings[:len(headings)-1]
	}
	partitions := show.NewTable(headings...)
	for _, p := range t.Partitions {
		partitions.Row([]any{p.Index, show.Known(p.Leader), p.Replicas, p.ISR, show.Known(p.Start), show.Known(p.End), p.Bytes, p.MovingTo}[:len(headings)]...)
	}
	partitions.Write(out)
	if t.Settings == nil {
		fmt.Fprintln(out, "\nIts settings could not be read.")
	}
	if len(t.Settings) > 0 {
		settings := show.NewTable("SETTING", "VALUE")
		for _, key := range slices.Sorted(maps.Keys(t.Settings)) {
			settings.Row(key, t.Settings[key])
		}
		fmt.Fprintln(out)
		settings.Write(out)
	}
}
