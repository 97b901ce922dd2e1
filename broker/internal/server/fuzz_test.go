package server

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/kerberos"
	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/broker/internal/wire"
)

// onError counts what is logged as an error, which for a connection is only a panic.
type onError struct{ count atomic.Int32 }

func (h *onError) Run(_ *zerolog.Event, level zerolog.Level, _ string) {
	if level >= zerolog.ErrorLevel {
		h.count.Add(1)
	}
}

// ticketed stands in for GSSAPI, whose messages are framed in ways of their own. Any token counts as a knock.
type ticketed struct{ knocking }

func (k *ticketed) Step(ctx context.Context, message []byte) ([]byte, mechanism.Identity, error) {
	if bytes.HasPrefix(message, []byte{kerberos.TokenTag}) {
		message = []byte("knock")
	}
	return k.knocking.Step(ctx, message)
}

// FuzzFrames plays a stream of bytes to a real connection, with and without a login before it.
func FuzzFrames(f *testing.F) {
	stream := func(requests ...kmsg.Request) (frames []byte) {
		for i, request := range requests {
			frames, _ = wire.AppendRequest(frames, int32(i), "fuzz", request)
		}
		return frames
	}
	f.Add(false, stream(produceOf(1, []byte("records")), &kmsg.MetadataRequest{Version: 4}, &kmsg.ApiVersionsRequest{Version: 9}))
	f.Add(false, stream(&kmsg.MetadataRequest{Version: 1, Topics: make([]kmsg.MetadataRequestTopic, wire.UnmeasuredBytes/2)}))
	f.Add(true, stream(new(kmsg.ApiVersionsRequest), handshakeOf(1), answerOf("knock"), answerOf(secret), new(kmsg.MetadataRequest), handshakeOf(1), answerOf("no")))
	f.Add(true, append(stream(handshakeOf(0)), "\x00\x00\x00\x05knock\x00\x00\x00\x01x"...))
	bare := append([]byte("\x00\x00\x00\x10`a bare token...\x00\x00\x00"), byte(len(secret)))
	bare = slices.Concat(bare, []byte(secret), stream(new(kmsg.MetadataRequest)))
	f.Add(true, bare)
	f.Add(true, stream(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism.GSSAPI}, answerOf("`"+strings.Repeat("x", maxLoginBytes)), answerOf(secret)))

	var bugs onError
	var served atomic.Int32
	var routes []Route
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.Metadata, kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate} {
		routes = append(routes, Route{Key: key, MaxVersion: 12, ZeroCopy: key == kmsg.Produce, Pipelined: key == kmsg.Produce,
			Serve: func(_ context.Context, call *Call) Reply {
				if key != kmsg.ApiVersions {
					served.Add(1)
				}
				return echo(call)
			}})
	}
	s := New(Config{
		MaxRequestBytes: 1 << 20, BufferBytes: typicalProduceBytes, MaxIdle: time.Minute, Quotas: quotasOf(unlimited, unlimited, unlimited),
		Logger: zerolog.New(io.Discard).Hook(&bugs),
	})
	s.Serve(routes)
	f.Cleanup(s.Close)
	guard := guardOf(time.Hour)()
	guard.Mechanisms = append(guard.Mechanisms, Mechanism{Name: mechanism.GSSAPI, Begin: func() mechanism.Exchange { return new(ticketed) }})
	listeners := map[bool]*Listener{false: {}, true: {Security: func() *Security { return guard }}}

	f.Fuzz(func(t *testing.T, guarded bool, input []byte) {
		served.Store(0)
		conn, accepted := socketPair(t)
		c := &connection{server: s, listener: listeners[guarded], socket: accepted}
		c.ctx, c.cancel = context.WithCancel(t.Context())
		var client sync.WaitGroup
		client.Go(func() {
			_, _ = conn.Write(input)
			_ = conn.CloseWrite()
		})
		client.Go(func() { _, _ = io.Copy(io.Discard, conn) })
		c.run()
		c.closeSocket()
		client.Wait()
		conn.Close()
		if bugs.count.Swap(0) > 0 {
			t.Error("the connection panicked")
		}
		if guarded && served.Load() > 0 && !bytes.Contains(input, []byte(secret)) {
			t.Error("a request was served without a login")
		}
		if bytes.Equal(input, bare) && guarded && served.Load() != 1 {
			t.Error("a login with no handshake does not get in")
		}
		if s.memory.partialFrames.Load() != 0 || !s.memory.borrowed.TryAcquire(typicalProduceBytes) {
			t.Fatal("the connection has kept some of a budget")
		}
		s.memory.borrowed.Release(typicalProduceBytes)
	})
}

func socketPair(t *testing.T) (a, b *net.UnixConn) {
	descriptors, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	open := func(descriptor int) *net.UnixConn {
		file := os.NewFile(uintptr(descriptor), "socket")
		defer file.Close()
		conn, err := net.FileConn(file)
		if err != nil {
			t.Fatal(err)
		}
		return conn.(*net.UnixConn)
	}
	return open(descriptors[0]), open(descriptors[1])
}
