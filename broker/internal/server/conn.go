package server

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/accounting"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/coordinator/sched"
)

// maxPendingReplies bounds a connection's pipeline. Clients keep five requests in flight.
const maxPendingReplies = 64

// connection is one client connection.
//
// A reader goroutine serves the requests in order and writes each reply that is ready. When a reply has
// to wait, as for an acks=all produce, it goes into queue, and so does every later reply. A second
// goroutine, respond, waits for those and writes them in order, while the reader goes on with the next
// requests. out belongs to respond while pending is above zero, and to the reader otherwise.
type connection struct {
	server   *Server
	listener *Listener
	socket   socket
	ctx      context.Context
	cancel   context.CancelFunc
	call     Call
	in       frameReader
	out      replyWriter
	sasl     *saslState // nil without SASL
	meter    *accounting.Meter
	// waitingSince is when the wait for the rest of a frame began, as time since the server started, or 0.
	waitingSince atomic.Int64
	// serving is set while the reader is busy with a request.
	serving atomic.Bool

	queue       chan queuedReply
	pending     atomic.Int32
	pendingDone sync.WaitGroup
}

// socket is a *net.TCPConn. The fuzzer uses one end of a socket pair instead, to save ports.
type socket interface {
	net.Conn
	syscall.Conn
	SetReadBuffer(int) error
	SetWriteBuffer(int) error
	CloseRead() error
	CloseWrite() error
}

type queuedReply struct {
	Reply
	correlationID int32
	version       int16
	ticket        accounting.Ticket
}

// run serves the connection until it ends.
func (c *connection) run() {
	config, socket := &c.server.config, c.socket
	raw, err := socket.SyscallConn()
	if err != nil {
		return
	}
	if config.SendBuffer > 0 {
		_ = socket.SetWriteBuffer(config.SendBuffer)
	} else {
		limitUnsent(raw)
	}
	if config.ReceiveBuffer > 0 {
		_ = socket.SetReadBuffer(config.ReceiveBuffer)
	}
	c.in.init(socket, raw, config.MaxIdle)
	c.out = replyWriter{socket: socket, raw: raw, deadline: lazyDeadline{set: socket.SetWriteDeadline}, timeout: config.MaxIdle}

	c.meter = config.Ledger.Open(c.call.Host)
	defer c.meter.Close()

	c.recordClose(recoverPanic(c.readRequests))
	c.in.release()
	c.pendingDone.Wait()
	if c.queue != nil {
		close(c.queue)
	}
	_ = c.out.flush()
	if encrypted, ok := c.out.socket.(encryptedWriter); ok {
		_ = encrypted.CloseWrite() // without close_notify, clients report a truncation attack
	}
	if c.sasl != nil {
		c.sasl.timer.Stop()
	}
}

// closeSocket ends the connection and all its waits. Any goroutine may call it.
func (c *connection) closeSocket() {
	c.cancel()
	_ = c.socket.Close()
}

// shutdownSocket is abort for a connection whose goroutine may hang in sendfile, which Close would wait for.
func (c *connection) shutdownSocket() {
	c.cancel()
	_ = errors.Join(c.socket.CloseWrite(), c.socket.CloseRead())
}

func (c *connection) readRequests() error {
	err := c.startSecurity()
	for err == nil && c.ctx.Err() == nil {
		if c.sasl != nil && c.sasl.mechanism == nil {
			if err := c.detectBareToken(); err != nil {
				return err
			}
		}
		if c.sasl != nil && c.sasl.unframed {
			err = c.serveUnframedMessage()
		} else {
			err = c.readRequest()
		}
	}
	return err
}

func (c *connection) readRequest() error {
	size, err := c.peekSize()
	if err != nil {
		return err
	}
	head, err := c.flushAndPeek(wire.SizeBytes + wire.MinRequestBytes)
	if err != nil {
		return err
	}
	header := wire.PeekHeader(head[wire.SizeBytes:])
	route, err := c.server.route(header, size)
	forLogin := false
	if err == nil && c.sasl != nil {
		forLogin, err = c.sasl.handles(header.Key, size)
	}
	if err != nil {
		return err
	}
	c.in.budget = c.server.memory.forFrame(route, size)
	frame, err := c.flushAndPeek(wire.SizeBytes + size)
	if err != nil {
		return err
	}
	if forLogin {
		return c.serveLogin(frame)
	}
	if c.server.rejects(kmsg.Key(header.Key)) {
		return errors.New("this broker is cut off from its peers, and turns clients away")
	}
	c.serving.Store(true)
	throttle, err := c.serve(route, header, frame)
	c.serving.Store(false)
	if err != nil || throttle <= 0 {
		return err
	}
	return c.mute(throttle)
}

// peekSize returns the size that the next frame announces. As in Kafka, one that is out of bounds ends
// the connection without a wait for any more of the frame.
func (c *connection) peekSize() (int, error) {
	head, err := c.flushAndPeek(wire.SizeBytes)
	if err != nil {
		return 0, err
	}
	size, limit := int(int32(binary.BigEndian.Uint32(head))), c.server.config.MaxRequestBytes
	if size < wire.MinRequestBytes || size > limit {
		return 0, fmt.Errorf("a request of %d bytes is outside socket.request.max.bytes=%d; TLS or HTTP on a plaintext listener looks like this", size, limit)
	}
	if c.sasl != nil && c.sasl.inProgress {
		return size, c.sasl.checkSize(size)
	}
	return size, nil
}

// flushAndPeek returns the next n bytes. It flushes buffered responses only before it blocks on
// the socket, so requests that arrived together can be answered by one write.
func (c *connection) flushAndPeek(n int) ([]byte, error) {
	if !c.in.has(n) && c.pending.Load() == 0 {
		if err := c.out.flush(); err != nil {
			return nil, err
		}
	}
	if !c.in.has(1) {
		if _, err := c.in.peek(c.ctx, 1); err != nil {
			return nil, err
		}
	}
	if !c.in.has(n) {
		return c.awaitRest(n)
	}
	return c.in.peek(c.ctx, n)
}

func (s *Server) route(header wire.Header, size int) (*Route, error) {
	route := s.routes[header.Key]
	switch {
	case route == nil:
		return nil, fmt.Errorf("API %d (%s) is not served", header.Key, kmsg.NameForKey(header.Key))
	case !route.serves(header.Version) && route.Unsupported == nil:
		return nil, fmt.Errorf("%s v%d is not served, only v%d to v%d", route.Key.Name(), header.Version, route.MinVersion, route.MaxVersion)
	case route.MaxBytes > 0 && size > route.MaxBytes:
		return nil, fmt.Errorf("a %s request of %d bytes is over its limit of %d", route.Key.Name(), size, route.MaxBytes)
	}
	return route, nil
}

func (r *Route) serves(version int16) bool {
	return r.MinVersion <= version && version <= r.MaxVersion
}

// serve handles one frame and consumes it. It returns how long to mute the connection for a quota.
func (c *connection) serve(route *Route, header wire.Header, frame []byte) (time.Duration, error) {
	if !route.serves(header.Version) {
		c.in.discard(len(frame))
		response := route.Unsupported()
		return 0, c.send(queuedReply{Reply: Reply{Response: response}, correlationID: header.CorrelationID, version: response.GetVersion()})
	}
	if !route.ZeroCopy {
		if len(frame)-wire.SizeBytes > wire.UnmeasuredBytes {
			release, err := c.server.memory.reserveDecoded(c.ctx, route, frame[wire.SizeBytes:])
			if err != nil {
				return 0, err
			}
			defer release()
		}
		frame = slices.Clone(frame)
		c.in.discard(len(frame))
	}
	header, request, err := wire.DecodeRequest(frame[wire.SizeBytes:])
	if err != nil {
		return 0, err
	}
	if !route.Pipelined {
		c.pendingDone.Wait()
		if err := c.out.flush(); err != nil {
			return 0, err
		}
	}
	ticket := c.received(header, request, len(frame), route.FromBroker != nil && route.FromBroker(request))
	c.call.Request, c.call.Bytes = request, len(frame)
	reply := route.Serve(c.ctx, &c.call)
	c.call.Request = nil
	if route.ZeroCopy {
		c.in.discard(len(frame))
	}
	ticket.Throttle = reply.Throttle
	if reply.Disconnect != nil || reply.Response == nil && reply.Pending == nil {
		ticket.Unanswered(reply.Disconnect)
		return reply.Throttle, reply.Disconnect
	}
	return reply.Throttle, c.send(queuedReply{reply, header.CorrelationID, header.Version, ticket})
}

// received notes a request's client id, and counts the request.
func (c *connection) received(header wire.Header, request kmsg.Request, bytes int, fromBroker bool) accounting.Ticket {
	if c.call.ClientID != string(header.ClientID) {
		c.call.ClientID = string(header.ClientID)
	}
	principal := c.call.Principal
	if c.sasl != nil && c.sasl.inProgress && principal == Anonymous {
		principal = ""
	}
	return c.meter.Received(accounting.Request{
		Principal: principal, ClientID: c.call.ClientID, Body: request, CorrelationID: header.CorrelationID, Bytes: bytes, FromBroker: fromBroker,
	})
}

// mute sends the replies that are ready and then reads nothing for d (KIP-219).
func (c *connection) mute(d time.Duration) error {
	if c.pending.Load() == 0 {
		if err := c.out.flush(); err != nil {
			return err
		}
	}
	sched.Sleep(c.ctx, d)
	return nil
}

func (c *connection) send(reply queuedReply) error {
	if c.pending.Load() == 0 && reply.ready() {
		return c.write(reply)
	}
	if c.queue == nil {
		c.queue = make(chan queuedReply, maxPendingReplies)
		c.server.running.Go(c.writeQueuedResponses)
	}
	c.pending.Add(1)
	c.pendingDone.Add(1)
	c.queue <- reply
	return nil
}

func (r queuedReply) ready() bool { return r.Pending == nil || r.Pending.Ready() }

func (c *connection) write(reply queuedReply) error {
	if reply.Pending != nil {
		reply.Response = reply.Pending.Wait(c.ctx)
	}
	reply.Response.SetVersion(reply.version)
	return c.out.write(reply.correlationID, reply.Response, reply.Records, &reply.ticket)
}

func (c *connection) writeQueuedResponses() {
	for reply := range c.queue {
		if err := recoverPanic(func() error { return c.writeQueued(reply) }); err != nil {
			c.recordClose(err)
			c.closeSocket()
		}
		c.pending.Add(-1)
		c.pendingDone.Done()
	}
}

// writeQueued writes one queued reply, flushing only before a wait and at the end of the queue.
func (c *connection) writeQueued(reply queuedReply) error {
	if !reply.ready() {
		if err := c.out.flush(); err != nil {
			return err
		}
	}
	if err := c.write(reply); err != nil || len(c.queue) > 0 {
		return err
	}
	return c.out.flush()
}

// errBug marks a recovered panic, which closes one connection instead of stopping the broker.
var errBug = errors.New("internal error")

func recoverPanic(run func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: panic: %v\n%s", errBug, cause, debug.Stack())
		}
	}()
	return run()
}

// recordClose logs why a connection ended, unless the client simply went away.
func (c *connection) recordClose(err error) {
	if err == nil {
		return
	}
	for _, ordinary := range []error{io.EOF, net.ErrClosed, os.ErrDeadlineExceeded, context.Canceled, syscall.ECONNRESET, syscall.EPIPE} {
		if errors.Is(err, ordinary) {
			return
		}
	}
	if errors.Is(err, errLogin) {
		c.server.failedLogins.Add(1)
	}
	event := c.server.sampledLogger.Warn
	if errors.Is(err, errBug) {
		event = c.server.config.Logger.Error
	}
	event().Err(err).Str("listener", c.listener.Name).Stringer("client", c.socket.RemoteAddr()).Msg("closed a connection")
}
