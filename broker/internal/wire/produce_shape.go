package wire

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxProduceElements bounds the topics, partitions and tags of one Produce.
	maxProduceElements = 200_000
	// A body of this size cannot hold more elements than that, and is not walked.
	uncheckedProduceBytes = maxProduceElements
)

func decodeProduce(request *kmsg.ProduceRequest, body []byte) error {
	if err := checkProduceShape(request, body); err != nil {
		return err
	}
	if err := request.ReadFrom(body); err != nil {
		return err
	}
	tooLong := request.TransactionID != nil && len(*request.TransactionID) > math.MaxInt16
	for i := range request.Topics {
		tooLong = tooLong || len(request.Topics[i].Topic) > math.MaxInt16
	}
	if tooLong {
		return errLongString
	}
	return nil
}

// checkProduceShape counts a large Produce before kmsg allocates for it. Produce
// is the one request allowed a huge frame, and decoding can take 32 times its size.
func checkProduceShape(request *kmsg.ProduceRequest, body []byte) error {
	if len(body) <= uncheckedProduceBytes {
		return nil
	}
	w := shapeWalker{Reader: kbin.Reader{Src: body}, flexible: request.IsFlexible()}
	if request.Version >= 3 {
		w.skipString() // transactional id
	}
	w.Span(6) // acks and timeout
	for topics := w.array(); topics > 0 && w.within(); topics-- {
		w.skipString()
		for partitions := w.array(); partitions > 0 && w.within(); partitions-- {
			w.Int32()
			w.Span(max(w.length(), 0))
			w.tags()
		}
		w.tags()
	}
	w.tags()
	if w.elements > maxProduceElements {
		return fmt.Errorf("it holds more than %d topics and partitions", maxProduceElements)
	}
	return w.Complete()
}

type shapeWalker struct {
	kbin.Reader
	flexible bool
	elements int
}

func (w *shapeWalker) within() bool { return w.Ok() && w.elements <= maxProduceElements }

func (w *shapeWalker) length() int {
	if w.flexible {
		return int(w.Uvarint()) - 1
	}
	return int(w.Int32())
}

func (w *shapeWalker) array() int {
	n := max(w.length(), 0)
	w.elements += n
	return n
}

func (w *shapeWalker) skipString() {
	if w.flexible {
		w.Span(max(w.length(), 0))
	} else {
		w.Span(max(int(w.Int16()), 0))
	}
}

func (w *shapeWalker) tags() {
	if w.flexible {
		w.elements += int(skipTags(&w.Reader))
	}
}
