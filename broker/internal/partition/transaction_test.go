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
