package fetch

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	pt "github.com/klamm/klamm/broker/internal/partition/partitiontest"
	"github.com/klamm/klamm/broker/internal/settings"
)

const forever = int32(time.Hour / time.Millisecond)

type rig struct {
	*testing.T
	service    *Service
	partitions []*partition.Partition
	last       *kmsg.FetchResponse
}

func newRig(t *testing.T, slots int) *rig {
	broker, cache := pt.NewBroker(t, 1), metadata.NewCache()
	r := &rig{T: t}
	for i := range int32(3) {
		r.partitions = append(r.partitions, broker.Replica(i))
	}
	pt.Elect(t, 1, 0, []int32{1}, r.partitions...)
	cache.Update(&kmsg.UpdateMetadataRequest{Version: 8, TopicStates: []kmsg.UpdateMetadataRequestTopicState{
		{Topic: pt.Topic, TopicID: pt.TopicID, PartitionStates: make([]kmsg.UpdateMetadataRequestTopicPartition, 1)},
	}})
	r.service = New(Options{
		Replicas: broker, Metadata: cache, MaxBytes: 1 << 20, SessionSlots: slots,
		Settings: func(string) *settings.Topic { return &settings.Topic{DownConversion: true} },
	})
	return r
}

// request asks for each partition from the offset that follows it.
func request(session, epoch int32, partitionsAndOffsets ...int) *kmsg.FetchRequest {
	q := kmsg.NewPtrFetchRequest()
	q.Version, q.SessionID, q.SessionEpoch, q.MinBytes = 17, session, epoch, 1
	q.Topics = []kmsg.FetchRequestTopic{{TopicID: pt.TopicID}}
	for i := 0; i < len(partitionsAndOffsets); i += 2 {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(partitionsAndOffsets[i]), int64(partitionsAndOffsets[i+1]), 1<<20
		q.Topics[0].Partitions = append(q.Topics[0].Partitions, p)
	}
	return q
}

// fetch sums up the response: a partition's number, with + for records or ! and an error code.
func (r *rig) fetch(q *kmsg.FetchRequest) string {
	reply := r.service.Fetch(r.Context(), "PLAINTEXT", q)
	r.last = reply.Response.(*kmsg.FetchResponse)
	if r.last.ErrorCode != 0 {
		return kerr.TypedErrorForCode(r.last.ErrorCode).Message
	}
	var parts []string
	for _, topic := range r.last.Topics {
		for _, p := range topic.Partitions {
			part := fmt.Sprint(p.Partition)
			if records := reply.Records[len(parts)]; records != nil {
				part += "+"
				records.Release()
			}
			if p.ErrorCode != 0 {
				part += fmt.Sprint("!", p.ErrorCode)
			}
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, " ")
}

func (r *rig) want(q *kmsg.FetchRequest, want string) {
	r.Helper()
	if got := r.fetch(q); got != want {
		r.Fatalf("got %q, want %q", got, want)
	}
}

func TestASessionReportsOnlyWhatChanged(t *testing.T) {
	r := newRig(t, 10)
	r.want(request(0, 0, 2, 0, 0, 0, 1, 0), "2 0 1")
	id := r.last.SessionID
	r.want(request(id, 1), "")
	pt.Append(t, r.partitions[1], "x")
	r.want(request(id, 2), "1+")
	r.want(request(id, 3), "1+") // until the client moves on
	r.want(request(id, 4, 1, 1), "")

	forget := request(id, 5, 7, 0)
	forget.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{TopicID: pt.TopicID, Partitions: []int32{0}}}
	pt.Append(t, r.partitions[0], "x")
	r.want(forget, "7!3")

	r.want(request(id, 5), "INVALID_FETCH_SESSION_EPOCH")
	r.want(request(id, finalEpoch), "")
	r.want(request(id, 6), "FETCH_SESSION_ID_NOT_FOUND")
}

func TestNoPartitionStarvesUnderASmallLimit(t *testing.T) {
	r := newRig(t, 10)
	r.want(request(0, 0, 0, 0, 1, 0, 2, 0), "0 1 2")
	id := r.last.SessionID
	for _, p := range r.partitions {
		pt.Append(t, p, "x", "y")
	}
	for i, want := range []string{"0+ 1 2", "1+", "2+", "0+"} {
		q := request(id, int32(i+1))
		q.MaxBytes = 1
		r.want(q, want)
	}
}

func TestALongPollEndsWithRecordsAnErrorOrItsTime(t *testing.T) {
	r := newRig(t, 10)
	poll := func(offset int, wait, minBytes int32) <-chan string {
		q, result := request(0, finalEpoch, 0, offset), make(chan string)
		q.MaxWaitMillis, q.MinBytes = wait, minBytes
		go func() { result <- r.fetch(q) }()
		return result
	}
	if got := <-poll(0, 5, 1); got != "0" {
		t.Fatalf("after its time: %q", got)
	}
	result := poll(0, forever, 1000)
	pt.Append(t, r.partitions[0], "short", strings.Repeat("x", 1000))
	if got := <-result; got != "0+" || r.last.Topics[0].Partitions[0].HighWatermark != 2 {
		t.Fatalf("with enough bytes: %q, %+v", got, r.last)
	}
	result = poll(2, forever, 1)
	r.partitions[0].Close(kerr.NotLeaderForPartition)
	if got := <-result; got != "0!6" {
		t.Fatalf("after the replica went: %q", got)
	}
}

func TestAFullCacheServesFollowersFirstAndForgetsStaleSessions(t *testing.T) {
	r := newRig(t, 1)
	r.want(request(0, 0, 0, 0), "0")
	consumer := r.last.SessionID
	if r.want(request(0, 0, 0, 0), "0"); r.last.SessionID != 0 {
		t.Fatal("a session beyond the slots")
	}
	follower := request(0, 0, 0, 0)
	follower.ReplicaState.ID = 2
	if r.want(follower, "0"); r.last.SessionID == 0 {
		t.Fatal("no session for a follower")
	}
	r.want(request(consumer, 1), "FETCH_SESSION_ID_NOT_FOUND")

	cache := &r.service.sessions
	if cache.sweep(time.Now().Add(2 * staleAfter)); len(cache.byID) != 0 || cache.entries != 0 {
		t.Fatalf("%d sessions with %d partitions are left", len(cache.byID), cache.entries)
	}
}

func TestAnUnknownTopicIDIsAnError(t *testing.T) {
	q := request(0, finalEpoch, 0, 0)
	q.Topics[0].TopicID, q.MaxWaitMillis = [16]byte{9}, forever
	newRig(t, 0).want(q, "0!100")
}
