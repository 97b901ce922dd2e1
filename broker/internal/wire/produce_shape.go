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
	w := measurer{Reader: kbin.Reader{Src: body}, flexible: request.IsFlexible(), limit: maxProduceElements}
	w.walk(shapeOf(request.Key(), request.Version))
	if w.elements > maxProduceElements {
		return fmt.Errorf("it holds more than %d topics and partitions", maxProduceElements)
	}
	return w.Complete()
}
