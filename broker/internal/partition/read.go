package partition

import (
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/isr"
	"github.com/klamm/klamm/log"
)

// The replica ids of readers that are not followers.
const (
	// Consumer reads committed records.
	Consumer = -1
	// DebuggingReplica reads any replica to its log end, without counting as a follower.
	DebuggingReplica = -2
)

// The special timestamps of ListOffsets.
const (
	Latest        = -1
	Earliest      = -2
	MaxTimestamp  = -3
	EarliestLocal = -4
	LatestTiered  = -5
)

// LogEndQueryEpoch asks OffsetForLeaderEpoch for the last epoch that a log holds.
const LogEndQueryEpoch = math.MaxInt32

// FetchParams describes the sender of a fetch or an offset look-up.
type FetchParams struct {
	// Replica is a follower's broker id, Consumer or DebuggingReplica.
	Replica int32
	// BrokerEpoch is a follower's, or -1.
	BrokerEpoch   int64
	ReadCommitted bool
	// AnyReplica lets a consumer read from a follower.
	AnyReplica bool
	// OldFormat, if set, is the message format before record batches that the consumer needs.
	OldFormat *int8
}

// IsFollower reports whether the reader is a broker copying the log.
func (r FetchParams) IsFollower() bool { return r.Replica >= 0 }

func (r FetchParams) isolation() log.Isolation {
	switch {
	case r.IsFollower() || r.Replica == DebuggingReplica:
		return log.ToLogEnd
	case r.ReadCommitted:
		return log.ToLastStable
	}
	return log.ToHighWatermark
}

func (r FetchParams) needsLeader() bool {
	return r.IsFollower() || (r.Replica != DebuggingReplica && !r.AnyReplica)
}

// FetchPosition is the offset and epochs that a reader sends in a fetch.
type FetchPosition struct {
	// LeaderEpoch is the one that the reader believes current, or NoEpoch.
	LeaderEpoch int32
	Offset      int64
	// LastFetchedEpoch is the epoch of what precedes Offset in the reader's log, or NoEpoch.
	LastFetchedEpoch int32
	// LogStartOffset is where a follower's log starts.
	LogStartOffset int64
	// EpochStartUnrecorded is set until a follower has recorded that it reached the start of the leader's epoch. See
	// package reachedepoch.
	EpochStartUnrecorded bool
}

// EpochEnd is the offset at which a leader epoch ends.
type EpochEnd struct {
	Epoch     int32
	EndOffset int64
}

// FetchResult is the outcome of a fetch. The caller releases its span.
type FetchResult struct {
	log.Fetched
	// Converted takes the place of the span for a reader of an old format.
	Converted []byte
	// DivergingEpoch is set if the reader must truncate. It is the last epoch that both logs can share, with its
	// end offset here.
	DivergingEpoch *EpochEnd
	// OutOfSync is set for a follower outside the ISR. Its next fetch must reach the partition even if
	// nothing changes, so that it can rejoin.
	OutOfSync bool
	// EpochStart is the start offset of the leader's epoch. It is set once a EpochStartUnrecorded follower has reached it.
	EpochStart *int64
}

// Len returns how many bytes of records were fetched.
func (f *FetchResult) Len() int { return f.Span.Len() + len(f.Converted) }

// Fetch reads from a position. If the reader's log has diverged it gets the diverging epoch and no
// records (KIP-595). Otherwise a follower's position is recorded as its progress.
func (p *Partition) Fetch(reader FetchParams, at FetchPosition, maxBytes int, atLeastOneBatch bool) (FetchResult, error) {
	r := p.role.Load()
	if err := r.checkEpoch(at.LeaderEpoch, reader.needsLeader()); err != nil {
		return FetchResult{}, err
	}
	diverged, err := p.divergence(at)
	if reader.Replica == DebuggingReplica && errors.Is(err, kerr.OffsetOutOfRange) {
		return FetchResult{Fetched: log.Fetched{StartOffset: p.log.StartOffset(), HighWatermark: p.log.HighWatermark()}}, nil
	} else if err != nil {
		return FetchResult{}, err
	}
	fetched := FetchResult{DivergingEpoch: diverged}
	if diverged != nil {
		fetched.StartOffset = p.log.StartOffset()
		fetched.HighWatermark, fetched.LastStableOffset = p.log.Watermarks()
	} else {
		if reader.IsFollower() {
			if err := p.updateFollowerState(r, reader, at, &fetched); err != nil {
				return FetchResult{}, err
			}
			if p.isHeld(at.Offset) {
				maxBytes, atLeastOneBatch = 0, false
			}
		}
		if reader.OldFormat == nil {
			fetched.Fetched, err = p.log.Read(at.Offset, maxBytes, reader.isolation(), atLeastOneBatch)
		} else {
			fetched.Converted, fetched.Fetched, err = p.log.ReadConverted(at.Offset, maxBytes, reader.isolation(), atLeastOneBatch, *reader.OldFormat)
		}
	}
	if reader.IsFollower() {
		// A follower deletes records below this offset, so report only deliberate deletions, not segments that
		// went missing.
		fetched.StartOffset = min(fetched.StartOffset, p.log.DeletedBefore())
	}
	if p.role.Load() != r {
		// The log may have been truncated and refilled under the read.
		fetched.Span.Release()
		return FetchResult{}, kerr.NotLeaderForPartition
	}
	return fetched, p.corruptionAsRetriable(r, reader, err)
}

// updateFollowerState records a follower's fetch. The offset of one that is EpochStartUnrecorded does not count
// towards the high watermark yet, unless the epoch starts at offset 0. Package reachedepoch explains why.
func (p *Partition) updateFollowerState(r *role, reader FetchParams, at FetchPosition, fetched *FetchResult) error {
	fetch := isr.Fetch{Replica: reader.Replica, BrokerEpoch: reader.BrokerEpoch, EndOffset: at.Offset, LogStartOffset: at.LogStartOffset}
	if at.EpochStartUnrecorded && at.Offset >= r.epochStartOffset {
		fetched.EpochStart = &r.epochStartOffset
	}
	if at.EpochStartUnrecorded && r.epochStartOffset > 0 {
		fetch.EndOffset = isr.Unknown
	}
	inSync, err := p.recordFollowerFetch(r, fetch)
	fetched.OutOfSync = !inSync
	return err
}

// corruptionAsRetriable replaces CORRUPT_MESSAGE, which clients treat as fatal, with a retriable error
// while another replica may still repair the log.
func (p *Partition) corruptionAsRetriable(r *role, reader FetchParams, err error) error {
	if errors.Is(err, log.ErrCorruptBatch) && r.hasOtherReplicas && !p.unrepairable.Load() && reader.Replica != DebuggingReplica {
		return kerr.KafkaStorageError
	}
	return err
}

// SetUnrepairable says whether the log has damage that no other replica can repair.
func (p *Partition) SetUnrepairable(unrepairable bool) { p.unrepairable.Store(unrepairable) }

// divergence compares a reader's last epoch and offset with this log. It returns nil, nil if they agree.
func (p *Partition) divergence(at FetchPosition) (*EpochEnd, error) {
	if at.Offset < p.log.StartOffset() {
		return nil, kerr.OffsetOutOfRange
	}
	if at.LastFetchedEpoch >= 0 {
		epoch, end := p.log.EndOffsetForEpoch(at.LastFetchedEpoch)
		if epoch < 0 || end < 0 {
			return nil, kerr.OffsetOutOfRange
		}
		if epoch < at.LastFetchedEpoch || end < at.Offset {
			return &EpochEnd{epoch, end}, nil
		}
	}
	if at.Offset > p.log.EndOffset() {
		return nil, kerr.OffsetOutOfRange
	}
	return nil, nil
}

// OffsetForLeaderEpoch returns the largest epoch up to the requested one and its end offset, or -1, -1
// (KIP-101, KIP-279). A DebuggingReplica that asks for LogEndQueryEpoch gets the log end of any replica,
// leader or not. That is how the controller finds the most complete log.
func (p *Partition) OffsetForLeaderEpoch(replica, leaderEpoch, epoch int32) (EpochEnd, error) {
	isLogEndQuery := replica == DebuggingReplica && epoch == LogEndQueryEpoch
	if err := p.role.Load().checkEpoch(leaderEpoch, !isLogEndQuery); err != nil {
		return EpochEnd{NoEpoch, -1}, err
	}
	if isLogEndQuery {
		return EpochEnd{p.ElectionRankEpoch(), p.log.EndOffset()}, nil
	}
	found, end := p.log.EndOffsetForEpoch(epoch)
	return EpochEnd{found, end}, nil
}

// NotFound is the result of a look-up that matched no record.
var NotFound = log.TimestampOffset{Timestamp: -1, Offset: -1, LeaderEpoch: NoEpoch}

// ListOffset finds the first record at or after a timestamp, or one of the special offsets.
func (p *Partition) ListOffset(reader FetchParams, leaderEpoch int32, timestamp int64) (log.TimestampOffset, error) {
	r := p.role.Load()
	if err := r.checkEpoch(leaderEpoch, reader.needsLeader()); err != nil {
		return NotFound, err
	}
	limit, behind := p.readableEnd(reader, r)

	var found log.TimestampOffset
	var ok bool
	var err error
	switch timestamp {
	case Earliest, EarliestLocal:
		start := p.log.StartOffset()
		return log.TimestampOffset{Timestamp: -1, Offset: start, LeaderEpoch: p.log.EpochForOffset(start)}, nil
	case LatestTiered:
		return NotFound, nil
	case Latest:
		if !behind {
			return log.TimestampOffset{Timestamp: -1, Offset: limit, LeaderEpoch: p.log.LatestEpoch()}, nil
		}
	case MaxTimestamp:
		found, ok, err = p.log.OffsetOfMaxTimestamp()
	default:
		found, ok, err = p.log.OffsetForTimestamp(timestamp)
	}
	switch {
	case err != nil:
		return NotFound, p.corruptionAsRetriable(r, reader, err)
	case ok && found.Offset < limit:
		return found, nil
	case behind:
		return NotFound, kerr.OffsetNotAvailable
	}
	return NotFound, nil
}

// readableEnd returns the highest offset visible to the reader. behind is true while a new leader's
// high watermark is below its epoch's start, when the previous leader may have exposed higher offsets
// (KIP-207). Both come from one read of the log's marks, or a commit in between could pair an old end
// with behind == false.
func (p *Partition) readableEnd(reader FetchParams, r *role) (end int64, behind bool) {
	if reader.isolation() == log.ToLogEnd {
		return p.log.EndOffset(), false
	}
	highWatermark, lastStable := p.log.Watermarks()
	behind = highWatermark < r.epochStartOffset
	if reader.isolation() == log.ToLastStable {
		return lastStable, behind
	}
	return highWatermark, behind
}
