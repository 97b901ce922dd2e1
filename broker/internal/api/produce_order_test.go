package api

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/log"
)

func TestBatchesBehindARefusedOneWaitForItsReturn(t *testing.T) {
	batch := func(sequence int32) []byte {
		return (&kmsg.RecordBatch{Magic: 2, ProducerID: 7, FirstSequence: sequence}).AppendTo(nil)
	}
	id := log.TopicPartition{Topic: "t"}
	for cause, held := range map[error]bool{kerr.NotLeaderForPartition: true, log.ErrBatchTooLarge: true, log.ErrInvalidRecord: false} {
		call := new(server.Call)
		rememberRefusedBatch(call, id, batch(5), cause)
		rememberRefusedBatch(call, id, batch(6), cause)
		if got := checkRetryOrder(call, id, batch(6)) != nil; got != held {
			t.Errorf("%v: held back: %v", cause, got)
		}
		if checkRetryOrder(call, id, batch(5)) != nil || checkRetryOrder(call, id, batch(6)) != nil {
			t.Errorf("%v: still held back after the batch was resent", cause)
		}
	}
}
