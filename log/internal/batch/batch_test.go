package batch

import (
	"bytes"
	"errors"
	"hash/crc32"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/log/internal/codec"
)

func lenient() *Rules {
	return &Rules{MaxBytes: 1 << 20, EarliestTime: math.MinInt64, LatestTime: math.MaxInt64, AllowLegacy: true, AllowZstd: true}
}

// foreign encodes three records with another library, after change has had its way.
func foreign(c codec.Codec, change func(*kmsg.RecordBatch, []kmsg.Record)) []byte {
	records := []kmsg.Record{
		{Key: []byte("k"), Value: []byte("v"), Headers: []kmsg.Header{{Key: "h", Value: []byte("x")}, {Key: ""}}},
		{OffsetDelta: 1, TimestampDelta64: 70, Key: []byte{}},
		{OffsetDelta: 2, TimestampDelta64: -5, Value: bytes.Repeat([]byte("v"), 300)},
	}
	b := kmsg.RecordBatch{
		Magic: 2, Attributes: int16(c), LastOffsetDelta: 2, FirstTimestamp: 1000, MaxTimestamp: 1070,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 3,
	}
	if change != nil {
		change(&b, records)
	}
	var body []byte
	for _, r := range records {
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		body = r.AppendTo(body)
	}
	if b.Records == nil {
		b.Records, _ = c.Compress(nil, body, codec.Levels{})
	}
	b.Length = int32(HeaderSize - prefixSize + len(b.Records))
	b.CRC = int32(crc32.Checksum(b.AppendTo(nil)[attributesAt:], castagnoli))
	return b.AppendTo(nil)
}

func TestValidateKeepsOrRepairsWhatClientsSend(t *testing.T) {
	type batch = kmsg.RecordBatch
	for name, change := range map[string]func(*batch, []kmsg.Record){
		"as it should be":      nil,
		"no highest timestamp": func(b *batch, _ []kmsg.Record) { b.MaxTimestamp = -1 },
		"unnumbered records":   func(_ *batch, r []kmsg.Record) { r[1].OffsetDelta, r[2].OffsetDelta = 0, 0 },
		"a delete horizon":     func(b *batch, _ []kmsg.Record) { b.Attributes |= FlagDeleteHorizon },
		"append time":          func(b *batch, _ []kmsg.Record) { b.Attributes |= FlagLogAppendTime },
	} {
		for c := codec.None; c <= codec.Zstd; c++ {
			var h Header
			got, err := h.Validate(foreign(c, change), lenient())
			if want := foreign(c, nil); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%s, codec %d: %v\n got %x\nwant %x", name, c, err, got, want)
			}
		}
	}
}

func TestValidateRefuses(t *testing.T) {
	type batch = kmsg.RecordBatch
	with := func(change func(*batch)) []byte {
		return foreign(codec.None, func(b *batch, _ []kmsg.Record) { change(b) })
	}
	good := foreign(codec.None, nil)
	bomb, _ := codec.Zstd.Compress(nil, make([]byte, MaxIncomingBytes+1), codec.Levels{Zstd: 1})
	for name, test := range map[string]struct {
		bytes []byte
		want  error
	}{
		"nothing":          {nil, ErrInvalidRecord},
		"half a batch":     {good[:len(good)-1], ErrInvalidRecord},
		"zeros":            {make([]byte, 100), ErrCorrupt},
		"a flipped bit":    {append(slices.Clone(good[:len(good)-1]), 1), ErrCorrupt},
		"format 3":         {with(func(b *batch) { b.Magic = 3 }), ErrCorrupt},
		"two batches":      {slices.Concat(good, good), ErrInvalidRecord},
		"a base offset":    {with(func(b *batch) { b.FirstOffset = 1 }), ErrInvalidRecord},
		"too many offsets": {with(func(b *batch) { b.LastOffsetDelta = 3 }), ErrInvalidRecord},
		"too few records":  {with(func(b *batch) { b.NumRecords, b.LastOffsetDelta = 4, 3 }), ErrInvalidRecord},
		"too many records": {with(func(b *batch) { b.NumRecords, b.LastOffsetDelta = 2, 1 }), ErrInvalidRecord},
		"no records":       {with(func(b *batch) { b.NumRecords, b.LastOffsetDelta, b.Records = 0, -1, []byte{} }), ErrInvalidRecord},
		"no sequence":      {with(func(b *batch) { b.ProducerID, b.ProducerEpoch = 1, 0 }), ErrInvalidRecord},
		"no producer":      {with(func(b *batch) { b.Attributes = FlagTransactional }), ErrInvalidRecord},
		"control records":  {with(func(b *batch) { b.Attributes = FlagControl }), ErrInvalidRecord},
		"codec 5":          {with(func(b *batch) { b.Attributes = 5 }), ErrInvalidRecord},
		"bad gzip":         {with(func(b *batch) { b.Attributes = 1 }), ErrInvalidRecord},
		"a bomb":           {with(func(b *batch) { b.Attributes, b.Records = 4, bomb }), ErrTooLarge},
	} {
		var h Header
		if _, err := h.Validate(test.bytes, lenient()); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
	rules := lenient()
	rules.AllowZstd, rules.LogAppendTime = false, true
	if _, err := new(Header).Validate(with(func(b *batch) { b.Attributes = FlagLogAppendTime }), rules); !errors.Is(err, ErrInvalidTimestamp) {
		t.Errorf("a client's append time where the broker sets it: %v", err)
	}
	if _, err := new(Header).Validate(foreign(codec.Zstd, nil), rules); !errors.Is(err, ErrUnsupportedCompression) {
		t.Errorf("zstd in an old request: %v", err)
	}
}

// Every byte of a record's framing takes every value, and the short cut must never disagree with the long way.
func TestSkimAgreesWithDecode(t *testing.T) {
	var h Header
	skimmed := 0
	for _, r := range []Record{
		{Value: make([]byte, 20)}, {Offset: 70, Timestamp: -3000, Key: make([]byte, 70)}, {Offset: 1, Timestamp: 5, Key: []byte{}, Value: make([]byte, 100)},
	} {
		w := NewBuilder(Header{Attributes: FlagDeleteHorizon}, 0)
		w.Add(&r)
		sample := append(w.Plain()[HeaderSize:], make([]byte, 40)...)
		for at := range sample {
			for value := range 256 {
				body := slices.Clone(sample)
				body[at] = byte(value)
				next, timeDelta, hasKey := decodeFast(body, 0, int32(r.Offset))
				if next < 0 {
					continue
				}
				skimmed++
				var got Record
				if h.decode(body, 0, &got) != next || got.Timestamp != timeDelta || got.Offset != r.Offset || hasKey != (got.Key != nil) {
					t.Fatalf("%x skims to %d, %d, %t and decodes to %+v", body, next, timeDelta, hasKey, got)
				}
			}
		}
	}
	if skimmed == 0 {
		t.Fatal("nothing took the short cut")
	}
}

// Whatever Validate accepts must read back whole, in every format.
func FuzzBatch(f *testing.F) {
	for c := codec.None; c <= codec.Zstd; c++ {
		b := foreign(c, nil)
		f.Add(b)
		var h Header
		for magic := range int8(2) {
			if h.Parse(b) == nil && c != codec.Zstd {
				old, _ := h.Downgrade(nil, b, magic, 0)
				f.Add(old)
			}
		}
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		input = slices.Clone(input)
		var h Header
		if h.Parse(input) != nil || h.Size > len(input) {
			return
		}
		// A right checksum lets the fuzzer past the door.
		from, table := h.Checksummed()
		big.PutUint32(input[from-4:], crc32.Checksum(input[from:h.Size], table))
		if h.Codec() <= codec.Gzip {
			_, _ = h.Marker(input)
			_, _ = h.Downgrade(nil, input, 0, 0)
		}
		b, err := h.Validate(input, lenient())
		if err != nil {
			return
		}
		var stored Header
		if err := stored.ParseWhole(b); err != nil || stored != h || stored.Size != len(b) {
			t.Fatalf("accepted as %+v, stored as %+v: %v", h, stored, err)
		}
		var count int64
		err = stored.Each(b, func(r *Record) error {
			if count++; r.Offset != count-1 || r.Timestamp > h.MaxTimestamp {
				t.Fatalf("record %d is %+v", count-1, r)
			}
			return nil
		})
		if err != nil || count != h.LastOffset+1 {
			t.Fatalf("read %d of %d records: %v", count, h.LastOffset+1, err)
		}
		if _, err := stored.Downgrade(nil, b, 1, 0); err != nil && h.Codec() != codec.Zstd {
			t.Fatal(err)
		}
	})
}
