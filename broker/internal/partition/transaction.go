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
	return p.Append(AppendRequest{Records: batch, Origin: log.FromCoordinator, Version: -1, LeaderSinceEpoch: NoEpoch, AllAcks: true})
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
	p.writeMu.Unlock()
	var err error
	if !p.log.InTransaction(producerID, epoch) {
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
	return p.appendLocked(w, validated)
}

// invalidateVerificationGuards fails the verifications in progress for a producer. The caller holds writeMu.
func (p *Partition) invalidateVerificationGuards(producerID int64) {
	for _, g := range p.verificationGuards {
		g.invalid = g.invalid || g.producerID == producerID
	}
}
