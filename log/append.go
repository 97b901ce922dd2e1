package log

import (
	"errors"
	"fmt"
	"math"

	"github.com/klamm/klamm/log/internal/background"
	"github.com/klamm/klamm/log/internal/logdir"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/codec"
	"github.com/klamm/klamm/log/internal/segment"
)

// Validated is a batch that is ready to be appended, once.
type Validated struct {
	bytes  []byte
	header batch.Header
	marker batch.Marker
	origin Origin
	// TransactionV2 applies the rules of KIP-890 part 2 to a transactional batch or a marker.
	TransactionV2 bool
}

// Producer returns the batch's producer, whose id is -1 if it has none.
func (v Validated) Producer() (id int64, epoch int16, transactional bool) {
	return v.header.ProducerID, v.header.ProducerEpoch, v.header.Has(batch.FlagTransactional)
}

// The Produce versions that introduced message format 2 (KIP-98) and zstd (KIP-110).
const firstVersionOfFormat2, firstVersionOfZstd = 3, 7

// Validate checks what one partition was sent against the topic's settings, and
// converts it to the current message format and the topic's compression. It
// takes no lock. The result may alias records, which it and the append may
// modify. Coordinators pass -1 as the version.
func (l *Log) Validate(records []byte, origin Origin, produceVersion int16) (Validated, error) {
	config := l.config.Load()
	rules := batch.Rules{
		MaxBytes: config.MaxMessageBytes, EarliestTime: math.MinInt64, LatestTime: math.MaxInt64,
		Levels: config.levels(), RequireKey: config.Compact, Internal: origin == FromCoordinator, LogAppendTime: config.LogAppendTime,
		AllowLegacy: produceVersion >= 0 && produceVersion < firstVersionOfFormat2,
		AllowZstd:   produceVersion < 0 || produceVersion >= firstVersionOfZstd,
	}
	rules.Codec, rules.ForceCodec = codec.Named(config.Compression)
	if !config.LogAppendTime && (config.TimestampBeforeMaxMs != math.MaxInt64 || config.TimestampAfterMaxMs != math.MaxInt64) {
		now := l.env.nowMs()
		rules.EarliestTime, rules.LatestTime = now-config.TimestampBeforeMaxMs, background.AddMs(now, config.TimestampAfterMaxMs)
	}
	v := Validated{origin: origin}
	var err error
	if v.bytes, err = v.header.Validate(records, &rules); err != nil {
		return Validated{}, err
	}
	if v.marker, err = v.header.Marker(v.bytes); err != nil {
		return Validated{}, err
	}
	if int64(len(v.bytes)) > config.SegmentBytes {
		return Validated{}, fmt.Errorf("%w: %d bytes, and segment.bytes is %d", ErrBatchExceedsSegment, len(v.bytes), config.SegmentBytes)
	}
	return v, nil
}

func (c *Config) levels() codec.Levels {
	return codec.Levels{Gzip: c.GzipLevel, LZ4: c.LZ4Level, Zstd: c.ZstdLevel}
}

// AppendAsLeader checks the producer's sequence, gives the batch its offsets
// and epoch, and writes it. It keeps no reference to the bytes.
func (l *Log) AppendAsLeader(v Validated, leaderEpoch int32) (AppendInfo, error) {
	config := l.config.Load()
	l.appendMu.Lock()
	info, err := l.appendAsLeader(&v, leaderEpoch, config)
	l.appendMu.Unlock()
	if err != nil {
		return AppendInfo{FirstOffset: -1, LastOffset: -1, LogAppendTime: -1}, err
	}
	return info, nil
}

func (l *Log) appendAsLeader(v *Validated, leaderEpoch int32, config *Config) (AppendInfo, error) {
	info, h := AppendInfo{LogAppendTime: -1}, &v.header
	if err := l.checkUsable(); err != nil {
		return info, err
	}
	if v.bytes == nil {
		return info, fmt.Errorf("%w: the batch was not validated", ErrInvalidRecord)
	}
	original, duplicate, err := l.producers.Check(h, v.marker, v.origin == FromClient, v.TransactionV2)
	if err != nil {
		return info, err
	}
	if duplicate {
		info.FirstOffset, info.LastOffset, info.Duplicate = original.LastOffset-int64(original.OffsetDelta), original.LastOffset, true
		if config.LogAppendTime {
			info.LogAppendTime = original.Timestamp
		}
		return info, nil
	}
	now := l.env.nowMs()
	h.SetOffsetAndEpoch(v.bytes, l.end.Load(), max(leaderEpoch, -1))
	if config.LogAppendTime {
		h.Attributes |= batch.FlagLogAppendTime
		h.MaxTimestamp, info.LogAppendTime = now, now
		h.WriteHeaderAndCRC(v.bytes)
	}
	if err := l.write(v.bytes, rangeOf(h), config, now); err != nil {
		return info, l.handleError(err)
	}
	l.publish(h, v.marker)
	info.FirstOffset, info.LastOffset = h.BaseOffset, h.LastOffset
	return info, nil
}

// batchRange is the offsets and the highest timestamp of one or more batches.
type batchRange struct{ BaseOffset, LastOffset, MaxTimestamp int64 }

func rangeOf(h *batch.Header) *batchRange {
	return &batchRange{h.BaseOffset, h.LastOffset, h.MaxTimestamp}
}

// write appends batches to one segment.
func (l *Log) write(batches []byte, extent *batchRange, config *Config, now int64) error {
	if l.active().ShouldRoll(l.limits(config), len(batches), extent.LastOffset, extent.MaxTimestamp, now) {
		// A segment is named after the end of the one before, so that recovery
		// can tell lost batches from a gap left by the leader's compaction.
		base := l.end.Load()
		if extent.LastOffset-base > math.MaxInt32 {
			base = extent.BaseOffset
		}
		if err := l.roll(base); err != nil {
			return err
		}
	}
	var err error
	if config.Preallocate {
		err = l.active().Preallocate(config.SegmentBytes)
	} else {
		err = l.active().AllocateAhead(len(batches), config.SegmentBytes)
	}
	if err != nil {
		return err
	}
	if err := l.active().Append(batches, now); err != nil {
		return err
	}
	if config.FlushMs != math.MaxInt64 && !l.flushScheduled {
		l.flushScheduled = true
		l.env.flushes.Add(flushTask{log: l, all: true}, background.AddMs(now, config.FlushMs))
	}
	return nil
}

func (l *Log) limits(config *Config) segment.Limits {
	ms := config.SegmentMs
	if config.Compact {
		ms = min(ms, config.MaxCompactionLagMs)
	}
	if jitter := min(config.SegmentJitterMs, ms); jitter > 0 {
		ms -= int64(logdir.Hash(l.tp, l.active().Base) % uint64(jitter))
	}
	return segment.Limits{Bytes: config.SegmentBytes, IndexBytes: config.SegmentIndexBytes, Ms: ms}
}

// publish makes a written batch visible. The caller holds appendMu.
func (l *Log) publish(h *batch.Header, marker batch.Marker) {
	ended, isEnd := l.producers.Apply(h, marker)
	if isEnd && ended.Aborted {
		l.active().AddAbort(ended.AbortEntry())
	}
	l.applyFlushMessages(h.LastOffset + 1)
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	if h.LeaderEpoch != l.epochs.Latest() {
		l.epochs.Assign(h.LeaderEpoch, h.BaseOffset)
	}
	l.unstable.FirstOpen = l.producers.FirstOpen()
	if isEnd {
		l.unstable.Add(ended)
	}
	l.size.Add(int64(h.Size))
	l.end.Store(h.LastOffset + 1)
}

// roll begins a new segment and leaves the old one to be synced in the background. The caller holds appendMu.
func (l *Log) roll(base int64) error {
	old := l.active()
	if base <= old.Base {
		return nil
	}
	if err := old.Trim(); err != nil {
		return err
	}
	now := l.env.nowMs()
	fresh, err := l.folder.Create(base, "", now)
	if err != nil {
		return err
	}
	old.Seal(base)
	l.folder.MarkDirUnsynced()
	l.snapshots.Take(&l.producers, base)
	l.stateMu.Lock()
	l.segments = append(l.segments, fresh)
	l.end.Store(base)
	l.stateMu.Unlock()
	l.env.flushes.Add(flushTask{log: l}, now)
	return nil
}

// AppendAsFollower writes batches from the leader as they are, after checking
// their checksums and offsets. It ignores a partial batch at the end. If one
// batch is bad, none is written.
func (l *Log) AppendAsFollower(records []byte) error {
	records, extent, err := validateFollowerBatches(records)
	if err != nil || len(records) == 0 {
		return err
	}
	if end := l.end.Load(); extent.BaseOffset < end && extent.LastOffset >= end && end == l.start.Load() {
		// The leader's log starts inside a batch, and this one is still empty.
		if err := l.TruncateFullyAndStartAt(extent.BaseOffset); err != nil {
			return err
		}
	}
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	return l.appendAsFollower(records, &extent, l.config.Load())
}

func validateFollowerBatches(records []byte) (whole []byte, extent batchRange, err error) {
	extent = batchRange{LastOffset: -1, MaxTimestamp: -1}
	var h batch.Header
	size := 0
	for ; size < len(records); size += h.Size {
		err := h.ParseWhole(records[size:])
		if errors.Is(err, batch.ErrShort) {
			break
		}
		if err == nil {
			_, err = h.Marker(records[size:])
		}
		if err != nil {
			return nil, extent, err
		}
		if h.BaseOffset <= extent.LastOffset || h.LastOffset < h.BaseOffset || h.LastOffset == math.MaxInt64 || h.LeaderEpoch < -1 {
			return nil, extent, fmt.Errorf("%w: offsets %d to %d in epoch %d follow offset %d",
				ErrCorruptBatch, h.BaseOffset, h.LastOffset, h.LeaderEpoch, extent.LastOffset)
		}
		if size == 0 {
			extent.BaseOffset = h.BaseOffset
		}
		extent.LastOffset, extent.MaxTimestamp = h.LastOffset, max(extent.MaxTimestamp, h.MaxTimestamp)
	}
	return records[:size], extent, nil
}

func (l *Log) appendAsFollower(records []byte, extent *batchRange, config *Config) error {
	if err := l.checkUsable(); err != nil {
		return err
	}
	if end := l.end.Load(); extent.BaseOffset < end {
		return fmt.Errorf("%w: the leader sent offset %d, and %s ends at %d", ErrOffsetOutOfRange, extent.BaseOffset, l.tp, end)
	}
	now, next := l.env.nowMs(), l.end.Load()
	inOneWrite := !l.active().ShouldRoll(l.limits(config), len(records), extent.LastOffset, extent.MaxTimestamp, now) &&
		int64(len(records)) <= config.SegmentBytes
	if inOneWrite {
		if err := l.write(records, extent, config, now); err != nil {
			return l.handleError(err)
		}
	}
	var h batch.Header
	for ; len(records) > 0; records = records[h.Size:] {
		err := h.Parse(records)
		if err == nil && !inOneWrite {
			err = l.write(records[:h.Size], rangeOf(&h), config, now)
		}
		if err != nil {
			return l.handleError(err)
		}
		marker, err := h.Marker(records)
		if err != nil {
			return err
		}
		// Missing offsets mean that the leader has compacted this range. In other topics an empty batch stands for an accepted loss.
		if config.Compact && h.HasCompactedRecords() || h.Magic == 2 && h.BaseOffset > next {
			l.manifest.RaiseCompactedBelow(h.LastOffset + 1)
		}
		next = h.LastOffset + 1
		l.publish(&h, marker)
	}
	return nil
}
