package api

import (
	"context"
	"errors"
	"hash/maphash"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/log"
)

const (
	// oldOffsetsTimeout bounds the reading of offsets that are about to change.
	oldOffsetsTimeout = 2 * time.Second
	// A connection that moves a group forwards more than maxResetsInARun times, without a pause of runPause, is a consumer's.
	maxResetsInARun = 5
	runPause        = 5 * time.Minute
	maxRuns         = 1 << 16
)

// groupOffsets is a group's offsets before a change. It is nil if they could not be read.
type groupOffsets map[log.TopicPartition]int64

func (o groupOffsets) of(topic string, partition int32) any {
	if offset, found := o[log.TopicPartition{Topic: topic, Partition: partition}]; found {
		return offset
	}
	if o == nil {
		return audit.Unknown
	}
	return nil
}

// storedOffsets sends an OffsetFetch of version 0, which any broker answers from the znodes, or of version 7 for all offsets.
func (p *parts) storedOffsets(ctx context.Context, request *kmsg.OffsetFetchRequest) groupOffsets {
	ctx, cancel := context.WithTimeout(ctx, oldOffsetsTimeout)
	defer cancel()
	response, stored := p.Groups.OffsetFetch(ctx, request), groupOffsets{}
	if response.ErrorCode != 0 {
		return nil
	}
	for _, t := range response.Topics {
		for _, at := range t.Partitions {
			if at.ErrorCode == 0 && at.Offset >= 0 {
				stored[log.TopicPartition{Topic: t.Topic, Partition: at.Partition}] = at.Offset
			}
		}
	}
	return stored
}

func (p *parts) allOffsets(ctx context.Context, group string) groupOffsets {
	return p.storedOffsets(ctx, &kmsg.OffsetFetchRequest{Version: 7, Group: group})
}

// groupOutcome is the error of a code for audit.Record. A write that timed out may yet take effect.
func groupOutcome(code int16) error {
	err := kerr.ErrorForCode(code)
	if code == kerr.RequestTimedOut.Code || code == kerr.CoordinatorNotAvailable.Code {
		return errors.Join(err, audit.ErrInDoubt)
	}
	return err
}

func (p *parts) deleteGroups(ctx context.Context, request *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	response := &kmsg.DeleteGroupsResponse{Version: request.Version}
	for _, group := range request.Groups {
		old := p.allOffsets(ctx, group)
		result := p.Groups.DeleteGroups(ctx, &kmsg.DeleteGroupsRequest{Version: request.Version, Groups: []string{group}}).Groups[0]
		response.Groups = append(response.Groups, result)
		var deleted audit.Partitions
		for id, offset := range old {
			deleted.Add(id.Topic, id.Partition, offset, nil)
		}
		err := groupOutcome(result.ErrorCode)
		deleted.Record(ctx, "group.delete", group, err)
		if old == nil {
			audit.Record(ctx, audit.Change{Action: "group.delete", Resource: group, Old: audit.Unknown}, err)
		} else if deleted.Empty() {
			audit.Record(ctx, audit.Change{Action: "group.delete", Resource: group, Old: struct{}{}}, err)
		}
	}
	return response
}

func (p *parts) deleteOffsets(ctx context.Context, request *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	old := p.allOffsets(ctx, request.Group)
	response := p.Groups.OffsetDelete(ctx, request)
	var deleted audit.Partitions
	for t, topic := range request.Topics {
		for i, asked := range topic.Partitions {
			refused := response.ErrorCode == 0 && response.Topics[t].Partitions[i].ErrorCode != 0
			if was := old.of(topic.Topic, asked.Partition); was != nil && !refused {
				deleted.Add(topic.Topic, asked.Partition, was, nil)
			}
		}
	}
	deleted.Record(ctx, "offsets.delete", request.Group, groupOutcome(response.ErrorCode))
	return response
}

// resetRuns counts the commits of each connection and group, for as long as they follow each other without a pause.
type resetRuns struct {
	mu   sync.Mutex
	seed maphash.Seed
	// current began at began, and last holds the runPause before that.
	last, current map[uint64]int
	began         time.Time
}

// add counts a commit, and reports whether it is among the first of its run.
func (r *resetRuns) add(connection uint64, group string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if age := time.Since(r.began); age >= 2*runPause {
		r.seed, r.last, r.current, r.began = maphash.MakeSeed(), nil, map[uint64]int{}, time.Now()
	} else if age >= runPause || len(r.current) >= maxRuns {
		r.last, r.current, r.began = r.current, map[uint64]int{}, time.Now()
	}
	key := r.key(connection, group)
	count, found := r.current[key]
	if !found {
		count = r.last[key]
	}
	r.current[key] = count + 1
	return count < maxResetsInARun
}

// takeBack uncounts a commit that was refused, so that a reset which works at its tenth attempt is logged.
func (r *resetRuns) takeBack(connection uint64, group string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if key := r.key(connection, group); r.current[key] > 0 {
		r.current[key]--
	}
}

func (r *resetRuns) key(connection uint64, group string) uint64 {
	return maphash.String(r.seed, group) + connection
}

// auditResets logs commits that come from outside the group.
//
// Consumers that assign themselves partitions send the very same requests as a tool that resets offsets, and go
// on doing so. So a move backwards is always logged, and a move forwards unless it continues a long run.
func (p *parts) auditResets(serve handler) handler {
	runs := new(resetRuns)
	return func(ctx context.Context, call *server.Call) server.Reply {
		request := call.Request.(*kmsg.OffsetCommitRequest)
		if request.Version > 0 && (request.Generation >= 0 || request.MemberID != "") {
			return serve(ctx, call)
		}
		changes, backwards := false, false
		known := request.Version > 0 && p.Groups.Journalled(request, func(_ log.TopicPartition, old, next int64) {
			changes, backwards = changes || next != old, backwards || next < old
		})
		if known && !changes {
			return serve(ctx, call)
		}
		if early := runs.add(call.Connection, request.Group); !early && !backwards {
			return serve(ctx, call)
		}
		old, connection, ctx := p.offsetsBefore(ctx, request, known), call.Connection, p.asSender(ctx, call)
		return editResponse(serve(ctx, call), func(response *kmsg.OffsetCommitResponse) {
			if refused := recordReset(ctx, request, old, response); refused {
				runs.takeBack(connection, request.Group)
			}
		})
	}
}

func (p *parts) offsetsBefore(ctx context.Context, request *kmsg.OffsetCommitRequest, journalled bool) groupOffsets {
	old := groupOffsets{}
	if journalled && p.Groups.Journalled(request, func(id log.TopicPartition, offset, _ int64) {
		if offset >= 0 {
			old[id] = offset
		}
	}) {
		return old
	}
	if request.Version > 0 {
		return p.allOffsets(ctx, request.Group)
	}
	return p.storedOffsets(ctx, &kmsg.OffsetFetchRequest{Group: request.Group, Topics: each(request.Topics, func(t kmsg.OffsetCommitRequestTopic) kmsg.OffsetFetchRequestTopic {
		return kmsg.OffsetFetchRequestTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(at kmsg.OffsetCommitRequestTopicPartition) int32 { return at.Partition })}
	})})
}

// recordReset also reports whether all of the commit was certainly refused.
func recordReset(ctx context.Context, request *kmsg.OffsetCommitRequest, old groupOffsets, response *kmsg.OffsetCommitResponse) (refused bool) {
	byCode := map[int16]*audit.Partitions{}
	for t, topic := range request.Topics {
		for i, asked := range topic.Partitions {
			code := response.Topics[t].Partitions[i].ErrorCode
			if byCode[code] == nil {
				byCode[code] = new(audit.Partitions)
			}
			if was := old.of(topic.Topic, asked.Partition); was != asked.Offset {
				byCode[code].Add(topic.Topic, asked.Partition, was, asked.Offset)
			}
		}
	}
	refused = true
	for code, reset := range byCode {
		err := groupOutcome(code)
		reset.Record(ctx, "offsets.reset", request.Group, err)
		refused = refused && err != nil && !errors.Is(err, audit.ErrInDoubt)
	}
	return refused
}
