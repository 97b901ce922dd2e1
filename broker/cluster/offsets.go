package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/show"

	"github.com/klamm/klamm/broker/status"
)

// A Query is a time in Unix milliseconds, or one of these.
type Query int64

// The offsets that a leader can be asked for.
const (
	End    Query = -1
	Start  Query = -2
	Stable Query = -100 // the end, or where the oldest open transaction begins
)

// ReadOffsets asks the partitions' leaders. It returns what it got, and an error if that is not all.
func ReadOffsets(ctx context.Context, client *kgo.Client, partitions []Partition, query Query) (status.Offsets, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	if query == Stable {
		request.IsolationLevel, query = 1, End
	}
	var failure error
	for _, p := range partitions {
		if p.Leader < 0 {
			failure = fmt.Errorf("%s has no leader", p.ID)
			continue
		}
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != p.Topic {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: p.Topic})
		}
		asked, last := kmsg.NewListOffsetsRequestTopicPartition(), &request.Topics[len(request.Topics)-1]
		asked.Partition, asked.Timestamp = p.Index, int64(query)
		last.Partitions = append(last.Partitions, asked)
	}
	offsets := status.Offsets{}
	if len(request.Topics) == 0 {
		return offsets, failure
	}
	for _, shard := range client.RequestSharded(ctx, request) {
		if shard.Err != nil {
			failure = fmt.Errorf("listing offsets: %w", shard.Err)
			continue
		}
		for _, t := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
			for _, p := range t.Partitions {
				if id := (status.ID{Topic: t.Topic, Index: p.Partition}); p.ErrorCode != 0 {
					failure = fmt.Errorf("listing the offsets of %s: %w", id, kerr.ErrorForCode(p.ErrorCode))
				} else {
					offsets[id] = p.Offset
				}
			}
		}
	}
	return offsets, failure
}

// Position is a place in a partition, as a flag gives it. The zero value is none.
type Position struct {
	text   string
	kind   positionKind
	number int64
}

type positionKind int

const (
	atOffset positionKind = iota + 1
	beforeEnd
	atTime
)

// PositionHelp lists the forms of a Position.
const PositionHelp = `A position is start, end, an offset such as 42, -10 for ten before the end, or a
time: 90m or 2d ago, 2026-03-01, 2026-03-01T14:30 (local unless it has a zone), or
@ and milliseconds since 1970.`

// At is the first record at or after a time.
func At(t time.Time) Position {
	return Position{show.Time(t), atTime, max(0, t.UnixMilli())}
}

// Set reads one of the forms in PositionHelp.
func (p *Position) Set(text string) error {
	digits, fromEnd := strings.CutPrefix(text, "-")
	number, err := strconv.ParseUint(digits, 10, 63)
	switch t, isTime := show.ParseTime(text, time.Now()); {
	case text == "start":
		*p = Position{text, atOffset, 0}
	case text == "end":
		*p = Position{text, beforeEnd, 0}
	case err == nil && fromEnd:
		*p = Position{text, beforeEnd, int64(number)}
	case err == nil:
		*p = Position{text, atOffset, int64(number)}
	case isTime:
		*p = At(t)
	default:
		return errors.New("want start, end, an offset, -N, or a time such as 90m or 2026-03-01T14:30")
	}
	return nil
}

func (p *Position) String() string { return p.text }

// Type names the flag's value in help.
func (*Position) Type() string { return "position" }

// Given reports whether there is a position.
func (p *Position) Given() bool { return p.kind != 0 }

// Bounds are partitions with their first offset and the one after their last.
type Bounds struct {
	Partitions []Partition
	Start, End status.Offsets
}

// ReadBounds finds the bounds, with End or Stable as the end.
func ReadBounds(ctx context.Context, client *kgo.Client, partitions []Partition, end Query) (Bounds, error) {
	starts, startErr := ReadOffsets(ctx, client, partitions, Start)
	ends, err := ReadOffsets(ctx, client, partitions, end)
	if err == nil {
		err = startErr
	}
	return Bounds{partitions, starts, ends}, err
}

// Resolve finds the position in each partition, no lower than its start. An
// offset may lie past the end; a time that no record has reached is the end.
func (p *Position) Resolve(ctx context.Context, client *kgo.Client, within Bounds) (offsets status.Offsets, err error) {
	offsets = maps.Clone(within.End)
	if p.kind == atTime {
		if offsets, err = ReadOffsets(ctx, client, within.Partitions, Query(p.number)); err != nil {
			return nil, err
		}
	}
	for id, offset := range offsets {
		switch {
		case p.kind == atOffset:
			offset = p.number
		case p.kind == beforeEnd:
			offset -= p.number
		case offset < 0 || offset > within.End[id]:
			offset = within.End[id]
		}
		offsets[id] = max(offset, within.Start[id])
	}
	return offsets, nil
}
