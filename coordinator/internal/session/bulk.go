package session

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"
)

// The library encodes and decodes a multi field by field, by reflection, which was a
// tenth of a broker's work under commits. So Apply encodes sets and checks itself and
// hands them over in an envelope: a multi of one set, on the empty path. bulkConn takes
// the envelope off, and cuts the results out of a reply that reports success. Order,
// deadlines, reconnecting and every failure stay with the library. An envelope that
// reached a server would be refused for its path.

// ZooKeeper's codes for a request, and for an operation or a result in a multi.
const (
	codeSetData, codeCheck, codeMulti = 5, 13, 14
	codeFailure                       = 1<<32 - 1
)

const (
	requestHeadBytes = 12 // length, xid, code
	replyHeadBytes   = 20 // length, xid, zxid, error
	// replyBufferBytes takes the reply to a multi of some hundred sets in one read.
	replyBufferBytes = 64 << 10
)

var (
	endOfMulti = append(big.AppendUint32(nil, codeFailure), 1, 0xff, 0xff, 0xff, 0xff)
	// envelopeStart runs from the request's code to the empty path.
	envelopeStart = sized(appendOpHead(big.AppendUint32(nil, codeMulti), codeSetData), "")
)

var bodies = sync.Pool{New: func() any { return new([]byte) }}

func appendOpHead(dst []byte, code uint32) []byte {
	return append(big.AppendUint32(dst, code), 0, 0xff, 0xff, 0xff, 0xff)
}

// Apply is Multi, on the runs joined, for a caller that needs no results.
func (s *Session) Apply(ctx context.Context, runs ...[]Op) error {
	buffer := bodies.Get().(*[]byte)
	body, ok := s.encodeBulk(*buffer, runs)
	if !ok {
		bodies.Put(buffer)
		_, err := s.Multi(ctx, slices.Concat(runs...)...)
		return err
	}
	replies, err := call(ctx, s, func() ([]zk.MultiResponse, error) { return s.conn.Multi(&zk.SetDataRequest{Data: body}) })
	if err != nil {
		return blame(slices.Concat(runs...), replies, err) // the library may still hold the body
	}
	*buffer = body
	bodies.Put(buffer)
	if len(replies) > 0 {
		return fmt.Errorf("%w: %d results that are neither success nor failure", ErrUnavailable, len(replies))
	}
	return nil
}

// encodeBulk takes only sets and checks, and only what Multi would send.
func (s *Session) encodeBulk(buffer []byte, runs [][]Op) (body []byte, ok bool) {
	body, size := buffer[:0], 0
	for _, ops := range runs {
		for i := range ops {
			op := &ops[i]
			if size += s.Size(*op); size > maxRequestBytes || (op.kind != opSet && op.kind != opCheck) || checkPath(op.Path) != nil {
				return nil, false
			}
			body = s.appendOp(body, op)
		}
	}
	return append(body, endOfMulti...), size > 0
}

func (s *Session) appendOp(dst []byte, op *Op) []byte {
	code, path := uint32(codeSetData), op.Path
	if op.kind == opCheck {
		code = codeCheck
	}
	if path == "/" && s.chroot != "" {
		path = ""
	}
	dst = big.AppendUint32(appendOpHead(dst, code), uint32(len(s.chroot)+len(path)))
	dst = append(append(dst, s.chroot...), path...)
	switch {
	case op.kind == opCheck:
	case op.data == nil:
		dst = append(dst, 0xff, 0xff, 0xff, 0xff)
	default:
		dst = append(big.AppendUint32(dst, uint32(len(op.data))), op.data...)
	}
	return big.AppendUint32(dst, uint32(op.version))
}

// bulkConn opens envelopes. It serves one reader and one writer at a time.
type bulkConn struct {
	net.Conn
	out []byte

	mu sync.Mutex
	// opened holds the xids of the envelopes that await a reply. maxCalls bounds it.
	opened map[uint32]bool

	in *bufio.Reader
	// The packet being read is either in shortened, or the next unread bytes of in.
	shortened bytes.Buffer
	unread    int
}

func newBulkConn(conn net.Conn) *bulkConn {
	return &bulkConn{Conn: conn, opened: map[uint32]bool{}, in: bufio.NewReaderSize(conn, replyBufferBytes)}
}

// Write is given one whole packet at a time.
func (c *bulkConn) Write(p []byte) (int, error) {
	const xidAt, codeAt = 4, 8
	rest, enveloped := bytes.CutPrefix(p[min(codeAt, len(p)):], envelopeStart)
	if !enveloped {
		return c.Conn.Write(p)
	}
	body := rest[4:][:big.Uint32(rest)]
	c.out = append(append(c.out[:0], p[:requestHeadBytes]...), body...)
	big.PutUint32(c.out, uint32(len(c.out)-4))
	c.mu.Lock()
	c.opened[big.Uint32(p[xidAt:])] = true
	c.mu.Unlock()
	if _, err := c.Conn.Write(c.out); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *bulkConn) Read(p []byte) (int, error) {
	if c.unread == 0 && c.shortened.Len() == 0 {
		if err := c.nextPacket(); err != nil {
			return 0, err
		}
	}
	if c.shortened.Len() > 0 {
		return c.shortened.Read(p)
	}
	n, err := c.in.Read(p[:min(len(p), c.unread)])
	c.unread -= n
	return n, err
}

func (c *bulkConn) nextPacket() error {
	head, err := c.in.Peek(8)
	if err != nil {
		return err
	}
	size, xid := 4+int(big.Uint32(head)), big.Uint32(head[4:])
	c.mu.Lock()
	opened := c.opened[xid]
	delete(c.opened, xid)
	c.mu.Unlock()
	if opened && size >= replyHeadBytes+len(endOfMulti) {
		if head, err = c.in.Peek(replyHeadBytes + 4); err != nil {
			return err
		}
		// When a multi fails, all its results are failures, the first too.
		if big.Uint32(head[replyHeadBytes-4:]) == 0 && big.Uint32(head[replyHeadBytes:]) != codeFailure {
			return c.shorten([replyHeadBytes]byte(head), size)
		}
	}
	c.unread = size
	return nil
}

// shorten replaces a reply by one without results. Its zxid stays, for the library to show the next server.
func (c *bulkConn) shorten(head [replyHeadBytes]byte, size int) error {
	if _, err := c.in.Discard(size); err != nil {
		return err
	}
	big.PutUint32(head[:], uint32(len(head)-4+len(endOfMulti)))
	c.shortened.Write(head[:])
	c.shortened.Write(endOfMulti)
	return nil
}
