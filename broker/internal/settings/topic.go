package settings

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/klamm/klamm/broker/internal/isr"
	"github.com/klamm/klamm/log"
)

// A deleted topic is kept for defaultKeepDeleted unless file.delete.delay.ms or its broker setting is set.
const defaultKeepDeleted, maxKeepDeleted = 24 * time.Hour, 10 * 365 * 24 * time.Hour

// Topic is what governs one topic on this broker.
type Topic struct {
	Log               log.Config
	MinInsyncReplicas isr.Minimum
	UncleanElection   bool
	DownConversion    bool
	// KeepDeleted is how long the topic can be brought back after its deletion.
	KeepDeleted time.Duration
	// The replicas that the two replication throttles apply to.
	LeaderThrottled, FollowerThrottled *Replicas
}

// topicSetting is a setting of one topic.
type topicSetting struct {
	*setting
	inherits string // the broker setting that gives its default, or ""
}

// inheritance pairs each topic setting with the broker setting from which it takes
// its default, type, range and help.
var inheritance = map[string]string{
	"cleanup.policy":                      "log.cleanup.policy",
	"compression.gzip.level":              "compression.gzip.level",
	"compression.lz4.level":               "compression.lz4.level",
	"compression.type":                    "compression.type",
	"compression.zstd.level":              "compression.zstd.level",
	"delete.retention.ms":                 "log.cleaner.delete.retention.ms",
	"file.delete.delay.ms":                "log.segment.delete.delay.ms",
	"flush.messages":                      "log.flush.interval.messages",
	"flush.ms":                            "log.flush.interval.ms",
	"index.interval.bytes":                "log.index.interval.bytes",
	"local.retention.bytes":               "log.local.retention.bytes",
	"local.retention.ms":                  "log.local.retention.ms",
	"max.compaction.lag.ms":               "log.cleaner.max.compaction.lag.ms",
	"max.message.bytes":                   "message.max.bytes",
	"message.downconversion.enable":       "log.message.downconversion.enable",
	"message.format.version":              "log.message.format.version",
	"message.timestamp.after.max.ms":      "log.message.timestamp.after.max.ms",
	"message.timestamp.before.max.ms":     "log.message.timestamp.before.max.ms",
	"message.timestamp.difference.max.ms": "log.message.timestamp.difference.max.ms",
	"message.timestamp.type":              "log.message.timestamp.type",
	"min.cleanable.dirty.ratio":           "log.cleaner.min.cleanable.ratio",
	"min.compaction.lag.ms":               "log.cleaner.min.compaction.lag.ms",
	"min.insync.replicas":                 "min.insync.replicas",
	"preallocate":                         "log.preallocate",
	"retention.bytes":                     "log.retention.bytes",
	"retention.ms":                        "log.retention.ms",
	"segment.bytes":                       "log.segment.bytes",
	"segment.index.bytes":                 "log.index.size.max.bytes",
	"segment.jitter.ms":                   "log.roll.jitter.ms",
	"segment.ms":                          "log.roll.ms",
	"unclean.leader.election.enable":      "unclean.leader.election.enable",
}

// topicOnlySections holds the topic settings that no broker setting stands behind.
var topicOnlySections = []*section{
	{title: "", support: honoured, note: "", rows: []row{
		{"leader.replication.throttled.replicas", list, "", throttledReplicas, dynamic, "The replicas that `leader.replication.throttled.rate` applies to while they lead."},
		{"follower.replication.throttled.replicas", list, "", throttledReplicas, dynamic, "The replicas that `follower.replication.throttled.rate` applies to while they follow."},
	}},
	{title: "", support: inert, note: "Used only by tiered storage.", rows: []row{
		{"remote.log.copy.disable", boolean, "false", anything, dynamic, ""},
		{"remote.log.delete.on.disable", boolean, "false", anything, dynamic, ""},
	}},
	{title: "", support: refused, note: "klamm has no tiered storage.", rows: []row{
		{"remote.storage.enable", boolean, "false", anything, dynamic, ""},
	}},
}

var topicSettings map[string]*topicSetting

func indexTopicSettings() map[string]*topicSetting {
	settings := map[string]*topicSetting{}
	for name, d := range index(topicOnlySections) {
		settings[name] = &topicSetting{setting: d}
	}
	for name, parent := range inheritance {
		d := *brokerSettings[parent]
		d.name = name
		settings[name] = &topicSetting{setting: &d, inherits: parent}
	}
	settings["retention.ms"].allowed = atLeast(-1) // unlike a broker, a topic may keep nothing
	return settings
}

func (s *Settings) deriveTopicDefaults() map[string]value {
	values := make(map[string]value, len(topicSettings))
	for name, d := range topicSettings {
		if d.inherits == "" {
			values[name] = d.defaultValue
			continue
		}
		for _, key := range synonymsOf(d.inherits) {
			if v := s.value(key); !v.null {
				if key != d.inherits {
					v = numberValue(v.number * unitOf(key).Milliseconds())
				}
				values[name] = v
				break
			}
		}
	}
	values["retention.ms"] = numberValue(max(-1, values["retention.ms"].number))
	for _, name := range []string{"message.timestamp.before.max.ms", "message.timestamp.after.max.ms"} {
		values[name] = timestampLimit(values, name)
	}
	return values
}

// timestampLimit falls back on the older setting that limits both directions.
func timestampLimit(values map[string]value, name string) value {
	if values[name].number == math.MaxInt64 {
		return values["message.timestamp.difference.max.ms"]
	}
	return values[name]
}

// topicValues lays the usable overrides over the defaults, and lists what is wrong
// with the others.
func (s *Settings) topicValues(overrides map[string]string) (values map[string]value, used, problems []string) {
	values = maps.Clone(s.topicDefaults)
	for _, name := range sortedNames(overrides) {
		d := topicSettings[name]
		if d == nil {
			problems = append(problems, unknownForTopics(name))
		} else if v, err := d.read(overrides[name]); err != nil {
			problems = append(problems, err.Error())
		} else {
			values[name], used = v, append(used, name)
		}
	}
	return values, used, problems
}

func unknownForTopics(name string) string {
	near := ""
	for topicName, parent := range inheritance {
		if slices.Contains(synonymsOf(parent), name) {
			near = topicName
		}
	}
	if near == "" {
		near = nearest(name, sortedNames(topicSettings))
	}
	message := fmt.Sprintf("Unknown topic config name: %.200s", name) // tools look for Kafka's words
	if near != "" {
		message += " (did you mean " + near + "?)"
	}
	return message
}

// ValidateTopic checks the whole set of a topic's own settings.
func (s *Settings) ValidateTopic(overrides map[string]string) error {
	values, _, problems := s.topicValues(overrides)
	if err := checkCompactionLags(values); err != nil {
		problems = append(problems, err.Error())
	}
	return oneLine(problems)
}

func checkCompactionLags(values map[string]value) error {
	if low, high := values["min.compaction.lag.ms"].number, values["max.compaction.lag.ms"].number; low > high {
		return fmt.Errorf("min.compaction.lag.ms is %d; it must not be above max.compaction.lag.ms, which is %d", low, high)
	}
	return nil
}

// Topic lays a topic's own settings over the broker's defaults. A value that
// cannot be used is skipped with a warning.
func (s *Settings) Topic(overrides map[string]string) (t Topic, warnings []string) {
	v, used, problems := s.topicValues(overrides)
	for _, problem := range problems {
		warnings = append(warnings, problem+". The value is skipped")
	}
	policy := v["cleanup.policy"].items()
	minimum := isr.DefaultMinimum
	if s.IsSet(MinInSyncReplicas) || slices.Contains(used, "min.insync.replicas") {
		minimum = isr.Minimum(v["min.insync.replicas"].number)
	}
	keepDeleted := defaultKeepDeleted
	if s.isSet(inheritance["file.delete.delay.ms"]) || slices.Contains(used, "file.delete.delay.ms") {
		keepDeleted = time.Duration(min(v["file.delete.delay.ms"].number, maxKeepDeleted.Milliseconds())) * time.Millisecond
	}
	return Topic{
		KeepDeleted:       keepDeleted,
		MinInsyncReplicas: minimum,
		UncleanElection:   v["unclean.leader.election.enable"].isTrue(),
		DownConversion:    v["message.downconversion.enable"].isTrue(),
		LeaderThrottled:   replicasIn(v["leader.replication.throttled.replicas"]),
		FollowerThrottled: replicasIn(v["follower.replication.throttled.replicas"]),
		Log: log.Config{
			SegmentBytes:           v["segment.bytes"].number,
			SegmentMs:              v["segment.ms"].number,
			SegmentJitterMs:        v["segment.jitter.ms"].number,
			SegmentIndexBytes:      v["segment.index.bytes"].number,
			IndexIntervalBytes:     v["index.interval.bytes"].number,
			RetentionBytes:         max(-1, v["retention.bytes"].number),
			RetentionMs:            v["retention.ms"].number,
			FileDeleteDelayMs:      v["file.delete.delay.ms"].number,
			FlushMessages:          v["flush.messages"].number,
			FlushMs:                v["flush.ms"].number,
			MaxMessageBytes:        v["max.message.bytes"].number,
			Delete:                 slices.Contains(policy, "delete"),
			Compact:                slices.Contains(policy, "compact"),
			Preallocate:            v["preallocate"].isTrue(),
			LogAppendTime:          v["message.timestamp.type"].text == "LogAppendTime",
			DeleteRetentionMs:      v["delete.retention.ms"].number,
			MinCompactionLagMs:     v["min.compaction.lag.ms"].number,
			MaxCompactionLagMs:     v["max.compaction.lag.ms"].number,
			MinCleanableDirtyRatio: v["min.cleanable.dirty.ratio"].real,
			Compression:            v["compression.type"].text,
			GzipLevel:              int(v["compression.gzip.level"].number),
			LZ4Level:               int(v["compression.lz4.level"].number),
			ZstdLevel:              int(v["compression.zstd.level"].number),
			TimestampBeforeMaxMs:   timestampLimit(v, "message.timestamp.before.max.ms").number,
			TimestampAfterMaxMs:    timestampLimit(v, "message.timestamp.after.max.ms").number,
		},
	}, warnings
}
