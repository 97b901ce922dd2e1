package follower

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/partition/partitiontest"
	"github.com/klamm/klamm/broker/internal/reachedepoch"
	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

// exchange is a request that waits for the test to play the leader.
type exchange struct {
	address  string
	request  kmsg.Request
	response chan kmsg.Response
}

// scripted is a Connection to the test. A nil response is a broken connection.
type scripted chan exchange

func (scripted) CancelInFlight() {}
func (scripted) Close()          {}
func (scripted) Receiving() bool { return false }

func (s scripted) Request(ctx context.Context, address string, request kmsg.Request) (kmsg.Response, error) {
	e := exchange{address, request, make(chan kmsg.Response, 1)}
	select {
	case s <- e:
	case <-ctx.Done():
	}
	select {
	case response := <-e.response:
		if response != nil {
			return response, nil
		}
	case <-ctx.Done():
	}
	return nil, errors.New("no response")
}

func (s scripted) Fetch(ctx context.Context, address string, request *kmsg.FetchRequest, use func(*kmsg.FetchResponse)) error {
	response, err := s.Request(ctx, address, request)
	if err == nil {
		use(response.(*kmsg.FetchResponse))
	}
	return err
}

// leaderOf is a scripted leader with the requests of a Kafka release.
type leaderOf struct {
	scripted
	protocol *interbroker.Protocol
}

func (l leaderOf) FetchVersion(context.Context, string) (int16, error) {
	return l.protocol.Describe().Fetch, nil
}

// rig is broker 1, which follows broker 2.
type rig struct {
	*Manager
	t        *testing.T
	leader   scripted
	replicas []*partition.Partition
	last     exchange
	// protocol may be set before the first Update.
	protocol interbroker.Protocol
}

func newRig(t *testing.T, partitions int32) *rig {
	r, broker, cache := &rig{t: t, leader: make(scripted)}, partitiontest.NewBroker(t, 1), metadata.NewCache()
	update := &kmsg.UpdateMetadataRequest{Version: 8}
	for id := range int32(4) {
		update.LiveBrokers = append(update.LiveBrokers, kmsg.UpdateMetadataRequestLiveBroker{
			ID: id, Endpoints: []kmsg.UpdateMetadataRequestLiveBrokerEndpoint{{Host: "broker", Port: id, ListenerName: "INTERNAL"}},
		})
	}
	cache.Update(update)
	for index := range partitions {
		r.replicas = append(r.replicas, broker.Replica(index))
	}
	r.Manager = NewManager(t.Context(), Config{
		BrokerID: 1, BrokerEpoch: func() int64 { return 77 }, Metadata: cache, ReachedEpochs: &reachedepoch.Store{}, Listener: "INTERNAL", Logger: zerolog.Nop(),
		Connect: func(string) Connection { return leaderOf{r.leader, &r.protocol} }, Protocol: func() interbroker.Protocol { return r.protocol },
		Fetchers: 1, MaxWait: time.Hour, Backoff: time.Millisecond,
	})
	t.Cleanup(r.Close)
	return r
}

func (r *rig) follow(leader, epoch int32) {
	partitiontest.Elect(r.t, leader, epoch, []int32{1, 2, 3}, r.replicas...)
	r.Update(r.replicas)
}

// wantFetch takes the next request, and compares its address, session epoch and each "partition@offset".
func (r *rig) wantFetch(want string) {
	r.t.Helper()
	r.last = <-r.leader
	request := r.last.request.(*kmsg.FetchRequest)
	var asked []string
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			asked = append(asked, fmt.Sprint(p.Partition, "@", p.FetchOffset))
		}
	}
	for _, t := range request.ForgottenTopics {
		asked = append(asked, fmt.Sprint("forget ", t.Partitions))
	}
	slices.Sort(asked)
	brokerEpoch := request.ReplicaState.Epoch
	if request.Version < replicaStateVersion {
		brokerEpoch, _ = tagged.BrokerEpochs.Int64(&request.UnknownTags)
	}
	if got := fmt.Sprint(r.last.address, " ", request.SessionEpoch, asked); got != want || brokerEpoch != 77 || request.Version != r.protocol.Describe().Fetch {
		r.t.Fatalf("the fetch is %s in version %d from broker epoch %d, want %s", got, request.Version, brokerEpoch, want)
	}
}

// respond answers the last fetch for partition 0.
func (r *rig) respond(fill func(*kmsg.FetchResponseTopicPartition)) {
	p := kmsg.NewFetchResponseTopicPartition()
	fill(&p)
	r.last.response <- &kmsg.FetchResponse{
		SessionID: 5, Topics: []kmsg.FetchResponseTopic{{TopicID: partitiontest.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{p}}},
	}
}

func oneRecord(p *kmsg.FetchResponseTopicPartition) {
	p.RecordBatches, p.HighWatermark = log.EncodeBatch([]log.Record{{Value: []byte("v")}}), 1
}

func TestASessionAsksOnlyForWhatMovedUntilTheConnectionBreaks(t *testing.T) {
	r := newRig(t, 2)
	partitiontest.Elect(t, 2, 0, []int32{1, 2, 3}, r.replicas...)
	r.Update(r.replicas[1:])
	r.wantFetch("broker:2 0 [1@0]")
	r.Update(r.replicas[:1])
	r.respond(func(p *kmsg.FetchResponseTopicPartition) { p.Partition = 1 })
	r.wantFetch("broker:2 1 [0@0]")
	r.respond(oneRecord)
	r.wantFetch("broker:2 2 [0@1]")
	if got := partitiontest.Values(t, r.replicas[0]); got != "v" || r.replicas[0].Log().HighWatermark() != 1 {
		t.Errorf("the replica holds %q below %d", got, r.replicas[0].Log().HighWatermark())
	}
	r.last.response <- nil
	r.wantFetch("broker:2 0 [0@1 1@0]")
}

func TestAResponseFromTheLastEpochIsNotApplied(t *testing.T) {
	r := newRig(t, 1)
	r.follow(2, 0)
	r.wantFetch("broker:2 0 [0@0]")
	r.follow(2, 1)
	r.respond(oneRecord)
	r.wantFetch("broker:2 0 [0@0]")
	r.follow(3, 2)
	r.wantFetch("broker:3 0 [0@0]")
}

func TestADivergingEpochTruncates(t *testing.T) {
	r := newRig(t, 1)
	partitiontest.Elect(t, 1, 0, []int32{1, 2, 3}, r.replicas...)
	partitiontest.Append(t, r.replicas[0], "a", "b", "c")
	r.follow(2, 1)
	r.wantFetch("broker:2 0 [0@3]")
	r.respond(func(p *kmsg.FetchResponseTopicPartition) { p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = 0, 1 })
	r.wantFetch("broker:2 1 [0@1]")
}

func TestAFollowerBelowTheLeadersStartBeginsThere(t *testing.T) {
	r := newRig(t, 1)
	r.follow(2, 0)
	r.wantFetch("broker:2 0 [0@0]")
	r.respond(func(p *kmsg.FetchResponseTopicPartition) { p.ErrorCode = kerr.OffsetOutOfRange.Code })
	for range 2 {
		e := <-r.leader
		offset := map[int64]int64{partition.Earliest: 40, partition.Latest: 90}[e.request.(*kmsg.ListOffsetsRequest).Topics[0].Partitions[0].Timestamp]
		e.response <- &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Offset: offset}}}}}
	}
	r.wantFetch("broker:2 1 [0@40]")
}

func TestASilentLeaderIsReportedUntilItAnswers(t *testing.T) {
	r := newRig(t, 1)
	r.follow(2, 0)
	r.wantFetch("broker:2 0 [0@0]")
	silent := []int{len(r.TickAndListSilent(2)), len(r.TickAndListSilent(2)), len(r.TickAndListSilent(2))}
	r.respond(oneRecord)
	r.wantFetch("broker:2 1 [0@1]")
	if silent = append(silent, len(r.TickAndListSilent(2))); !slices.Equal(silent, []int{0, 0, 1, 0}) {
		t.Errorf("at each tick so many partitions are unanswered: %v", silent)
	}
}

func TestMoreFetchersShareThePartitions(t *testing.T) {
	r := newRig(t, 2)
	r.follow(2, 0)
	<-r.leader
	r.SetFetchers(2)
	for asked := map[int32]bool{}; len(asked) < 2; {
		select {
		case e := <-r.leader:
			if partitions := e.request.(*kmsg.FetchRequest).Topics[0].Partitions; len(partitions) == 1 {
				asked[partitions[0].Partition] = true
			}
		case <-time.After(30 * time.Second):
			t.Fatalf("only %v have a fetcher of their own", asked)
		}
	}
}

// epochEnds answers the next request, which must ask where an epoch ends, and the ListOffsets that follows a divergence.
func (r *rig) epochEnds(asked int32, end kmsg.OffsetForLeaderEpochResponseTopicPartition, diverges bool) {
	r.t.Helper()
	e := <-r.leader
	if request, ok := e.request.(*kmsg.OffsetForLeaderEpochRequest); !ok || request.Topics[0].Partitions[0].LeaderEpoch != asked {
		r.t.Fatalf("the request is %+v, not one about epoch %d", e.request, asked)
	}
	e.response <- &kmsg.OffsetForLeaderEpochResponse{Topics: []kmsg.OffsetForLeaderEpochResponseTopic{{
		Topic: partitiontest.Topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{end},
	}}}
	if diverges {
		(<-r.leader).response <- nil
	}
}

func TestAFollowerOfAnOldLeaderTruncatesBeforeItFetches(t *testing.T) {
	type end = kmsg.OffsetForLeaderEpochResponseTopicPartition
	r := newRig(t, 1)
	r.protocol = interbroker.Oldest
	partitiontest.Elect(t, 1, 0, []int32{1, 2, 3}, r.replicas...)
	partitiontest.Append(t, r.replicas[0], "a", "b")
	partitiontest.Elect(t, 1, 2, []int32{1, 2, 3}, r.replicas...)
	partitiontest.Append(t, r.replicas[0], "c")
	r.follow(2, 3)
	r.epochEnds(2, end{ErrorCode: kerr.UnknownLeaderEpoch.Code}, false)
	r.epochEnds(2, end{LeaderEpoch: 1, EndOffset: 9}, true)
	r.epochEnds(0, end{LeaderEpoch: 0, EndOffset: 1}, true) // this cut first lowers the mark of the reached epoch
	r.epochEnds(0, end{LeaderEpoch: 0, EndOffset: 1}, true)
	r.epochEnds(0, end{LeaderEpoch: 0, EndOffset: 1}, false)
	r.wantFetch("broker:2 0 [0@1]")
	r.follow(2, 4)
	r.last.response <- nil
	r.epochEnds(0, end{LeaderEpoch: 0, EndOffset: 1}, false)
	r.wantFetch("broker:2 0 [0@1]")
}
