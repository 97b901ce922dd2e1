package api

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/broker/internal/txnstate"
)

// transactionCode translates an error for older clients. The two flags say whether the request's
// version knows PRODUCER_FENCED (KIP-588) and TRANSACTION_ABORTABLE (KIP-890).
func transactionCode(err error, knowsFenced, knowsAbortable bool) int16 {
	switch {
	case !knowsFenced && errors.Is(err, kerr.ProducerFenced):
		return kerr.InvalidProducerEpoch.Code
	case !knowsAbortable && errors.Is(err, kerr.TransactionAbortable):
		return kerr.InvalidTxnState.Code
	}
	return errcode.Of(err)
}

func callerOf(call *server.Call, id string, producerID int64, epoch int16) txn.Caller {
	return txn.Caller{ID: id, Producer: txnstate.Producer{ID: producerID, Epoch: epoch}, Connection: call.Connection}
}

// verifier checks with the transaction coordinator that a write belongs to an open transaction
// (KIP-890), if transaction.partition.verification.enable is set.
type verifier struct {
	transactions *txn.Coordinator
	settings     *liveconfig.Store
}

func (v verifier) verify(ctx context.Context, write txn.Write) error {
	if !v.settings.Broker().Bool(settings.TransactionPartitionVerificationEnable) {
		return nil
	}
	return v.transactions.Verify(ctx, write)
}

// producerLocks serialises a producer's TxnOffsetCommit and markers on one partition of
// __consumer_offsets. A marker between the verification of the offsets and their append would leave a
// hanging transaction.
type producerLocks struct {
	mu sync.Mutex
	// held maps each held lock to a channel that is closed on release.
	held map[producerLockKey]chan struct{}
}

type producerLockKey struct {
	producerID int64
	partition  int32
}

func (t *producerLocks) lock(ctx context.Context, key producerLockKey) (release func(), err error) {
	for {
		t.mu.Lock()
		ended, busy := t.held[key]
		if !busy {
			ended = make(chan struct{})
			t.held[key] = ended
		}
		t.mu.Unlock()
		if !busy {
			return func() {
				t.mu.Lock()
				defer t.mu.Unlock()
				delete(t.held, key)
				close(ended)
			}, nil
		}
		select {
		case <-ended:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
