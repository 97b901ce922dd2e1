package log

import (
	"math"
	"time"

	"github.com/klamm/klamm/log/internal/logdir"

	"github.com/rs/zerolog"
)

// TopicPartition names one log. Its fields are Topic and Partition, and it prints as its folder's name, such as "orders-0".
type TopicPartition = logdir.TopicPartition

// CompareNames orders by topic, and then by partition.
func CompareNames(a, b TopicPartition) int { return logdir.Compare(a, b) }

// Config holds one topic's settings in Kafka's units. Where Kafka reads -1 as
// unlimited, so does this package. Start from DefaultConfig: zero is a limit,
// not the absence of one.
type Config struct {
	SegmentBytes, SegmentMs, SegmentJitterMs, SegmentIndexBytes, IndexIntervalBytes         int64
	RetentionBytes, RetentionMs, FileDeleteDelayMs, FlushMessages, FlushMs, MaxMessageBytes int64
	// Delete and Compact are the two halves of cleanup.policy.
	Delete, Compact, Preallocate, LogAppendTime               bool
	DeleteRetentionMs, MinCompactionLagMs, MaxCompactionLagMs int64
	MinCleanableDirtyRatio                                    float64
	// Compression is producer, uncompressed, gzip, snappy, lz4 or zstd.
	Compression                               string
	GzipLevel, LZ4Level, ZstdLevel            int
	TimestampBeforeMaxMs, TimestampAfterMaxMs int64
}

// DefaultConfig returns the topic defaults of Kafka 3.9.
func DefaultConfig() Config {
	const day = 24 * 60 * 60 * 1000
	return Config{
		SegmentBytes: 1 << 30, SegmentMs: 7 * day, SegmentIndexBytes: 10 << 20, IndexIntervalBytes: 4096,
		RetentionBytes: -1, RetentionMs: 7 * day, FileDeleteDelayMs: 60_000,
		FlushMessages: math.MaxInt64, FlushMs: math.MaxInt64, MaxMessageBytes: 1<<20 + 12,
		Delete: true, DeleteRetentionMs: day, MaxCompactionLagMs: math.MaxInt64, MinCleanableDirtyRatio: 0.5,
		Compression: "producer", GzipLevel: -1, LZ4Level: 9, ZstdLevel: 3,
		TimestampBeforeMaxMs: math.MaxInt64, TimestampAfterMaxMs: math.MaxInt64,
	}
}

// CleanerConfig paces compaction. A zero Backoff or BufferBytes means Kafka's default.
type CleanerConfig struct {
	Backoff time.Duration
	// BufferBytes bounds the key map of one pass.
	BufferBytes int64
	// BytesPerSecond bounds the cleaner's reads and writes; zero is no bound.
	BytesPerSecond float64
}

// Options configures a Manager. A zero interval or size means Kafka's default.
type Options struct {
	Dirs      []string
	ClusterID string
	BrokerID  int32
	// ConfigFor returns a topic's settings, which nobody may change afterwards. It must be cheap and never block.
	ConfigFor func(topic string) *Config
	Logger    zerolog.Logger

	RetentionCheckInterval          time.Duration
	RecoveryCheckpointInterval      time.Duration
	HighWatermarkCheckpointInterval time.Duration
	ProducerIDExpiration            time.Duration

	// ScrubInterval is how often each segment is read back; zero is never. ScrubBytesPerSecond bounds that; zero is no bound.
	ScrubInterval       time.Duration
	ScrubBytesPerSecond float64

	CleanerEnabled bool
	Cleaner        CleanerConfig
	// AllReplicasInSync must be cheap and never block; nil means always. While it is
	// false, compaction keeps the tombstones and markers that a replica may have missed.
	AllReplicasInSync func(TopicPartition) bool
	// MayDiscard must be cheap and never block; nil means always. While it is false, neither
	// retention nor compaction touches a log. It is called after the log's settings are read.
	MayDiscard func(TopicPartition) bool

	// SuspendsExpiry, if set, reports whether a topic is to keep its records for now, however old.
	// It must be cheap and never block.
	SuspendsExpiry func(topicID [16]byte) bool

	// NestStrays, if set, reports whether -stray folders must lie where Kafka before 3.7 does not look.
	NestStrays func() bool

	// StallTimeout is how long a call to a disk may take before its dir counts as stalled; zero is no limit.
	StallTimeout time.Duration
	// OnStall, if set, is called when Manager.StalledDirs changes. It must not block or call the Manager.
	OnStall func()
	// OnDamage, if set, is called when a log is found damaged. It must not block or call the Manager.
	OnDamage func()
	// OnDirFailure is called once for each dir that goes offline after Open,
	// from a goroutine that holds no lock of this package.
	OnDirFailure func(dir string, offline []TopicPartition, cause error)
}
