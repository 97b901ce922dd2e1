package ledger

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/wire"
)

// batch is a produce request and the values in it.
type batch struct {
	request *kmsg.ProduceRequest
	values  []Value
	ordered bool
	made    time.Time
}

// newBatch encodes count values from first on, and notes that they may be stored.
func (l *Load) newBatch(p *partition, producer wire.Producer, first Value, count int) batch {
	b := batch{ordered: producer != wire.NoProducer, made: time.Now()}
	var encoded [][]byte
	for i := range count {
		value := Value{first.Writer, first.Count + i}
		b.values, encoded = append(b.values, value), append(encoded, value.encode())
	}
	sequence := int32(-1)
	if b.ordered {
		sequence = int32(first.Count)
	}
	b.request = wire.Produce(l.topic, p.id, -1, replicaTimeout, wire.Batch(producer, sequence, encoded...))
	p.update(func() { p.note(b, Unknown, -1) })
	return b
}

// note needs p.mu.
func (p *partition) note(b batch, outcome Outcome, offset int64) {
	for i, value := range b.values {
		p.history.Writes = append(p.history.Writes, Write{value, outcome, offset + int64(i), b.ordered})
	}
}

// receive records the reply to a batch, and returns nil if it is an acknowledgement.
func (p *partition) receive(conn *wire.Conn, b batch) error {
	response, err := conn.Receive(b.request)
	if err != nil {
		return err
	}
	reply := wire.Produced(response)
	err = kerr.ErrorForCode(reply.ErrorCode)
	p.update(func() {
		switch {
		case err == nil:
			p.note(b, Acknowledged, reply.BaseOffset)
			if b.ordered && b.made.After(p.acknowledged) {
				p.acknowledged = b.made
			}
		case reply.BaseOffset == 0 && !p.acknowledged.IsZero():
			p.badReply("a produce failed at offset 0: %v", err)
		case errors.Is(err, kerr.NotEnoughReplicas) && !b.ordered:
			p.note(b, Rejected, -1)
		}
	})
	return err
}

// produceInOrder is an idempotent producer. It pipelines up to five batches, repeats
// them until they are acknowledged, and often repeats the last acknowledged one too.
func (l *Load) produceInOrder(p *partition) {
	var conn leaderConn
	defer conn.close()
	producer := wire.NoProducer
	var next Value
	var window, repeat []batch
	for l.pause(pace) {
		if !l.follow(p, &conn) {
			continue
		}
		var err error
		if producer == wire.NoProducer {
			producer, err = conn.NewProducer()
			next, window, repeat = Value{Writer: int(l.writers.Add(1))}, nil, nil
		} else {
			if len(window) == 0 {
				window = l.newWindow(p, producer, &next)
				last := window[len(window)-1]
				window, repeat = slices.Concat(repeat[:rand.IntN(len(repeat)+1)], window), []batch{last}
			}
			window, err = p.sendWindow(conn.Conn, window)
		}
		// A snapshot keeps only a producer's last batch, so a restarted broker may
		// not know an older one. Real clients start afresh too.
		if errors.Is(err, kerr.OutOfOrderSequenceNumber) {
			producer = wire.NoProducer
		}
		if err != nil {
			p.update(func() { p.lastProblem = err.Error() })
		}
	}
}

func (l *Load) newWindow(p *partition, producer wire.Producer, next *Value) (window []batch) {
	size := 1 + rand.IntN(4)
	if next.Count == 0 {
		size = 1 // a broker takes any sequence from a producer it does not know yet
	}
	for range size {
		b := l.newBatch(p, producer, *next, 1+rand.IntN(2))
		next.Count += len(b.values)
		window = append(window, b)
	}
	return window
}

// sendWindow returns the batches from the first that failed, and why it did.
func (p *partition) sendWindow(conn *wire.Conn, window []batch) (left []batch, first error) {
	for _, b := range window {
		if err := conn.Send(b.request); err != nil {
			return window, err
		}
	}
	for i, b := range window {
		if err := p.receive(conn, b); err != nil && first == nil {
			left, first = window[i:], err
		}
	}
	return left, first
}

// produceBlindly offers one broker each value once, for any partition. A broker
// that wrongly believes it leads has nowhere to hide from it.
func (l *Load) produceBlindly(broker int32) {
	conn := wire.New(l.brokers[broker].Addr(), socketTimeout)
	defer conn.Close()
	for next := (Value{Writer: int(l.writers.Add(1))}); l.pause(pace); next.Count++ {
		p := l.partitions[rand.IntN(len(l.partitions))]
		if b := l.newBatch(p, wire.NoProducer, next, 1); conn.Send(b.request) == nil {
			_ = p.receive(conn, b) // every outcome is allowed, and is now on record
		}
	}
}

// consume tails a partition and, between fetches, asks for its latest offset.
func (l *Load) consume(p *partition) {
	var conn leaderConn
	defer conn.close()
	for offset := int64(0); l.pause(pace); {
		if l.follow(p, &conn) {
			offset = l.fetch(p, conn, offset)
			l.askLatest(p, conn)
		}
	}
}

func (l *Load) fetch(p *partition, conn leaderConn, offset int64) (next int64) {
	response, err := conn.Do(wire.Fetch(l.topic, p.id, conn.epoch, offset, 5*pace))
	if err != nil {
		return offset
	}
	reply := wire.Fetched(response)
	records, err := wire.Records(reply, offset)
	p.update(func() {
		if reply.ErrorCode == kerr.OffsetOutOfRange.Code || reply.ErrorCode == 0 && err != nil {
			p.badReply("broker %d, leading epoch %d, cannot serve offset %d: %v", conn.leader, conn.epoch, offset, err)
		}
		for _, r := range records {
			p.history.Consumed = append(p.history.Consumed, Record{r.Offset, decode(r.Value), r.LeaderEpoch})
			offset = r.Offset + 1
		}
	})
	return offset
}

func (l *Load) askLatest(p *partition, conn leaderConn) {
	java := l.brokers[conn.leader].IsJava()
	response, err := conn.Do(wire.LatestOffset(l.topic, p.id, conn.epoch))
	if err != nil {
		return
	}
	reply := wire.Listed(response)
	p.update(func() {
		if reply.ErrorCode == 0 {
			p.history.Latest = append(p.history.Latest, Answer{reply.Offset, conn.leader, conn.epoch, java})
		} else if reply.Offset != -1 {
			p.badReply("broker %d gave offset %d with %v", conn.leader, reply.Offset, kerr.ErrorForCode(reply.ErrorCode))
		}
	})
}
