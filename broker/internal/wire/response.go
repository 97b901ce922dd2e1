package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var errLongString = errors.New("a string is longer than the protocol's 32767 bytes")

// AppendResponse appends a whole response frame.
func AppendResponse(dst []byte, correlationID int32, response kmsg.Response) ([]byte, error) {
	start := len(dst)
	dst = response.AppendTo(appendResponseHeader(dst, correlationID, response))
	if dst == nil {
		return nil, errLongString
	}
	putSize(dst[start:], len(dst)-start-SizeBytes)
	return dst, nil
}

func appendResponseHeader(dst []byte, correlationID int32, response kmsg.Response) []byte {
	dst = kbin.AppendInt32(dst, 0)
	dst = kbin.AppendInt32(dst, correlationID)
	if hasResponseTags(response) {
		dst = append(dst, 0)
	}
	return dst
}

// ApiVersions never has header tags: a client must read it before it knows our versions.
func hasResponseTags(response kmsg.Response) bool {
	return response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16()
}

func putSize(frame []byte, size int) {
	binary.BigEndian.PutUint32(frame, uint32(size))
}

// FetchFrame is a Fetch response frame with its records left out, so that they
// can go from the log to the socket directly. It is reused by one goroutine.
type FetchFrame struct {
	withNull, withEmpty []byte
	// Bytes is the frame. Its size already counts the records.
	Bytes []byte
	// Gaps holds, for each partition in order, where in Bytes its records belong.
	Gaps []int
}

// Encode lays out response, whose i-th partition has lengths[i] bytes of records.
// It encodes twice, with null and with empty records: the two differ exactly at
// the length prefixes, which spares us a second encoder for eighteen versions.
func (f *FetchFrame) Encode(correlationID int32, response *kmsg.FetchResponse, lengths []int) error {
	setRecords(response, nil)
	f.withNull = response.AppendTo(f.withNull[:0])
	setRecords(response, []byte{})
	f.withEmpty = response.AppendTo(f.withEmpty[:0])
	if f.withEmpty == nil {
		return errLongString
	}

	f.Bytes, f.Gaps = appendResponseHeader(f.Bytes[:0], correlationID, response), f.Gaps[:0]
	at, records := 0, 0
	for _, n := range lengths {
		from := at
		for f.withNull[at] == f.withEmpty[at] {
			at++
		}
		f.Bytes = append(f.Bytes, f.withEmpty[from:at]...)
		if response.IsFlexible() {
			f.Bytes = kbin.AppendUvarint(f.Bytes, uint32(n)+1)
			at++
		} else {
			f.Bytes = kbin.AppendInt32(f.Bytes, int32(n))
			at += 4
		}
		f.Gaps = append(f.Gaps, len(f.Bytes))
		records += n
	}
	f.Bytes = append(f.Bytes, f.withEmpty[at:]...)

	size := len(f.Bytes) - SizeBytes + records
	if size > math.MaxInt32 {
		return fmt.Errorf("a fetch response of %d bytes does not fit a frame", size)
	}
	putSize(f.Bytes, size)
	return nil
}

func setRecords(response *kmsg.FetchResponse, records []byte) {
	for t := range response.Topics {
		for p := range response.Topics[t].Partitions {
			response.Topics[t].Partitions[p].RecordBatches = records
		}
	}
}
