package partition

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/log"
)

// Verifier asks a producer's coordinator whether this partition is in its open transaction.
type Verifier func(producerID int64, epoch int16) error

// Marker ends a producer's transaction in one partition.
type Marker struct {
	ProducerID       int64
	ProducerEpoch    int16
	CoordinatorEpoch int32
	Commit           bool
	// TransactionV2 says that ProducerEpoch is above the transaction's (KIP-890 part 2).
	TransactionV2 bool
}

// AppendMarker writes a marker stamped with the given time.
func (p *Partition) AppendMarker(marker Marker, at time.Time) (AppendResult, error) {
	key := kmsg.ControlRecordKey{Type: kmsg.ControlRecordKeyTypeAbort}
	if marker.Commit {
		key.Type = kmsg.ControlRecordKeyTypeCommit
	}
	batch := log.EncodeBatch([]log.Record{{
		Timestamp: at.UnixMilli(), ProducerID: marker.ProducerID, ProducerEpoch: marker.ProducerEpoch, Transactional: true, Control: true,
		Key: key.AppendTo(nil), Value: (&kmsg.EndTxnMarker{CoordinatorEpoch: marker.CoordinatorEpoch}).AppendTo(nil),
	}})
	return p.Append(AppendRequest{
		Records: batch, Origin: log.FromCoordinator, Version: -1, LeaderSinceEpoch: NoEpoch, AllAcks: true, TransactionV2: marker.TransactionV2,
	})
}

// verificationGuard covers the time between verifying that a transaction is open and appending to it
// (KIP-890). If the transaction's marker is written in between, the append would start a hanging
// transaction that no coordinator will end. So a marker invalidates its producer's guards, and the
// append then fails with a retriable error.
type verificationGuard struct {
	producerID int64
	role       *role
	invalid    bool // guarded by writeMu
}

// appendVerified appends a transactional batch. It asks the coordinator only on the transaction's first
// write to this partition, and holds no lock while it does.
func (p *Partition) appendVerified(w AppendRequest, validated log.Validated) (AppendResult, error) {
	producerID, epoch, _ := validated.Producer()
	g := &verificationGuard{producerID: producerID, role: p.role.Load()}
	p.writeMu.Lock()
	p.verificationGuards = append(p.verificationGuards, g)
	addedEpoch, added := p.addedTo[producerID]
	ask := w.VerifyAlways || w.TransactionV2 && (!added || addedEpoch != epoch)
	p.writeMu.Unlock()
	var err error
	if ask || !p.log.InTransaction(producerID, epoch) {
		err = w.Verify(producerID, epoch)
	}

	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	p.verificationGuards = slices.DeleteFunc(p.verificationGuards, func(other *verificationGuard) bool { return other == g })
	switch {
	case err != nil:
		return AppendResult{}, err
	case g.role != p.role.Load():
		return AppendResult{}, kerr.NotLeaderForPartition
	case g.invalid:
		return AppendResult{}, errcode.New(kerr.CoordinatorNotAvailable, "a marker arrived while the transaction was being verified")
	}
	written, err := p.appendLocked(w, validated)
	if err == nil && w.TransactionV2 {
		if p.addedTo == nil {
			p.addedTo = map[int64]int16{}
		}
		p.addedTo[producerID] = epoch
	}
	return written, err
}

// forgetVerifications makes a producer's next write ask again, and fails the verifications in progress. A marker
// of version 2 leaves those alone: its epoch fences the writes of its own transaction, and the first write
// of the next one is usually waiting for this very marker. The caller holds writeMu.
func (p *Partition) forgetVerifications(producerID int64, transactionV2 bool) {
	delete(p.addedTo, producerID)
	if transactionV2 {
		return
	}
	for _, g := range p.verificationGuards {
		g.invalid = g.invalid || g.producerID == producerID
	}
}
