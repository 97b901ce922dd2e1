package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/tocontroller"
)

// errNoTransactions has a code on which clients give up at once.
var errNoTransactions = errcode.New(kerr.InvalidRequest, "klamm does not serve transactions; unset transactional.id")

// initProducerID gives an idempotent producer a new id, whatever it had before.
type initProducerID struct {
	ids *tocontroller.ProducerIDs
}

func (h initProducerID) serve(ctx context.Context, request *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	var id int64
	var err error
	switch {
	case request.TransactionalID != nil:
		err = errNoTransactions
	case (request.ProducerID == -1) != (request.ProducerEpoch == -1):
		err = kerr.InvalidRequest
	default:
		id, err = h.ids.Next(ctx)
	}
	if err != nil {
		return &kmsg.InitProducerIDResponse{ErrorCode: errcode.Of(err), ProducerID: -1, ProducerEpoch: -1}
	}
	return &kmsg.InitProducerIDResponse{ProducerID: id}
}
