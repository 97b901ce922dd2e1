// Package wire owns the framing of the Kafka protocol: request and response
// headers, the layouts that kmsg gets wrong, replies with records spliced in,
// and a client connection for requests between brokers.
//
// Nothing here trusts a length that it has not checked. Functions are safe for
// concurrent use; types say whether they are.
package wire

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// SizeBytes is the length of the size that precedes every frame.
const SizeBytes = 4

// MinRequestBytes is the length of the shortest header: key, version and correlation id.
const MinRequestBytes = 8

// Header is a request header.
type Header struct {
	Key           int16
	Version       int16
	CorrelationID int32
	// ClientID aliases the frame.
	ClientID []byte
}

// PeekHeader reads the fixed fields of a frame of at least MinRequestBytes.
func PeekHeader(frame []byte) Header {
	r := kbin.Reader{Src: frame}
	return Header{Key: r.Int16(), Version: r.Int16(), CorrelationID: r.Int32()}
}

// DecodeRequest parses a frame without its size. Byte fields of the request alias the frame.
func DecodeRequest(frame []byte) (Header, kmsg.Request, error) {
	h, request, body, err := splitRequest(frame)
	if err != nil {
		return h, nil, err
	}
	if err := decodeBody(request, body); err != nil {
		return h, nil, fmt.Errorf("malformed %s v%d request: %w", kmsg.NameForKey(h.Key), h.Version, err)
	}
	return h, request, nil
}

// splitRequest parses the header, and returns an empty request of its key and version with the bytes for it.
func splitRequest(frame []byte) (Header, kmsg.Request, []byte, error) {
	if len(frame) < MinRequestBytes {
		return Header{}, nil, nil, errors.New("the frame is shorter than a request header")
	}
	h := PeekHeader(frame)
	request := kmsg.RequestForKey(h.Key)
	if request == nil {
		return h, nil, nil, fmt.Errorf("unknown API key %d", h.Key)
	}
	request.SetVersion(h.Version)

	r := kbin.Reader{Src: frame[MinRequestBytes:]}
	if hasClientID(request) {
		if n := r.Int16(); n > 0 {
			h.ClientID = r.Span(int(n))
		}
	}
	if request.IsFlexible() {
		skipTags(&r)
	}
	if !r.Ok() {
		return h, nil, nil, errors.New("the request header is cut short")
	}
	return h, request, r.Src, nil
}

func decodeBody(request kmsg.Request, body []byte) error {
	if swapsStopReplicaFields(request) && len(body) >= stopReplicaPrefixBytes {
		body = slices.Clone(body)
		stopReplicaFromKafka(body)
	}
	if produce, ok := request.(*kmsg.ProduceRequest); ok {
		return decodeProduce(produce, body)
	}
	if err := request.ReadFrom(body); err != nil {
		return err
	}
	// kmsg decodes a compact string of any length, but refuses to encode a long one.
	if request.IsFlexible() && len(body) > math.MaxInt16 && request.AppendTo(make([]byte, 0, len(body))) == nil {
		return errLongString
	}
	return nil
}

// AppendRequest appends a whole request frame.
func AppendRequest(dst []byte, correlationID int32, clientID string, request kmsg.Request) ([]byte, error) {
	start := len(dst)
	dst = kbin.AppendInt32(dst, 0)
	dst = kbin.AppendInt16(dst, request.Key())
	dst = kbin.AppendInt16(dst, request.GetVersion())
	dst = kbin.AppendInt32(dst, correlationID)
	if hasClientID(request) {
		dst = kbin.AppendString(dst, clientID)
	}
	if request.IsFlexible() {
		dst = append(dst, 0)
	}
	body := len(dst)
	dst = request.AppendTo(dst)
	if dst == nil {
		return nil, errLongString
	}
	if swapsStopReplicaFields(request) {
		stopReplicaToKafka(dst[body:])
	}
	putSize(dst[start:], len(dst)-start-SizeBytes)
	return dst, nil
}

func hasClientID(request kmsg.Request) bool {
	return request.Key() != kmsg.ControlledShutdown.Int16() || request.GetVersion() > 0
}

// skipTags stops at the first short read, so a huge count costs nothing.
func skipTags(r *kbin.Reader) (count uint32) {
	count = r.Uvarint()
	for i := uint32(0); i < count && r.Ok(); i++ {
		r.Uvarint()
		r.Span(int(r.Uvarint()))
	}
	return count
}
