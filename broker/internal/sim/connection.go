package sim

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/coordinatortest"
	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

const listener = "PLAINTEXT"

var errNoResponse = errors.New("no response")

// endpoint has the broker's id in its port.
func endpoint(id int32) coordinator.Endpoint {
	return coordinator.Endpoint{Listener: listener, Protocol: listener, Host: "simulated", Port: id + 1}
}

func brokerAt(address string) int32 {
	_, port, _ := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port)
	return int32(number) - 1
}

// request is a round trip from one of the process's coroutines. It gives up when abandoned is signalled.
func (p *process) request(ctx context.Context, to int32, request kmsg.Request, abandoned <-chan struct{}) (kmsg.Response, error) {
	var response kmsg.Response
	done := make(chan struct{})
	p.w.network.call(p, to, func(at *process, reply func(func())) {
		at.serve(request, func(sent kmsg.Response) {
			reply(func() {
				response = sent
				close(done)
			})
		})
	}, func() { close(done) })
	if sched.Wait(ctx, sched.Forever, done, abandoned) != 0 || response == nil {
		return nil, errNoResponse
	}
	return response, nil
}

// peer is a connection of the controller or the failure detector.
type peer struct {
	from *process
	to   int32
}

func (peer) Close() {}

// Request answers a ping without the network's delays, which would be most of a run's events.
func (c peer) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	if _, isPing := request.(*kmsg.ApiVersionsRequest); !isPing {
		return c.from.request(ctx, c.to, request, nil)
	}
	w := c.from.w
	if at := w.machines[c.to].process; at == nil || !at.serving() || at.frozenUntil > w.now || !w.network.open(c.from.id, c.to) {
		return nil, errNoResponse
	}
	return request.ResponseKind(), nil
}

// probe is the failure detector's idle connection.
func (p *process) probe(ctx context.Context, address string) (hold func(context.Context), _ coordinatortest.Reachability) {
	m := p.w.machines[brokerAt(address)]
	switch at := m.process; {
	case !p.w.network.open(p.id, m.id), at == nil && m.dark:
		sched.Sleep(ctx, requestTimeout)
		return nil, coordinatortest.Unknown
	case at == nil:
		return nil, coordinatortest.Refused
	default:
		return func(ctx context.Context) { sched.Wait(ctx, sched.Forever, at.exited) }, coordinatortest.Accepted
	}
}

// leaderConnection is a fetcher's.
type leaderConnection struct {
	from *process
	// abandoned belongs to the request in flight.
	abandoned chan struct{}
}

func (*leaderConnection) Close()            {}
func (*leaderConnection) Receiving() bool   { return false }
func (c *leaderConnection) CancelInFlight() { sched.Signal(c.abandoned) }

func (*leaderConnection) FetchVersion(context.Context, string) (int16, error) {
	return interbroker.Latest.Describe().Fetch, nil
}

func (c *leaderConnection) Request(ctx context.Context, address string, request kmsg.Request) (kmsg.Response, error) {
	c.abandoned = make(chan struct{}, 1)
	return c.from.request(ctx, brokerAt(address), request, c.abandoned)
}

func (c *leaderConnection) Fetch(ctx context.Context, address string, request *kmsg.FetchRequest, use func(*kmsg.FetchResponse)) error {
	// A fetcher lists its partitions in map order, which a replay would not repeat.
	var topics []kmsg.FetchRequestTopic
	for _, t := range request.Topics {
		for _, asked := range t.Partitions {
			topics = append(topics, kmsg.FetchRequestTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{asked}})
		}
	}
	slices.SortFunc(topics, func(a, b kmsg.FetchRequestTopic) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partitions[0].Partition, b.Partitions[0].Partition))
	})
	request.Topics = topics
	response, err := c.Request(ctx, address, request)
	if err == nil {
		use(response.(*kmsg.FetchResponse))
	}
	return err
}

// serve stands for the server and the API handlers. It responds at most once.
func (p *process) serve(request kmsg.Request, respond func(kmsg.Response)) {
	switch request := request.(type) {
	case *kmsg.LeaderAndISRRequest:
		response, err := p.replicas.LeaderAndISR(context.Background(), request)
		if p.w.must(err); err == nil {
			p.obeyed(request.ControllerEpoch, response.ErrorCode)
			respond(response)
		}
	case *kmsg.UpdateMetadataRequest:
		response := p.replicas.UpdateMetadata(request)
		p.obeyed(request.ControllerEpoch, response.ErrorCode)
		respond(response)
	case *kmsg.StopReplicaRequest:
		response := p.replicas.StopReplica(request)
		p.obeyed(request.ControllerEpoch, response.ErrorCode)
		respond(response)
	case *kmsg.FetchRequest:
		p.serveFetch(request, respond)
	case *kmsg.ListOffsetsRequest:
		respond(p.listOffset(request))
	case *kmsg.OffsetForLeaderEpochRequest:
		respond(p.endOfEpoch(request))
	case *kmsg.AlterPartitionRequest:
		p.scheduler.Go(func() { respond(p.member.AlterPartition(p.ctx, request)) })
	case *kmsg.ControlledShutdownRequest:
		p.scheduler.Go(func() { respond(p.member.ControlledShutdown(p.ctx, request)) })
	case *kmsg.ElectLeadersRequest:
		p.scheduler.Go(func() { respond(p.member.ElectLeaders(p.ctx, request)) })
	case *kmsg.AlterPartitionAssignmentsRequest:
		p.scheduler.Go(func() { respond(p.member.AlterPartitionAssignments(p.ctx, request)) })
	default:
		p.w.violate(NoPanic, "nothing serves a %T", request)
	}
}

func (p *process) obeyed(controllerEpoch int32, code int16) {
	switch {
	case code == kerr.StaleControllerEpoch.Code:
		p.w.report["deposed controller's requests refused"]++
	case code == 0 && controllerEpoch < p.controllerEpoch:
		p.w.violate(DeposedIsPowerless, "broker %d obeyed controller epoch %d after %d", p.id, controllerEpoch, p.controllerEpoch)
	case code == 0:
		p.controllerEpoch = controllerEpoch
	}
}

// serveFetch stands for a long poll by delaying a response that has no news.
func (p *process) serveFetch(request *kmsg.FetchRequest, respond func(kmsg.Response)) {
	w, wait := p.w, time.Duration(request.MaxWaitMillis)*time.Millisecond
	request.MaxWaitMillis, request.MaxBytes = 0, pick[int32](w, 1, 1<<10, 1<<20)
	reply := p.fetches.Fetch(context.Background(), listener, request)
	response, records := reply.Response.(*kmsg.FetchResponse), reply.Records
	for _, t := range response.Topics {
		for i := range t.Partitions {
			out := &t.Partitions[i]
			if span := records[0]; span != nil {
				out.RecordBatches = make([]byte, span.Len())
				w.must(span.ReadInto(out.RecordBatches))
				span.Release()
			}
			records = records[1:]
			if len(out.RecordBatches) > 0 || out.ErrorCode != 0 || out.DivergingEpoch.Epoch >= 0 || out.UnknownTags.Len() > 0 {
				wait = 0
			}
		}
	}
	if wait == 0 {
		respond(response)
	} else {
		p.after(w.between(0, wait), func() { respond(response) })
	}
}

func (p *process) listOffset(request *kmsg.ListOffsetsRequest) kmsg.Response {
	name, asked := request.Topics[0].Topic, request.Topics[0].Partitions[0]
	var out kmsg.ListOffsetsResponseTopicPartition
	r, err := p.replicas.Get(log.TopicPartition{Topic: name, Partition: asked.Partition})
	if err == nil {
		var found log.TimestampOffset
		found, err = r.ListOffset(partition.FetchParams{Replica: request.ReplicaID}, asked.CurrentLeaderEpoch, asked.Timestamp)
		out.Offset = found.Offset
		tagged.DeletedBefore.SetInt64(&out.UnknownTags, r.Log().DeletedBefore())
	}
	out.ErrorCode = errcode.Of(err)
	return &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{Partitions: []kmsg.ListOffsetsResponseTopicPartition{out}}}}
}

func (p *process) endOfEpoch(request *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	id, asked := log.TopicPartition{Topic: request.Topics[0].Topic}, request.Topics[0].Partitions[0]
	id.Partition = asked.Partition
	var end partition.EpochEnd
	r, err := p.replicas.Get(id)
	if err == nil {
		end, err = r.OffsetForLeaderEpoch(request.ReplicaID, asked.CurrentLeaderEpoch, asked.LeaderEpoch)
	}
	p.w.tracef("broker %d shows %+v of %s: %v", p.id, end, id, err)
	out := kmsg.OffsetForLeaderEpochResponseTopicPartition{ErrorCode: errcode.Of(err), LeaderEpoch: end.Epoch, EndOffset: end.EndOffset}
	return &kmsg.OffsetForLeaderEpochResponse{Topics: []kmsg.OffsetForLeaderEpochResponseTopic{{Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{out}}}}
}

// askController sends a request to the controller that this broker last heard from. A nil response stands for every failure.
func askController[Response kmsg.Response](p *process, request kmsg.Request, handle func(Response)) {
	var none Response
	to := p.metadata.Image().Controller
	if to < 0 {
		p.after(50*time.Millisecond, func() { handle(none) })
		return
	}
	p.w.network.call(p, to, func(at *process, reply func(func())) {
		at.serve(request, func(response kmsg.Response) { reply(func() { handle(response.(Response)) }) })
	}, func() { handle(none) })
}
