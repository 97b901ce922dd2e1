package server

import (
	"encoding/binary"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/klamm/klamm/broker/internal/accounting"
	"github.com/klamm/klamm/broker/internal/wire"
)

const (
	// sendfileBytes is the size from which sendfile is faster than copying into one combined write.
	sendfileBytes = 64 << 10
	// writeBytes is how much is gathered for one write.
	writeBytes = 128 << 10
	// tcpNotSentLowat is how much may wait in the kernel for its turn on the wire.
	tcpNotSentLowat = 16 << 10
)

// limitUnsent sets TCP_NOTSENT_LOWAT, so that the kernel queues little unsent data.
// A backlog would pin megabytes for each slow reader, and under BBR costs a timer for each packet.
func limitUnsent(raw syscall.RawConn) {
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, tcpNotSentLowat)
	})
}

// replyWriter gathers replies in pooled memory, which it holds only until the flush.
type replyWriter struct {
	socket   net.Conn
	raw      syscall.RawConn // nil under TLS
	deadline lazyDeadline
	timeout  time.Duration

	buffer *wire.Buffer
	buf    []byte
}

// fetchScratch is the working memory for laying out one Fetch response.
type fetchScratch struct {
	frame   wire.FetchFrame
	lengths []int
}

var fetchScratches = sync.Pool{New: func() any { return new(fetchScratch) }}

// write ends the ticket once the response is encoded, before any wait for the socket.
func (w *replyWriter) write(correlationID int32, response kmsg.Response, records []Records, ticket *accounting.Ticket) (err error) {
	if fetch, ok := response.(*kmsg.FetchResponse); ok {
		return w.writeFetch(correlationID, fetch, records, ticket)
	}
	before := len(w.buf)
	if w.buf, err = wire.AppendResponse(w.buffered(), correlationID, response); err != nil {
		return err
	}
	ticket.Answered(response, len(w.buf)-before, nil)
	if len(w.buf) >= writeBytes/2 {
		return w.flush()
	}
	return nil
}

func (w *replyWriter) writeFetch(correlationID int32, response *kmsg.FetchResponse, records []Records, ticket *accounting.Ticket) error {
	scratch := fetchScratches.Get().(*fetchScratch)
	defer func() {
		fetchScratches.Put(scratch)
		for _, r := range records {
			if r != nil {
				r.Release()
			}
		}
	}()
	scratch.lengths = scratch.lengths[:0]
	for _, r := range records {
		n := 0
		if r != nil {
			n = r.Len()
		}
		scratch.lengths = append(scratch.lengths, n)
	}
	frame := &scratch.frame
	if err := frame.Encode(correlationID, response, scratch.lengths); err != nil {
		return err
	}
	ticket.Answered(response, wire.SizeBytes+int(binary.BigEndian.Uint32(frame.Bytes)), scratch.lengths)
	from := 0
	for i, gap := range frame.Gaps {
		if scratch.lengths[i] == 0 {
			continue
		}
		w.buf = append(w.buffered(), frame.Bytes[from:gap]...)
		if err := w.writeRecords(records[i]); err != nil {
			return err
		}
		from = gap
	}
	w.buf = append(w.buffered(), frame.Bytes[from:]...)
	return nil
}

func (w *replyWriter) writeRecords(records Records) error {
	n := records.Len()
	if parts, ok := records.(partRecords); ok && w.raw == nil {
		return w.writeInParts(parts, n)
	}
	if n >= sendfileBytes || n > cap(w.buf)-len(w.buf) {
		if err := w.flush(); err != nil {
			return err
		}
	}
	if file, ok := records.(fileRecords); ok && n >= sendfileBytes && w.raw != nil {
		return file.SendTo(w.raw)
	}
	unsent := slices.Grow(w.buffered(), n)
	if err := records.ReadInto(unsent[len(unsent) : len(unsent)+n]); err != nil {
		return err
	}
	w.buf = unsent[:len(unsent)+n]
	return nil
}

// buffered returns the unsent bytes, with room to append.
func (w *replyWriter) buffered() []byte {
	if w.buffer == nil {
		w.buffer = wire.Borrow(writeBytes)
		w.buf = w.buffer.Bytes[:0]
	}
	return w.buf
}

func (w *replyWriter) flush() error {
	if w.buffer == nil {
		return nil
	}
	err := w.deadline.extend(w.timeout)
	if err == nil {
		_, err = w.socket.Write(w.buf)
	}
	w.buffer.Return()
	w.buffer, w.buf = nil, nil
	return err
}
