package settings

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/log"
)

func entryLine(e Entry) string {
	show := func(v *string) string {
		if v == nil {
			return "null"
		}
		return *v
	}
	line := fmt.Sprintf("%s=%s %s", e.Name, show(e.Value), e.Source)
	for _, y := range e.Synonyms {
		line += fmt.Sprintf(" [%s=%s %s]", y.Name, show(y.Value), y.Source)
	}
	return strings.ReplaceAll(line, "_CONFIG", "")
}

// The expected lines are what Kafka 3.9.2 answers with the same settings.
func TestDescribe(t *testing.T) {
	s := mustLoad(t, "log.retention.minutes=90", "log.segment.bytes=+2000000", "log.cleaner.min.cleanable.ratio=.25", "made.up=1")
	s, _ = s.WithDynamic(map[string]string{"message.max.bytes": "70000", "log.roll.jitter.ms": "5"}, map[string]string{"message.max.bytes": "60000"})
	for _, c := range []struct {
		entries []Entry
		want    []string
	}{
		{s.DescribeTopic(map[string]string{"min.cleanable.dirty.ratio": "0.00001", "segment.ms": "+60000"}), []string{
			"retention.ms=5400000 DEFAULT",
			"segment.ms=60000 DYNAMIC_TOPIC [segment.ms=60000 DYNAMIC_TOPIC]",
			"segment.bytes=2000000 STATIC_BROKER [log.segment.bytes=+2000000 STATIC_BROKER] [log.segment.bytes=1073741824 DEFAULT]",
			"segment.jitter.ms=5 DYNAMIC_DEFAULT_BROKER [log.roll.jitter.ms=5 DYNAMIC_DEFAULT_BROKER] [log.roll.jitter.hours=0 DEFAULT]",
			"min.cleanable.dirty.ratio=1.0E-5 DYNAMIC_TOPIC [min.cleanable.dirty.ratio=1.0E-5 DYNAMIC_TOPIC] [log.cleaner.min.cleanable.ratio=.25 STATIC_BROKER] [log.cleaner.min.cleanable.ratio=0.5 DEFAULT]",
		}},
		{s.DescribeBroker(), []string{
			"log.roll.ms=null DEFAULT",
			"made.up=null STATIC_BROKER [made.up=null STATIC_BROKER]",
			"log.retention.minutes=90 STATIC_BROKER [log.retention.minutes=90 STATIC_BROKER] [log.retention.hours=168 DEFAULT]",
			"message.max.bytes=60000 DYNAMIC_BROKER [message.max.bytes=60000 DYNAMIC_BROKER] [message.max.bytes=70000 DYNAMIC_DEFAULT_BROKER] [message.max.bytes=1048588 DEFAULT]",
		}},
		{s.DescribeClusterDefaults(), []string{
			"message.max.bytes=70000 DYNAMIC_DEFAULT_BROKER [message.max.bytes=70000 DYNAMIC_DEFAULT_BROKER]",
		}},
	} {
		var lines []string
		for _, entry := range c.entries {
			lines = append(lines, entryLine(entry))
		}
		for _, want := range c.want {
			if !slices.Contains(lines, want) {
				t.Errorf("missing %s in:\n%s", want, strings.Join(lines, "\n"))
			}
		}
	}
}

func TestTopicDefaultsAreKafkas(t *testing.T) {
	got, warnings := mustLoad(t).Topic(nil)
	if want := (Topic{Log: log.DefaultConfig(), DownConversion: true, KeepDeleted: 24 * time.Hour}); got != want || len(warnings) > 0 {
		t.Errorf("got %+v, want %+v; warnings %v", got, want, warnings)
	}
}

func TestEachTopicSettingReachesItsField(t *testing.T) {
	overrides := map[string]string{
		"segment.bytes": "101", "segment.ms": "102", "segment.jitter.ms": "103", "segment.index.bytes": "104",
		"index.interval.bytes": "105", "retention.bytes": "106", "retention.ms": "107", "file.delete.delay.ms": "108",
		"flush.messages": "109", "flush.ms": "110", "max.message.bytes": "111", "cleanup.policy": "compact",
		"preallocate": "true", "message.timestamp.type": "LogAppendTime", "delete.retention.ms": "112",
		"min.compaction.lag.ms": "113", "max.compaction.lag.ms": "114", "min.cleanable.dirty.ratio": "0.1",
		"compression.type": "zstd", "compression.gzip.level": "4", "compression.lz4.level": "5", "compression.zstd.level": "6",
		"message.timestamp.before.max.ms": "115", "message.timestamp.difference.max.ms": "116", "min.insync.replicas": "2",
		"unclean.leader.election.enable": "true", "message.downconversion.enable": "false",
	}
	want := Topic{MinInsyncReplicas: 2, UncleanElection: true, KeepDeleted: 108 * time.Millisecond, Log: log.Config{
		SegmentBytes: 101, SegmentMs: 102, SegmentJitterMs: 103, SegmentIndexBytes: 104, IndexIntervalBytes: 105,
		RetentionBytes: 106, RetentionMs: 107, FileDeleteDelayMs: 108, FlushMessages: 109, FlushMs: 110, MaxMessageBytes: 111,
		Compact: true, Preallocate: true, LogAppendTime: true, DeleteRetentionMs: 112, MinCompactionLagMs: 113,
		MaxCompactionLagMs: 114, MinCleanableDirtyRatio: 0.1, Compression: "zstd", GzipLevel: 4, LZ4Level: 5, ZstdLevel: 6,
		TimestampBeforeMaxMs: 115, TimestampAfterMaxMs: 116,
	}}
	if got, warnings := mustLoad(t).Topic(overrides); got != want || len(warnings) > 0 {
		t.Errorf("as the topic's own: got %+v, want %+v; warnings %v", got, want, warnings)
	}
	var defaults []string
	for name, raw := range overrides {
		defaults = append(defaults, inheritance[name]+"="+raw)
	}
	if got, _ := mustLoad(t, defaults...).Topic(nil); got != want {
		t.Errorf("as the broker's defaults: got %+v, want %+v", got, want)
	}
}

func TestRetentionTakesTheStrongestSpelling(t *testing.T) {
	for overrides, want := range map[string]int64{
		"log.retention.hours=2":                          7_200_000,
		"log.retention.minutes=2 log.retention.hours=2":  120_000,
		"log.retention.ms=2 log.retention.minutes=2":     2,
		"log.retention.hours=-1":                         -1,
		"log.retention.hours=2147483647":                 2147483647 * 3_600_000,
		"log.retention.minutes=-5 log.retention.hours=1": -1,
	} {
		if got, _ := mustLoad(t, strings.Fields(overrides)...).Topic(nil); got.Log.RetentionMs != want {
			t.Errorf("%s: retention is %d ms, want %d", overrides, got.Log.RetentionMs, want)
		}
	}
}

func pairs(s string) map[string]string {
	config := map[string]string{}
	for _, pair := range strings.Fields(s) {
		name, raw, _ := strings.Cut(pair, "=")
		config[name] = raw
	}
	return config
}

func TestValidateTopic(t *testing.T) {
	s := mustLoad(t)
	for config, want := range map[string]string{
		"retention.ms=0 cleanup.policy= retention.bytes=-5":                         "no error",
		"leader.replication.throttled.replicas=0:1,1:2 remote.storage.enable=false": "no error",
		"retention.ms=-2":                                  "from -1 to",
		"cleanup.policy=Compact":                           "drawn from compact, delete",
		"compression.gzip.level=0":                         "from 1 to 9, or -1",
		"min.compaction.lag.ms=10 max.compaction.lag.ms=5": "must not be above max.compaction.lag.ms",
		"remote.storage.enable=true":                       "no tiered storage",
		"leader.replication.throttled.replicas=a":          "partition:broker",
		"message.format.version=9.9":                       "a Kafka version",
		"retension.ms=1":                                   "Unknown topic config name: retension.ms (did you mean retention.ms?)",
		"log.retention.hours=1":                            "did you mean retention.ms?",
	} {
		assertContains(t, message(s.ValidateTopic(pairs(config))), want)
	}
}

func TestValidateDynamic(t *testing.T) {
	s := mustLoad(t)
	for config, want := range map[string]string{
		"log.retention.ms=5 num.io.threads=4 made.up=1 leader.replication.throttled.rate=5": "no error",
		"log.retention.hours=1":                   "set log.retention.ms instead",
		"broker.id=1":                             "broker.id cannot be changed dynamically",
		"log.retention.ms=0":                      "or -1 for no limit",
		"ssl.keystore.location=x":                 "only for one listener",
		"listener.name.a.ssl.keystore.location=x": "only for one broker",
		"listeners=PLAINTEXT://a:1":               "only for one broker",
		"log.cleaner.min.compaction.lag.ms=10 log.cleaner.max.compaction.lag.ms=5": "must not be above",
	} {
		assertContains(t, message(s.ValidateDynamic(DynamicChange{After: pairs(config)}, allUsable)), want)
	}
}

func TestBadStoredValuesAreSkippedOneByOne(t *testing.T) {
	s, warnings := mustLoad(t, "broker.id=1").WithDynamic(pairs("log.segment.bytes=1MB log.retention.ms=5 broker.id=7"), nil)
	assertContains(t, strings.Join(warnings, "\n"), `log.segment.bytes is "1MB"`, "broker.id cannot be changed dynamically")
	topic, warnings := s.Topic(pairs("retention.ms=soon flush.ms=9"))
	assertContains(t, strings.Join(warnings, "\n"), `retention.ms is "soon"`)
	if s.Int(BrokerID) != 1 || topic.Log.SegmentBytes != 1<<30 || topic.Log.RetentionMs != 5 || topic.Log.FlushMs != 9 {
		t.Errorf("broker %d, topic %+v", s.Int(BrokerID), topic)
	}
}
