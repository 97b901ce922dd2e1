package server

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/klamm/klamm/broker/internal/wire"
)

const (
	// readBytes is the buffer of a connection with unread input. It takes a whole
	// pipeline of default producer batches in one system call.
	readBytes = 128 << 10
	// stallTimeout is how long a half-sent request may hold a buffer without progress.
	stallTimeout = 30 * time.Second
	// After budgetGrace, a frame that holds part of a budget must have arrived at minRate bytes a second.
	budgetGrace, minRate = 10 * time.Second, 32 << 10
)

// frameReader buffers a socket in pooled memory, which it holds only while there is unread input.
type frameReader struct {
	raw syscall.RawConn
	// stream, if set, decrypts the socket and is read in its place.
	stream io.Reader
	first  [1]byte
	// budget is the memory budget for the next large frame. It must not change while reserved is above zero.
	budget   *semaphore.Weighted
	deadline lazyDeadline
	maxIdle  time.Duration

	buffer     *wire.Buffer
	start, end int
	reserved   int // bytes of the budget; a large frame has the buffer to itself
	reservedAt time.Time

	read    func(fd uintptr) bool // readSocket, bound once
	readErr error
}

func (r *frameReader) init(socket net.Conn, raw syscall.RawConn, maxIdle time.Duration) {
	*r = frameReader{raw: raw, deadline: lazyDeadline{set: socket.SetReadDeadline}, maxIdle: maxIdle}
	r.read = r.readSocket
}

func (r *frameReader) has(n int) bool { return r.end-r.start >= n }

// peek returns the next n bytes, valid until the next peek or discard.
func (r *frameReader) peek(ctx context.Context, n int) ([]byte, error) {
	if err := r.makeRoom(ctx, n); err != nil {
		return nil, err
	}
	for !r.has(n) {
		if err := r.deadline.extend(r.readTimeout()); err != nil {
			return nil, err
		}
		if r.stream != nil {
			r.readErr = r.readStream()
		} else if err := r.raw.Read(r.read); err != nil {
			return nil, err
		}
		if r.readErr != nil {
			return nil, r.readErr
		}
	}
	return r.buffer.Bytes[r.start : r.start+n], nil
}

func (r *frameReader) readTimeout() time.Duration {
	switch {
	case r.reserved > 0:
		allowedTime := budgetGrace + time.Duration(r.end/minRate)*time.Second
		return max(min(allowedTime-time.Since(r.reservedAt), stallTimeout), time.Nanosecond)
	case r.has(1):
		return stallTimeout
	}
	return r.maxIdle
}

func (r *frameReader) makeRoom(ctx context.Context, n int) error {
	if r.buffer == nil || r.start+n <= len(r.buffer.Bytes) {
		return nil
	}
	previous := r.buffer
	if n > readBytes {
		if err := r.budget.Acquire(ctx, int64(n-wire.SizeBytes)); err != nil {
			return err
		}
		r.buffer, r.reserved, r.reservedAt = wire.Borrow(n), n-wire.SizeBytes, time.Now()
		defer previous.Return()
	}
	r.start, r.end = 0, copy(r.buffer.Bytes, previous.Bytes[r.start:r.end])
	return nil
}

// readSocket reads once. It reports false to wait for input, without a buffer if it can.
func (r *frameReader) readSocket(fd uintptr) bool {
	if r.buffer == nil {
		r.buffer = wire.Borrow(readBytes)
	}
	room := r.buffer.Bytes[r.end:]
	if r.reserved > 0 {
		room = r.buffer.Bytes[r.end : wire.SizeBytes+r.reserved]
	}
	for {
		n, err := syscall.Read(int(fd), room)
		switch {
		case n > 0:
			r.end += n
		case err == nil:
			r.readErr = io.EOF
		case errors.Is(err, syscall.EINTR):
			continue
		case errors.Is(err, syscall.EAGAIN):
			r.discard(0) // returns an empty buffer to its pool
			return false
		default:
			r.readErr = err
		}
		return true
	}
}

func (r *frameReader) discard(n int) {
	r.start += n
	if r.start == r.end {
		r.release()
	}
}

func (r *frameReader) release() {
	r.buffer.Return()
	if r.reserved > 0 {
		r.budget.Release(int64(r.reserved))
	}
	r.buffer, r.start, r.end, r.reserved = nil, 0, 0, 0
}

// lazyDeadline moves a socket's deadline only when it is off by more than a
// sixteenth, because moving it on every request shows in profiles.
type lazyDeadline struct {
	set func(time.Time) error
	at  time.Time
}

// extend makes the deadline at least timeout from now. Without a positive timeout there is none.
func (d *lazyDeadline) extend(timeout time.Duration) error {
	const never = 100 * 365 * 24 * time.Hour
	if timeout <= 0 || timeout > never {
		timeout = never
	}
	slack := timeout / 16
	if left := time.Until(d.at); timeout <= left && left <= timeout+slack {
		return nil
	}
	d.at = time.Now().Add(timeout + slack)
	return d.set(d.at)
}
