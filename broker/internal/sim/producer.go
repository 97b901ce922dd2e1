package sim

import (
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/log"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// value names a record: the producer, and how many it wrote before.
type value struct {
	producer int64
	sequence int32
}

// producer is idempotent, uses acks=all, and sends each record until it is acknowledged.
type producer struct {
	w         *world
	partition int32
	next      value
	pace      time.Duration
	// acknowledgedAt is when it last succeeded.
	acknowledgedAt time.Duration
}

func startProducer(w *world, id int64, partition int32) *producer {
	p := &producer{w: w, partition: partition, next: value{producer: id}, pace: pick(w, 60*time.Millisecond, 200*time.Millisecond, time.Second)}
	p.pause()
	return p
}

func (p *producer) address() int32 { return outside }
func (p *producer) Run(do func())  { do() }
func (p *producer) pause()         { p.w.after(p.w.between(0, p.pace), p.send) }

// send believes any broker about the leader, a cut-off one too.
func (p *producer) send() {
	w, sent := p.w, p.next
	informant := pick(w, w.machines...).process
	if informant == nil {
		p.pause()
		return
	}
	state := informant.metadata.Image().Partition(topic, p.partition)
	if state == nil || state.Leader < 0 {
		p.pause()
		return
	}
	w.network.call(p, state.Leader, func(at *process, reply func(func())) {
		at.produce(p.partition, encode(sent, w.clock()), func(offset int64, err error) {
			if err == nil {
				w.checker.acknowledged(p.partition, offset, sent)
			}
			if err == nil && w.powerCutArmed {
				w.powerCutArmed = false
				w.after(0, w.cutAllPower)
			}
			reply(func() {
				if err == nil {
					p.next.sequence++
					p.acknowledgedAt = w.now
				}
				p.pause()
			})
		})
	}, p.pause)
}

func (p *process) produce(index int32, batch []byte, answer func(offset int64, err error)) {
	r, err := p.replicas.Get(log.TopicPartition{Topic: topic, Partition: index})
	var written partition.AppendResult
	if err == nil {
		written, err = r.Append(partition.AppendRequest{Records: batch, Version: 11, LeaderSinceEpoch: partition.NoEpoch, AllAcks: true})
	}
	if err != nil {
		answer(-1, err)
		return
	}
	if written.Duplicate {
		p.w.report["retries recognised"]++
	}
	p.waiting = append(p.waiting, func() bool {
		committed, err := r.Replicated(written.LeaderEpoch, written.LastOffset)
		if committed || err != nil {
			answer(written.FirstOffset, err)
		}
		return committed || err != nil
	})
}

func encode(v value, now time.Time) []byte {
	record := kmsg.Record{Value: binary.BigEndian.AppendUint32(nil, uint32(v.sequence))}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	batch := (&kmsg.RecordBatch{
		Magic: 2, FirstTimestamp: now.UnixMilli(), MaxTimestamp: now.UnixMilli(),
		ProducerID: v.producer, FirstSequence: v.sequence, NumRecords: 1, Records: record.AppendTo(nil),
	}).AppendTo(nil)
	if v.producer < 0 {
		copy(batch[51:], []byte{255, 255, 255, 255, 255, 255}) // no producer epoch, no sequence
	}
	binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], castagnoli))
	return batch
}

func decode(r log.Record) value { return value{r.ProducerID, int32(binary.BigEndian.Uint32(r.Value))} }
