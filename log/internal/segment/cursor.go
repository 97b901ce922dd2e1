package segment

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"sync"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/vfs"
)

const (
	// headerChunk is read when only headers matter: the default index interval and a bit.
	headerChunk = 4<<10 + 512
	// dataChunk is read when whole batches are checked.
	dataChunk = 256 << 10
)

var chunks = sync.Pool{New: func() any { return new([dataChunk]byte) }}

// Damage is a place in a .log file that does not hold a valid batch. It wraps batch.ErrCorrupt.
type Damage struct {
	Path     string
	Position int64
	Cause    error
}

func (d *Damage) Error() string {
	return fmt.Sprintf("%s is damaged at byte %d: %s", d.Path, d.Position, d.Cause)
}

// Unwrap returns batch.ErrCorrupt and the cause.
func (d *Damage) Unwrap() []error { return []error{batch.ErrCorrupt, d.Cause} }

// IsDamage reports whether err is a Damage.
func IsDamage(err error) bool {
	var d *Damage
	return errors.As(err, &d)
}

// Cursor walks the batches of a segment.
type Cursor struct {
	// Header and Position describe the current batch.
	batch.Header
	Position int64

	segment    *Segment
	file       vfs.File
	end, limit int64 // Batches lie below this position and this offset.
	floor      int64 // The current batch must not start below this offset.
	epoch      int32 // The previous batch's, or -1.
	current    bool  // Header is valid, and Next moves past it.

	chunk    *[dataChunk]byte
	buffered []byte
	from     int64  // Position of buffered.
	large    []byte // Holds a batch that exceeds the chunk.
}

func (s *Segment) cursor(end, limit int64) (*Cursor, error) {
	f, err := s.file.Acquire()
	if err != nil {
		return nil, err
	}
	c := &Cursor{segment: s, file: f, end: end, limit: limit, chunk: chunks.Get().(*[dataChunk]byte)}
	c.moveTo(0)
	return c, nil
}

// Close releases the cursor's file and buffer.
func (c *Cursor) Close() {
	chunks.Put(c.chunk)
	c.segment.file.Release()
}

func (c *Cursor) moveTo(position int64) {
	c.Position, c.current, c.floor, c.epoch = position, false, c.segment.Base, -1
}

func (c *Cursor) damage(cause error) error {
	return &Damage{Path: c.segment.file.Path(), Position: c.Position, Cause: cause}
}

// peek returns up to n bytes at position, n at most dataChunk, reading ahead if it must read.
func (c *Cursor) peek(position int64, n, ahead int) ([]byte, error) {
	n = int(min(int64(n), c.end-position))
	if position < c.from || position+int64(n) > c.from+int64(len(c.buffered)) {
		c.from, c.buffered = position, c.chunk[:min(int64(max(n, ahead)), c.end-position)]
		if err := c.read(c.buffered, position); err != nil {
			c.buffered = nil
			return nil, err
		}
	}
	return c.buffered[position-c.from:][:n], nil
}

func (c *Cursor) read(p []byte, position int64) error {
	err := c.file.ReadAt(p, position)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return c.damage(errors.New("the file has shrunk"))
	}
	return err
}

// Next moves to the next batch and parses its header. It returns false at the end.
func (c *Cursor) Next() (bool, error) {
	if c.current {
		c.Position, c.floor, c.epoch, c.current = c.Position+int64(c.Size), c.LastOffset+1, c.LeaderEpoch, false
	}
	if c.Position >= c.end {
		return false, nil
	}
	b, err := c.peek(c.Position, batch.HeaderSize, headerChunk)
	if err != nil {
		return false, err
	}
	if err := c.Parse(b); err != nil {
		return false, c.damage(err)
	}
	if c.BaseOffset < c.floor || c.LastOffset < c.BaseOffset || c.LastOffset >= c.limit || c.LastOffset-c.segment.Base > math.MaxInt32 {
		return false, c.damage(fmt.Errorf("offsets %d to %d are out of place", c.BaseOffset, c.LastOffset))
	}
	if c.Position+int64(c.Size) > c.end {
		return false, c.damage(batch.ErrShort)
	}
	c.current = true
	return true, nil
}

// Check verifies the current batch. After Damage, only Skip moves on.
func (c *Cursor) Check() error {
	from, table := c.Checksummed()
	var sum uint32
	if c.Size <= dataChunk {
		b, err := c.peek(c.Position, c.Size, dataChunk/4)
		if err != nil {
			return err
		}
		sum = crc32.Checksum(b[from:], table)
	} else {
		for ; from < c.Size; from += dataChunk {
			b, err := c.peek(c.Position+int64(from), min(c.Size-from, dataChunk), 0)
			if err != nil {
				return err
			}
			sum = crc32.Update(sum, table, b)
		}
	}
	if err := c.CheckCRC(sum); err != nil {
		return c.damage(err)
	}
	return c.checkAgainstNeighbours()
}

// checkAgainstNeighbours covers the offset and epoch, which the checksum leaves out.
func (c *Cursor) checkAgainstNeighbours() error {
	following := c.Position + int64(c.Size)
	if c.LeaderEpoch < -1 {
		return c.damage(fmt.Errorf("leader epoch %d is impossible", c.LeaderEpoch))
	}
	if c.BaseOffset == c.floor && c.LeaderEpoch == c.epoch || following >= c.end {
		return nil
	}
	b, err := c.peek(following, batch.HeaderSize, headerChunk)
	if err != nil {
		return err
	}
	var next batch.Header
	switch usable := next.Parse(b) == nil && next.BaseOffset >= c.floor; {
	case !usable:
	case c.BaseOffset > c.floor && next.BaseOffset <= c.LastOffset:
		err := c.damage(fmt.Errorf("offset %d lies between %d and %d", c.BaseOffset, c.floor-1, next.BaseOffset))
		// Unless this batch would just fill the gap, the fault may be the next one's, so Skip must pass both.
		if c.floor+c.LastOffset-c.BaseOffset+1 != next.BaseOffset {
			c.floor = next.BaseOffset + 1
		}
		return err
	case c.Magic == 2 && c.epoch >= 0 && c.epoch <= next.LeaderEpoch && (c.LeaderEpoch < c.epoch || c.LeaderEpoch > next.LeaderEpoch):
		return c.damage(fmt.Errorf("leader epoch %d lies between %d and %d", c.LeaderEpoch, c.epoch, next.LeaderEpoch))
	}
	return nil
}

// NextChecked is Next and Check together.
func (c *Cursor) NextChecked() (bool, error) {
	ok, err := c.Next()
	if ok {
		err = c.Check()
	}
	return ok && err == nil, err
}

// Bytes returns the current batch, valid until the cursor is used again.
func (c *Cursor) Bytes() ([]byte, error) {
	if c.Size <= dataChunk {
		return c.peek(c.Position, c.Size, dataChunk)
	}
	if cap(c.large) < c.Size {
		c.large = make([]byte, c.Size)
	}
	return c.large[:c.Size], c.read(c.large[:c.Size], c.Position)
}

// Marker returns the transaction marker in the current batch, if it holds one.
func (c *Cursor) Marker() (batch.Marker, error) {
	if !c.Has(batch.FlagControl) {
		return batch.Marker{}, nil
	}
	b, err := c.Bytes()
	if err != nil {
		return batch.Marker{}, err
	}
	marker, err := c.Header.Marker(b)
	if err != nil {
		return marker, c.damage(err)
	}
	return marker, nil
}

// Skip moves from damage to the next intact batch and makes it current. It
// returns false if there is none.
func (c *Cursor) Skip() (bool, error) {
	// The declared length is tried first, since a record's value may look like a batch.
	damaged := c.Position
	b, err := c.peek(damaged, batch.MagicAt, headerChunk)
	if err == nil && len(b) == batch.MagicAt {
		var found bool
		found, err = c.tryAt(damaged + batch.DeclaredSize(b))
		if found {
			return true, nil
		}
	}
	for position := damaged + 1; err == nil && position < c.end; position++ {
		var found bool
		found, err = c.tryAt(position)
		if found {
			return true, nil
		}
	}
	c.Position, c.current = c.end, false
	return false, err
}

func (c *Cursor) tryAt(position int64) (bool, error) {
	if position+batch.MagicAt >= c.end {
		return false, nil
	}
	b, err := c.peek(position, batch.MagicAt+1, dataChunk)
	if err != nil {
		return false, err
	}
	offset, length := int64(binary.BigEndian.Uint64(b)), binary.BigEndian.Uint32(b[8:])
	if b[batch.MagicAt] > 2 || length == 0 || offset < c.floor || offset-c.segment.Base > math.MaxInt32 {
		return false, nil
	}
	c.Position, c.current = position, false
	found, err := c.NextChecked()
	if IsDamage(err) {
		return false, nil
	}
	return found, err
}

// blank reports whether only zeros follow the position.
func (c *Cursor) blank(position int64) (bool, error) {
	for ; position < c.end; position += dataChunk {
		b, err := c.peek(position, dataChunk, 0)
		if err != nil {
			return false, err
		}
		for _, x := range b {
			if x != 0 {
				return false, nil
			}
		}
	}
	return true, nil
}
