package main

import (
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

// stamp is the key of each copy. It says who wrote it.
type stamp struct {
	copier, process string
	transaction     int
	// classic says that the process has sent a JoinGroup.
	classic bool
}

func (s stamp) encode() []byte {
	return fmt.Appendln(nil, s.copier, s.process, s.transaction, s.classic)
}

func decodeStamp(key []byte) (s stamp, err error) {
	_, err = fmt.Sscanln(string(key), &s.copier, &s.process, &s.transaction, &s.classic)
	return s, err
}

// protocols tells from the committed copies which protocols each copier really used.
type protocols struct {
	mu   sync.Mutex
	last [copyPartitions]*kgo.Record
	used map[string]protocolCounts
}

// protocolCounts counts, for each partition, the transactions that follow another of the same process.
type protocolCounts struct {
	// Under KIP-890 part 2 no two transactions share an epoch.
	sameEpoch, ownEpoch int
	classic, consumer   int
}

func (p *protocols) add(record *kgo.Record) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := p.last[record.Partition]
	p.last[record.Partition] = record
	now, err := decodeStamp(record.Key)
	if err != nil || last == nil {
		return err
	}
	if before, _ := decodeStamp(last.Key); before.process != now.process || before.transaction == now.transaction {
		return nil
	}
	counts := p.used[now.copier]
	if last.ProducerID == record.ProducerID && last.ProducerEpoch == record.ProducerEpoch {
		counts.sameEpoch++
	} else {
		counts.ownEpoch++
	}
	if now.classic {
		counts.classic++
	} else {
		counts.consumer++
	}
	p.used[now.copier] = counts
	return nil
}

func (p *protocols) of(copier string) protocolCounts {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.used[copier]
}

// verify is for a cluster that has had the features throughout. The copiers must be running.
func (p *protocols) verify(t harness.T) {
	harness.Eventually(t, "each copier has used its protocols", func() error {
		old, modern := p.of(oldCopier), p.of(newCopier)
		if (old.sameEpoch == 0 || modern.ownEpoch+modern.sameEpoch == 0) && !t.Failed() {
			return fmt.Errorf("the old one has %+v, and the new one %+v", old, modern)
		}
		return nil
	})
	if old, modern := p.of(oldCopier), p.of(newCopier); old.consumer > 0 || modern.sameEpoch > 0 || modern.classic > 0 {
		t.Errorf("a copier used the other's protocols: the old one has %+v, and the new one %+v", old, modern)
	}
}
