package wire

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// UnmeasuredBytes is the size up to which a frame is harmless whatever it claims to hold.
	UnmeasuredBytes = 16 << 10
	// The limits on a request's topics, partitions, names and tags together.
	maxClientElements, maxBrokerElements = 200_000, 500_000
	// tagBytes is about what kmsg takes to keep one tag that it does not know.
	tagBytes = 300
)

// Measure walks a frame of a served version, without its size, and returns about how
// many bytes decoding it would take. It allocates nothing for the frame's counts,
// which kmsg believes, and refuses a frame that is cut short or holds too much. A frame that
// can carry the state of a whole cluster may hold more.
func Measure(frame []byte, clusterState bool) (decodedBytes int, err error) {
	h, request, body, err := splitRequest(frame)
	if err != nil {
		return 0, err
	}
	m := measurer{Reader: kbin.Reader{Src: body}, flexible: request.IsFlexible(), limit: maxClientElements}
	if clusterState {
		m.limit = maxBrokerElements
	}
	m.walk(shapeOf(h.Key, h.Version))
	if m.elements > m.limit {
		return 0, fmt.Errorf("a %s request holds more than %d elements", kmsg.NameForKey(h.Key), m.limit)
	}
	if !m.Ok() {
		return 0, fmt.Errorf("malformed %s v%d request: it is cut short", kmsg.NameForKey(h.Key), h.Version)
	}
	return m.decoded, nil
}

// measurer skips through a request body by its shape. It counts the elements, up to limit, and the bytes that decoding would allocate.
type measurer struct {
	kbin.Reader
	flexible                 bool
	elements, limit, decoded int
}

func (m *measurer) walk(f *field) {
	switch f.kind {
	case fixedField:
		m.Span(f.bytes)
	case stringField:
		m.skipString()
	case bytesField:
		m.Span(max(m.length(), 0))
	case structField:
		for i := range f.parts {
			m.walk(&f.parts[i])
		}
		before := m.elements
		m.tags()
		m.decoded += (m.elements - before) * tagBytes
	case arrayField:
		n, element := min(max(m.length(), 0), math.MaxInt32/16), &f.parts[0]
		m.decoded += n * f.bytes
		if element.kind == fixedField {
			m.Span(n * element.bytes)
			n /= 8 // numbers cost no more decoded than sent, but each may earn a part of the response
			m.elements += n
			return
		}
		for m.elements += n; n > 0 && m.Ok() && m.elements <= m.limit; n-- {
			m.walk(element)
		}
	}
}

func (m *measurer) length() int {
	if m.flexible {
		return int(m.Uvarint()) - 1
	}
	return int(m.Int32())
}

func (m *measurer) skipString() {
	if m.flexible {
		m.Span(max(m.length(), 0))
	} else {
		m.Span(max(int(m.Int16()), 0))
	}
}

func (m *measurer) tags() {
	if m.flexible {
		m.elements += int(skipTags(&m.Reader))
	}
}
