package index

import "encoding/binary"

var big = binary.BigEndian

// Entry is a record of fixed width in an index file.
type Entry[E any] interface {
	width() int
	appendTo([]byte) []byte
	decode([]byte) E
}

// Offset is an entry of a .index file: where a batch starts, and its last
// offset relative to the segment's base.
type Offset struct{ Relative, Position int64 }

func (Offset) width() int { return 8 }

func (e Offset) appendTo(b []byte) []byte {
	return big.AppendUint32(big.AppendUint32(b, uint32(e.Relative)), uint32(e.Position))
}

func (Offset) decode(b []byte) Offset {
	return Offset{int64(big.Uint32(b)), int64(big.Uint32(b[4:]))}
}

// Time is an entry of a .timeindex file: the highest timestamp so far, and the
// relative offset of the batch that holds it.
type Time struct{ Timestamp, Relative int64 }

func (Time) width() int { return 12 }

func (e Time) appendTo(b []byte) []byte {
	return big.AppendUint32(big.AppendUint64(b, uint64(e.Timestamp)), uint32(e.Relative))
}

func (Time) decode(b []byte) Time { return Time{int64(big.Uint64(b)), int64(big.Uint32(b[8:]))} }

// Abort is an entry of a .txnindex file: an aborted transaction, and the last
// stable offset just after its marker.
type Abort struct {
	ProducerID, FirstOffset, MarkerOffset, LastStableOffset int64
	Version                                                 int16
}

func (Abort) width() int { return 34 }

func (e Abort) appendTo(b []byte) []byte { return e.AppendTo(b) }

// AppendTo encodes the entry as the file holds it.
func (e Abort) AppendTo(b []byte) []byte {
	b = big.AppendUint16(b, uint16(e.Version))
	for _, field := range [...]int64{e.ProducerID, e.FirstOffset, e.MarkerOffset, e.LastStableOffset} {
		b = big.AppendUint64(b, uint64(field))
	}
	return b
}

func (Abort) decode(b []byte) Abort {
	field := func(i int) int64 { return int64(big.Uint64(b[2+8*i:])) }
	return Abort{field(0), field(1), field(2), field(3), int16(big.Uint16(b))}
}
