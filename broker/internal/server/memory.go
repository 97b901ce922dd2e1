package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/klamm/klamm/broker/internal/wire"
)

const (
	// typicalProduceBytes is the largest frame of a typical producer. Larger frames have a separate budget,
	// so that they cannot block these.
	typicalProduceBytes = 4 << 20
	// decodeWait is how long a request waits for the memory to be decoded in.
	decodeWait = 10 * time.Second
	// minPartialFrames keeps a small BufferBytes from cutting off clients that are merely busy.
	minPartialFrames = 256
	// establishedBonus sorts connections that have completed a request after those that have not, so that
	// they are closed last.
	establishedBonus = 1 << 62
)

// memory bounds the memory that requests hold. Each kind of request has its own budget, so that
// producers cannot starve consumers, and clients cannot starve the controller.
type memory struct {
	// These are for frames too large for a connection's read buffer, while they arrive.
	borrowed, huge, copied *semaphore.Weighted
	// These are for large requests once decoded, until they are answered.
	clientRequests, brokerRequests *semaphore.Weighted
	decodedBytes                   int64

	// partialFrames counts the connections that wait for the rest of a frame, each with a read buffer.
	partialFrames    atomic.Int64
	maxPartialFrames int64
}

func (m *memory) init(config Config, routes []Route) {
	half, largestCopied := config.BufferBytes/2, 0
	for _, route := range routes {
		if !route.ZeroCopy {
			largestCopied = max(largestCopied, cmp.Or(route.MaxBytes, config.MaxRequestBytes))
		}
	}
	m.borrowed = semaphore.NewWeighted(max(config.BufferBytes, typicalProduceBytes))
	m.huge = semaphore.NewWeighted(max(half, int64(config.MaxRequestBytes)))
	m.copied = semaphore.NewWeighted(max(half, int64(largestCopied)))
	m.decodedBytes = max(half, 1)
	m.clientRequests, m.brokerRequests = semaphore.NewWeighted(m.decodedBytes), semaphore.NewWeighted(m.decodedBytes)
	m.maxPartialFrames = max(config.BufferBytes/readBytes, minPartialFrames)
}

func (m *memory) forFrame(route *Route, size int) *semaphore.Weighted {
	switch {
	case !route.ZeroCopy:
		return m.copied
	case size > typicalProduceBytes:
		return m.huge
	}
	return m.borrowed
}

// reserveDecoded checks a request's counts, and waits for the memory that decoding and answering it will take.
func (m *memory) reserveDecoded(ctx context.Context, route *Route, frame []byte) (release func(), err error) {
	decoded, err := wire.Measure(frame, route.UsesControllerMemoryBudget)
	if err != nil {
		return nil, err
	}
	const workFactor = 4 // the request, a handler's own view of it, the response, and that encoded
	weight, budget := min(int64(len(frame)+workFactor*decoded), m.decodedBytes), m.clientRequests
	if route.UsesControllerMemoryBudget {
		budget = m.brokerRequests
	}
	ctx, cancel := context.WithTimeout(ctx, decodeWait)
	defer cancel()
	if err := budget.Acquire(ctx, weight); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("other large requests have held klamm.request.buffer.bytes for %v", decodeWait)
	} else if err != nil {
		return nil, err
	}
	return func() { budget.Release(weight) }, nil
}

// awaitRest waits for the rest of a frame that has begun to arrive.
func (c *connection) awaitRest(n int) ([]byte, error) {
	m := &c.server.memory
	since := int64(time.Since(c.server.began)) + 1
	if c.call.Bytes > 0 {
		since += establishedBonus
	}
	c.waitingSince.Store(since)
	if m.partialFrames.Add(1) > m.maxPartialFrames {
		c.server.closeOldestPartialFrames()
	}
	frame, err := c.in.peek(c.ctx, n)
	if c.waitingSince.Swap(0) != 0 {
		m.partialFrames.Add(-1)
	}
	return frame, err
}

// closeOldestPartialFrames closes the quarter of the connections with a partial frame that have waited
// longest. Refusing the newest instead would let a few stalled connections keep out all others.
func (s *Server) closeOldestPartialFrames() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.memory.partialFrames.Load() <= s.memory.maxPartialFrames {
		return
	}
	type waiter struct {
		*connection
		since int64
	}
	var waiters []waiter
	for c := range s.conns {
		if since := c.waitingSince.Load(); since != 0 {
			waiters = append(waiters, waiter{c, since})
		}
	}
	slices.SortFunc(waiters, func(a, b waiter) int { return cmp.Compare(a.since, b.since) })
	for _, w := range waiters[:len(waiters)/4] {
		if w.waitingSince.CompareAndSwap(w.since, 0) {
			s.memory.partialFrames.Add(-1)
			w.closeSocket()
		}
	}
	s.sampledLogger.Warn().Int64("limit", s.memory.maxPartialFrames).Msg("too many requests are half sent; closed the connections that had waited longest")
}
