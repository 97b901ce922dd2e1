package partition_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/partition"
	pt "github.com/klamm/klamm/broker/internal/partition/partitiontest"
	"github.com/klamm/klamm/log"
)

func transactional(verify partition.Verifier) partition.AppendRequest {
	w := pt.Write("")
	w.Records = log.EncodeBatch([]log.Record{{Timestamp: time.Now().UnixMilli(), ProducerID: 7, Transactional: true}})
	w.Verify = verify
	return w
}

func TestOnlyATransactionsFirstWriteIsVerified(t *testing.T) {
	a, _, _ := pair(t)
	refuse := func(int64, int16) error { return kerr.TransactionAbortable }
	_, err := a.Append(transactional(refuse))
	wantCode(t, err, kerr.TransactionAbortable)
	for _, verify := range []partition.Verifier{func(int64, int16) error { return nil }, refuse} {
		_, err = a.Append(transactional(verify))
		pt.Must(t, err)
	}
	_, err = a.AppendMarker(partition.Marker{ProducerID: 7}, time.Now())
	pt.Must(t, err)
	_, err = a.Append(transactional(refuse))
	wantCode(t, err, kerr.TransactionAbortable)
}

func TestAWriteOvertakenByItsAbortOpensNoTransaction(t *testing.T) {
	a, _, _ := pair(t)
	_, err := a.Append(transactional(func(int64, int16) error {
		_, err := a.AppendMarker(partition.Marker{ProducerID: 7}, time.Now())
		return err
	}))
	wantCode(t, err, kerr.CoordinatorNotAvailable)
	want(t, "in a transaction", a.Log().InTransaction(7, 0), false)
}

// transactionalV2 is a write of producer 7 that follows KIP-890 part 2.
func transactionalV2(epoch int16, verify partition.Verifier) partition.AppendRequest {
	w := transactional(verify)
	w.Records = log.EncodeBatch([]log.Record{{Timestamp: time.Now().UnixMilli(), ProducerID: 7, ProducerEpoch: epoch, Transactional: true}})
	w.TransactionV2 = true
	return w
}

func TestAWriteOfVersion2DoesNotSlipIntoATransactionOfVersion1(t *testing.T) {
	a, _, _ := pair(t)
	allow, busy := func(int64, int16) error { return nil }, func(int64, int16) error { return kerr.ConcurrentTransactions }
	_, err := a.Append(transactional(allow))
	pt.Must(t, err)
	_, err = a.Append(transactionalV2(0, busy))
	wantCode(t, err, kerr.ConcurrentTransactions)
	for _, verify := range []partition.Verifier{allow, busy} {
		_, err = a.Append(transactionalV2(0, verify))
		pt.Must(t, err)
	}
	w := transactionalV2(0, busy)
	w.VerifyAlways = true
	_, err = a.Append(w)
	wantCode(t, err, kerr.ConcurrentTransactions)
}

func TestAMarkerOfVersion2FencesItsOwnTransactionAndNotTheNext(t *testing.T) {
	a, _, _ := pair(t)
	marker := partition.Marker{ProducerID: 7, ProducerEpoch: 1, TransactionV2: true}
	mark := func(int64, int16) error {
		_, err := a.AppendMarker(marker, time.Now())
		return err
	}
	_, err := a.Append(transactionalV2(0, mark))
	wantCode(t, err, kerr.InvalidProducerEpoch)
	_, err = a.Append(transactionalV2(1, mark))
	pt.Must(t, err)
	wantCode(t, mark(7, 1), kerr.InvalidProducerEpoch)
	want(t, "in a transaction", a.Log().InTransaction(7, 1), true)
}
