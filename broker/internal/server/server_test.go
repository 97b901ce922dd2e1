package server

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/klamm/klamm/broker/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type rig struct {
	*testing.T
	server  *Server
	address string
}

func start(t *testing.T, adjust func(*Config), routes ...Route) rig {
	return startGuarded(t, nil, func(s *Server) {
		if adjust != nil {
			adjust(&s.config)
		}
	}, routes...)
}

var unlimited = Quota{Unlimited, Unlimited}

func quotasOf(broker, listener, host Quota) Quotas {
	return func(string, netip.Addr) (Quota, Quota, Quota) { return broker, listener, host }
}

func startGuarded(t *testing.T, guard func() *Security, adjust func(*Server), routes ...Route) rig {
	config := Config{
		MaxRequestBytes: 4 << 20, BufferBytes: 4 << 20, MaxIdle: time.Minute, Logger: zerolog.Nop(),
		Quotas: quotasOf(unlimited, unlimited, unlimited),
	}
	s := New(config)
	if adjust != nil {
		adjust(s)
	}
	port, err := s.Listen(Listener{Name: "TEST", Host: "127.0.0.1", Security: guard})
	if err != nil {
		t.Fatal(err)
	}
	s.Serve(routes)
	t.Cleanup(s.Close)
	return rig{t, s, fmt.Sprintf("127.0.0.1:%d", port)}
}

func (r rig) dial() net.Conn {
	conn, err := net.Dial("tcp", r.address)
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return conn
}

// send writes the requests at once, with correlation ids from 0.
func (r rig) send(conn net.Conn, requests ...kmsg.Request) {
	var frames []byte
	for i, request := range requests {
		frames, _ = wire.AppendRequest(frames, int32(i), "test", request)
	}
	if _, err := conn.Write(frames); err != nil {
		r.Error(err)
	}
}

func (r rig) receive(conn net.Conn, correlationID int) []byte {
	r.Helper()
	head := make([]byte, 8)
	if _, err := io.ReadFull(conn, head); err != nil {
		r.Fatalf("reply %d: %v", correlationID, err)
	}
	if got := int(binary.BigEndian.Uint32(head[4:])); got != correlationID {
		r.Fatalf("got reply %d, want %d", got, correlationID)
	}
	body := make([]byte, binary.BigEndian.Uint32(head)-4)
	if _, err := io.ReadFull(conn, body); err != nil {
		r.Fatal(err)
	}
	return body
}

func (r rig) wantClosed(conn net.Conn) {
	r.Helper()
	if n, err := conn.Read(make([]byte, 1)); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		r.Fatalf("the connection is still open: read %d, %v", n, err)
	}
}

func route(key kmsg.Key, serve func(*Call) Reply) Route {
	return Route{Key: key, MaxVersion: 4, Serve: func(_ context.Context, call *Call) Reply { return serve(call) }}
}

func echo(call *Call) Reply { return Reply{Response: call.Request.ResponseKind()} }

func produceOf(acks int16, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: acks, Topics: []kmsg.ProduceRequestTopic{{Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}}}}
}

type gate chan struct{}

func (gate) Ready() bool { return false }

func (g gate) Wait(ctx context.Context) kmsg.Response {
	select {
	case <-g:
	case <-ctx.Done():
	}
	return new(kmsg.ProduceResponse)
}

func TestPipelinedRequestsGoAheadButRepliesKeepTheirOrder(t *testing.T) {
	replicated, served := make(gate), make(chan kmsg.Request, 10)
	produce := route(kmsg.Produce, func(call *Call) Reply {
		served <- call.Request
		switch call.Request.(*kmsg.ProduceRequest).Acks {
		case -1:
			return Reply{Pending: replicated}
		case 0:
			return Reply{}
		}
		return echo(call)
	})
	produce.Pipelined = true
	r := start(t, nil, produce, route(kmsg.Metadata, func(call *Call) Reply {
		select {
		case <-replicated:
		default:
			t.Error("a request overtook a pending one")
		}
		return echo(call)
	}))
	conn := r.dial()
	r.send(conn, produceOf(1, nil), produceOf(-1, nil), produceOf(0, nil), produceOf(1, nil), new(kmsg.MetadataRequest))
	for range 4 {
		<-served
	}
	r.receive(conn, 0)
	close(replicated)
	for _, id := range []int{1, 3, 4} {
		r.receive(conn, id)
	}
}

func TestFramesOfEverySizeArriveWholeWithinTheBudget(t *testing.T) {
	produce := route(kmsg.Produce, func(call *Call) Reply {
		records := call.Request.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records
		if bytes.Count(records, []byte{byte(len(records))}) != len(records) {
			t.Errorf("a frame with %d bytes of records was damaged", len(records))
		}
		return echo(call)
	})
	produce.Pipelined, produce.ZeroCopy = true, true
	r := start(t, nil, produce)
	var requests []kmsg.Request
	for _, n := range []int{1, 50_001, 90_002, 3 << 20, 7, readBytes - 42, readBytes - 41, readBytes - 40, readBytes, 1<<20 + 3, 5} {
		requests = append(requests, produceOf(1, bytes.Repeat([]byte{byte(n)}, n)))
	}
	conns := []net.Conn{r.dial(), r.dial(), r.dial()}
	for _, conn := range conns {
		go r.send(conn, requests...)
	}
	for _, conn := range conns {
		for i := range requests {
			r.receive(conn, i)
		}
	}
	r.server.Close()
	if !r.server.memory.borrowed.TryAcquire(4 << 20) {
		t.Fatal("part of the budget was never returned")
	}
}

func TestAStalledProducerHoldsUpNoOtherKindOfRequest(t *testing.T) {
	produce := route(kmsg.Produce, echo)
	produce.ZeroCopy = true
	r := start(t, nil, produce, route(kmsg.Metadata, echo))
	if !r.server.memory.borrowed.TryAcquire(4 << 20) {
		t.Fatal("the budget is in use")
	}
	conn := r.dial()
	r.send(conn, &kmsg.MetadataRequest{Topics: make([]kmsg.MetadataRequestTopic, readBytes)})
	r.receive(conn, 0)
}

func TestATrickledFrameRunsOutOfPatience(t *testing.T) {
	r := frameReader{reserved: 100 << 20, end: 1000, reservedAt: time.Now().Add(-budgetGrace)}
	if got := r.readTimeout(); got > time.Millisecond {
		t.Fatalf("%v more for a frame that has hardly begun", got)
	}
	if r.end = 50 << 20; r.readTimeout() != stallTimeout {
		t.Fatalf("%v more for a frame that is coming along", r.readTimeout())
	}
}

func TestBadInputCostsOnlyItsOwnConnection(t *testing.T) {
	limited := route(kmsg.Metadata, echo)
	limited.MaxBytes = 100
	r := start(t, nil, limited, route(kmsg.Heartbeat, func(*Call) Reply { panic("a bug") }))
	frame := func(request kmsg.Request) []byte {
		b, _ := wire.AppendRequest(nil, 0, "test", request)
		return b
	}
	for name, input := range map[string][]byte{
		"HTTP":            []byte("GET / HTTP/1.1\r\n\r\n"),
		"a negative size": bytes.Repeat([]byte{0xff}, 12),
		"a tiny size":     make([]byte, 12),
		"an unknown API":  frame(new(kmsg.ListGroupsRequest)),
		"a new version":   frame(&kmsg.MetadataRequest{Version: 5}),
		"too large":       frame(&kmsg.MetadataRequest{Topics: make([]kmsg.MetadataRequestTopic, 100)}),
		"a short body":    {0, 0, 0, 11, 0, 3, 0, 0, 0, 0, 0, 0, 0, 0, 1},
		"a panic":         frame(new(kmsg.HeartbeatRequest)),
	} {
		t.Log(name)
		conn := r.dial()
		if _, err := conn.Write(append(frame(new(kmsg.MetadataRequest)), input...)); err != nil {
			t.Fatal(err)
		}
		r.receive(conn, 0)
		r.wantClosed(conn)
	}
}

func TestAnUnsupportedVersionCanBeAnsweredInVersionZero(t *testing.T) {
	versions := route(kmsg.ApiVersions, echo)
	versions.Unsupported = func() kmsg.Response { return &kmsg.ApiVersionsResponse{ErrorCode: 35} }
	r := start(t, nil, versions)
	conn := r.dial()
	r.send(conn, &kmsg.ApiVersionsRequest{Version: 99}, new(kmsg.ApiVersionsRequest))
	if got := r.receive(conn, 0); !bytes.Equal(got, []byte{0, 35, 0, 0, 0, 0}) {
		t.Fatalf("reply % x", got)
	}
	r.receive(conn, 1)
}

func TestIdleAndSurplusConnectionsAreClosed(t *testing.T) {
	idle := start(t, func(c *Config) { c.MaxIdle = 10 * time.Millisecond })
	idle.wantClosed(idle.dial())

	r := start(t, func(c *Config) { c.Quotas = quotasOf(unlimited, unlimited, Quota{1, Unlimited}) }, route(kmsg.Metadata, echo))
	first := r.dial()
	r.send(first, new(kmsg.MetadataRequest))
	r.receive(first, 0)
	r.wantClosed(r.dial())
}

func TestCloseAnswersWaitingRequests(t *testing.T) {
	served := make(chan struct{})
	r := start(t, nil, route(kmsg.Produce, func(*Call) Reply {
		close(served)
		return Reply{Pending: make(gate)}
	}))
	conn := r.dial()
	r.send(conn, produceOf(-1, nil))
	<-served
	r.server.Close()
	r.receive(conn, 0)
	r.wantClosed(conn)
}

type memoryRecords struct {
	data           []byte
	sent, released *atomic.Int32
}

func (m memoryRecords) Len() int                  { return len(m.data) }
func (m memoryRecords) Release()                  { m.released.Add(1) }
func (m memoryRecords) ReadInto(dst []byte) error { copy(dst, m.data); return nil }

func (m memoryRecords) SendTo(conn syscall.RawConn) error {
	m.sent.Add(1)
	return conn.Write(func(fd uintptr) bool {
		for n := 1; n > 0 && len(m.data) > 0; {
			n, _ = syscall.Write(int(fd), m.data)
			m.data = m.data[max(n, 0):]
		}
		return len(m.data) == 0
	})
}

func TestLargeRecordsAreSentDirectlyAndSmallOnesCopied(t *testing.T) {
	sizes := []int{10, 0, 60_000, 60_000, 60_000, sendfileBytes, 5, 2 << 20}
	var sent, released atomic.Int32
	r := start(t, nil, route(kmsg.Fetch, func(*Call) Reply {
		reply := Reply{Response: &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{Partitions: make([]kmsg.FetchResponseTopicPartition, len(sizes))}}}}
		for i, n := range sizes {
			reply.Records = append(reply.Records, memoryRecords{bytes.Repeat([]byte{byte(i)}, n), &sent, &released})
		}
		return reply
	}))
	client := wire.NewClient(r.address, "test", time.Minute)
	defer client.Close()
	reply, err := client.Request(t.Context(), &kmsg.FetchRequest{Version: 4})
	if err != nil {
		t.Fatal(err)
	}
	for i, p := range reply.(*kmsg.FetchResponse).Topics[0].Partitions {
		if p.RecordBatches == nil || !bytes.Equal(p.RecordBatches, bytes.Repeat([]byte{byte(i)}, sizes[i])) {
			t.Errorf("partition %d: %d bytes, null: %v", i, len(p.RecordBatches), p.RecordBatches == nil)
		}
	}
	r.server.Close()
	if sent.Load() != 2 || int(released.Load()) != len(sizes) {
		t.Fatalf("%d sent directly, %d released", sent.Load(), released.Load())
	}
}
