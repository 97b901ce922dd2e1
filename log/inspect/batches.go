// Package inspect reads a partition's files for people to look at. It takes no
// lock and writes nothing, so it may read beside a running broker of either kind,
// and no content makes it panic. Its functions are safe for concurrent use.
//
// It is not a public API: only packages broker and broker/brokertest are.
package inspect

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/klamm/klamm/log/internal/batch"
)

// ErrDamaged is wrapped by every error about a file's content.
var ErrDamaged = errors.New("damaged")

var codecNames = [8]string{"none", "gzip", "snappy", "lz4", "zstd", "unknown", "unknown", "unknown"}

// Batch is a record batch, or one message of format 0 or 1. Times are Unix milliseconds.
type Batch struct {
	Position      int64  `json:"position"`
	Bytes         int    `json:"bytes"`
	FirstOffset   int64  `json:"first_offset"`
	LastOffset    int64  `json:"last_offset"`
	Count         int    `json:"count"`
	MaxTimestamp  int64  `json:"max_timestamp"`
	LeaderEpoch   int32  `json:"leader_epoch"`
	Format        int8   `json:"format"`
	Compression   string `json:"compression"`
	ProducerID    int64  `json:"producer_id"`
	ProducerEpoch int16  `json:"producer_epoch"`
	Sequence      int32  `json:"sequence"`
	Transactional bool   `json:"transactional"`
	// Control is "commit", "abort" or "control" for a batch that holds no data.
	Control string `json:"control,omitempty"`
	// Damage says what is wrong with the batch, if anything.
	Damage string `json:"damage,omitempty"`

	header batch.Header
	data   []byte
}

// Record is one record of a Batch.
type Record struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           []Header
}

// Header is a record's header.
type Header struct{ Key, Value []byte }

// Batches checks and visits each batch of a .log file; it is valid during the call
// only. A damaged batch is visited too. It is an error if the next cannot be found.
func Batches(path string, visit func(*Batch) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // only read
	info, err := file.Stat()
	if err != nil {
		return err
	}
	in := bufio.NewReaderSize(io.LimitReader(file, info.Size()), 256<<10)
	var data []byte
	for position, previous := int64(0), int64(-1); position < info.Size(); position += int64(len(data)) {
		var h batch.Header
		front, err := in.Peek(batch.HeaderSize)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err = h.Parse(front); err == nil && int64(h.Size) > info.Size()-position {
			err = batch.ErrShort
		}
		if err != nil {
			if onlyZeros(in) { // as log.preallocate leaves it
				return nil
			}
			return fmt.Errorf("%w at byte %d, so the last %d bytes cannot be read: %w", ErrDamaged, position, info.Size()-position, err)
		}
		data = slices.Grow(data[:0], h.Size)[:h.Size]
		if _, err := io.ReadFull(in, data); err != nil {
			return err
		}
		b := describe(h, data, position, previous)
		if b.Damage == "" {
			previous = b.LastOffset
		}
		if err := visit(&b); err != nil {
			return err
		}
	}
	return nil
}

func onlyZeros(in *bufio.Reader) bool {
	for {
		if c, err := in.ReadByte(); err != nil || c != 0 {
			return errors.Is(err, io.EOF)
		}
	}
}

func describe(h batch.Header, data []byte, position, previous int64) Batch {
	b := Batch{
		Position: position, Bytes: h.Size, FirstOffset: h.BaseOffset, LastOffset: h.LastOffset, Count: int(h.Count),
		MaxTimestamp: h.MaxTimestamp, LeaderEpoch: h.LeaderEpoch, Format: h.Magic, Compression: codecNames[h.Codec()],
		ProducerID: h.ProducerID, ProducerEpoch: h.ProducerEpoch, Sequence: h.BaseSequence, Transactional: h.Has(batch.FlagTransactional),
		header: h, data: data,
	}
	err := h.ParseWhole(data)
	if err == nil {
		b.Count = 0
		err = h.Each(data, func(r *batch.Record) error {
			b.Count, b.FirstOffset = b.Count+1, min(b.FirstOffset, r.Offset) // A legacy wrapper has only its last offset.
			return nil
		})
	}
	if err == nil && h.Has(batch.FlagControl) {
		var marker batch.Marker
		marker, err = h.Marker(data)
		switch {
		case !marker.Present:
			b.Control = "control"
		case marker.Commit:
			b.Control = "commit"
		default:
			b.Control = "abort"
		}
	}
	if err == nil && b.FirstOffset <= previous {
		err = fmt.Errorf("offset %d comes after offset %d", b.FirstOffset, previous)
	}
	if err != nil {
		b.Damage = err.Error()
	}
	return b
}

// Records visits the records of a batch that holds data and is not damaged.
func (b *Batch) Records(visit func(Record)) {
	if b.Damage != "" || b.Control != "" {
		return
	}
	_ = b.header.Each(b.data, func(r *batch.Record) error { // describe has already checked them.
		visit(Record{r.Offset, r.Timestamp, r.Key, r.Value, headers(r.Headers)})
		return nil
	})
}

// headers decodes a list that Each has checked.
func headers(encoded []byte) (list []Header) {
	next := func() []byte {
		length, n := binary.Varint(encoded)
		if n <= 0 || length < 0 || length > int64(len(encoded)-n) {
			encoded = encoded[max(n, -n, min(1, len(encoded))):]
			return nil
		}
		field := encoded[n : n+int(length)]
		encoded = encoded[n+int(length):]
		return field
	}
	_, n := binary.Varint(encoded)
	for encoded = encoded[max(n, 0):]; len(encoded) > 0; {
		list = append(list, Header{next(), next()})
	}
	return list
}
