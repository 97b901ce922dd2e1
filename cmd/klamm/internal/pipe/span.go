package pipe

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"

	"github.com/klamm/klamm/broker/status"
)

// span tracks a reader's position in the partitions that it owns. A group's callbacks change it from
// another goroutine.
type span struct {
	from, until status.Offsets

	mu      sync.Mutex
	next    status.Offsets // -1 until the group's offset is known
	joining bool
	// uncommitted holds the partitions for which the group has no offset and this reader has not
	// marked one.
	uncommitted map[status.ID]bool
}

func newSpan(from, until status.Offsets, group bool) *span {
	if group {
		return &span{from: from, until: until, next: status.Offsets{}, joining: true, uncommitted: map[status.ID]bool{}}
	}
	return &span{from: from, until: until, next: maps.Clone(from)}
}

// starts leaves out the partitions with nothing to read.
func (s *span) starts() map[string]map[int32]kgo.Offset {
	starts := map[string]map[int32]kgo.Offset{}
	for id, offset := range s.from {
		if s.until != nil && offset >= s.until[id] {
			continue
		}
		if starts[id.Topic] == nil {
			starts[id.Topic] = map[int32]kgo.Offset{}
		}
		starts[id.Topic][id.Index] = kgo.NewOffset().At(offset)
	}
	return starts
}

// advance moves past an offset. It reports whether the offset is in the range, and whether the
// partition's range is now finished.
func (s *span) advance(id status.ID, offset int64) (wanted, finished bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A start beyond the log's end makes the client reset to the beginning. Those records were not
	// asked for.
	if offset < s.from[id] && s.next[id] == s.from[id] {
		return false, false
	}
	s.next[id] = offset + 1
	if s.until == nil {
		return true, false
	}
	return offset < s.until[id], offset+1 >= s.until[id]
}

func (s *span) skipTo(id status.ID, offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if next, owned := s.next[id]; owned {
		s.next[id] = max(next, offset)
	}
}

// unread is empty for a range without end.
func (s *span) unread() (unread status.Offsets, joining bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	unread = maps.Clone(s.next)
	maps.DeleteFunc(unread, func(id status.ID, next int64) bool { return s.until == nil || next >= s.until[id] })
	return unread, s.joining
}

func (s *span) done() bool {
	if s.until == nil {
		return false
	}
	unread, joining := s.unread()
	return len(unread) == 0 && !joining
}

func (s *span) assigned(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.joining = false
	for topic, indexes := range partitions {
		for _, index := range indexes {
			s.next[status.ID{Topic: topic, Index: index}] = -1
		}
	}
}

func (s *span) released(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.joining = true
	for topic, indexes := range partitions {
		for _, index := range indexes {
			id := status.ID{Topic: topic, Index: index}
			delete(s.next, id)
			delete(s.uncommitted, id)
		}
	}
}

// resume starts at the range's start in partitions where the group has committed nothing.
func (s *span) resume(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for topic, partitions := range offsets {
		for index, offset := range partitions {
			id := status.ID{Topic: topic, Index: index}
			s.next[id] = offset.EpochOffset().Offset
			if s.next[id] < 0 {
				s.next[id], partitions[index] = s.from[id], kgo.NewOffset().At(s.from[id])
				s.uncommitted[id] = true
			}
		}
	}
	return offsets, nil
}

func (s *span) marked(id status.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.uncommitted, id)
}

func (s *span) unmarked() []status.ID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.uncommitted))
}

// isTransient reports whether err ended a group session that the client will start again.
func isTransient(err error) bool {
	if _, session := errors.AsType[*kgo.ErrGroupSession](err); !session {
		return false
	}
	code, answered := errors.AsType[*kerr.Error](err)
	return !answered || code.Retriable || code == kerr.UnknownMemberID || code == kerr.IllegalGeneration || code == kerr.RebalanceInProgress
}

// skipInvisible finishes partitions whose last offsets are never delivered, because they were aborted,
// compacted or deleted. The client skips those silently.
func (r *reader) skipInvisible(ctx context.Context) {
	unread, _ := r.span.unread()
	if len(unread) == 0 {
		return
	}
	snapshot, err := cluster.Read(ctx, r.client, r.Topics...)
	if err != nil {
		return // the next idle poll tries again
	}
	for id, next := range unread {
		p, found := snapshot.Partition(id)
		for found && p.Leader >= 0 && next >= 0 && next < r.span.until[id] {
			visible := r.firstVisible(ctx, p, next)
			found, next = visible > next, visible
			if next >= r.span.until[id] {
				r.span.skipTo(id, next)
			}
		}
	}
}

// firstVisible returns an offset with nothing to deliver between from and it.
func (r *reader) firstVisible(ctx context.Context, p cluster.Partition, from int64) int64 {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = p.Index, from, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: p.Topic, TopicID: p.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	if !r.Uncommitted {
		request.IsolationLevel = 1
	}
	response, err := request.RequestWith(ctx, r.client.Broker(int(p.Leader)))
	if err != nil || len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return from
	}
	answer := &response.Topics[0].Partitions[0]
	if answer.ErrorCode == kerr.OffsetOutOfRange.Code {
		starts, _ := cluster.ReadOffsets(ctx, r.client, []cluster.Partition{p}, cluster.Start)
		return max(from, starts[p.ID])
	}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: r.isolation}, answer, kgo.DefaultDecompressor(), nil)
	switch {
	case fetched.Err != nil:
		return from
	case len(fetched.Records) > 0:
		return fetched.Records[0].Offset
	}
	return next
}
