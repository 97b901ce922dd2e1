package console

import (
	"fmt"
	"net/http"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/partition"

	"github.com/klamm/klamm/broker/status"
)

// segmentsShown bounds each partition's list; the newest are kept.
const segmentsShown = 100

// topicDetail adds to a topicView what costs too much to find for every topic.
type topicDetail struct {
	Settings   []settingView             `json:"settings"`
	Partitions map[int32]partitionDetail `json:"partitions"`
	Gaps       []string                  `json:"gaps,omitempty"`
}

type settingView struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Own marks what is set on the topic itself.
	Own bool `json:"own"`
}

type partitionDetail struct {
	Start *int64 `json:"start"`
	// Segments are those of this broker's replica, if it has one.
	Segments     []segmentView `json:"segments,omitempty"`
	SegmentCount int           `json:"segmentCount"`
}

type segmentView struct {
	Base  int64 `json:"base"`
	Bytes int64 `json:"bytes"`
}

func (c *console) topic(r *http.Request) (topicDetail, error) {
	name, image := r.URL.Query().Get("name"), c.Monitor.Metadata.Image()
	if image.Topic(name) == nil {
		return topicDetail{}, fmt.Errorf("topic %w", errNotFound)
	}
	topic := c.Monitor.Topic(image, image.Topic(name))
	starts, err := c.Monitor.Offsets(r.Context(), partitionsOf(topic), partition.Earliest)
	detail := topicDetail{Partitions: map[int32]partitionDetail{}, Gaps: gaps("First offsets", err)}
	for _, p := range topic.Partitions {
		d := partitionDetail{Start: known(starts.Of(status.ID{Topic: name, Index: p.Index}))}
		if p.Local != nil {
			segments := p.Local.Log().Segments()
			d.SegmentCount = len(segments)
			for _, s := range segments[max(0, len(segments)-segmentsShown):] {
				d.Segments = append(d.Segments, segmentView{s.BaseOffset, s.Size})
			}
		}
		detail.Partitions[p.Index] = d
	}
	for _, entry := range c.Monitor.Settings.Broker().DescribeTopic(c.Monitor.Settings.Overrides(name)) {
		if entry.Value != nil { // nil for a secret
			detail.Settings = append(detail.Settings, settingView{entry.Name, *entry.Value, entry.Source == kmsg.ConfigSourceDynamicTopicConfig})
		}
	}
	return detail, nil
}
