package compat

import (
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

func produce(topic string, partition int32, records []byte) *kmsg.ProduceRequest {
	return wire.Produce(topic, partition, -1, harness.Patience/2, records)
}

// fill writes batches of three records, 100 ms apart.
func (s *side) fill(topic string, partition int32, batches int) {
	s.t.Helper()
	for i := range batches {
		if reply := wire.Produced(send[kmsg.Response](s, produce(topic, partition, newDraft(100*int64(i), 3).encode()))); reply.ErrorCode != 0 {
			s.t.Fatalf("filling %s-%d: %+v", topic, partition, reply)
		}
	}
}

// recordsFor returns records in the format that goes with a version of Produce.
func recordsFor(version int16) []byte {
	if version < 3 {
		return messageSet(int8(version / 2))
	}
	return newDraft(0, 2).encode()
}

func produceToEdges(s *side) {
	name := s.topic("produced", spread)
	small, stamped := s.topic("small", onFirst, "max.message.bytes=20"), s.topic("stamped", onFirst, "message.timestamp.type=LogAppendTime")
	strict := s.topic("strict", [][]int32{{1, 2}}, "min.insync.replicas=3")
	for _, v := range s.versions(kmsg.Produce) {
		records := recordsFor(v)
		withAcks := func(acks int16, partition int32) kmsg.Request {
			request := produce(name, partition, records)
			request.Acks = acks
			return request
		}
		several := produce(name, 0, records)
		several.Topics[0].Partitions = append(several.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: 9, Records: records})
		several.Topics = append(several.Topics, produce("absent", 0, records).Topics...)
		for label, request := range (table[kmsg.Request]{
			"acks=all": withAcks(-1, 0), "acks=1": withAcks(1, 0), "acks=2": withAcks(2, 0), "acks=-2": withAcks(-2, 0), "acks=2 to nowhere": withAcks(2, 9),
			"replicated": withAcks(-1, 1), "to a follower": withAcks(1, 2), "to a stranger": withAcks(1, 3), "a negative partition": withAcks(1, -1),
			"several": several, "a bad name": produce("a/b", 0, records), "internal": produce("__consumer_offsets", 0, records),
			"too large": produce(small, 0, records), "stamped": produce(stamped, 0, records), "a minimum above the replicas": produce(strict, 0, records),
			"no topic": &kmsg.ProduceRequest{Acks: 1}, "no partition": &kmsg.ProduceRequest{Acks: 1, Topics: []kmsg.ProduceRequestTopic{{Topic: name}}},
			"no records": produce(name, 0, []byte{}), // Kafka never answers null ones
		}).all {
			s.ask(label, v, request)
		}
		for _, partition := range []int32{0, 9} {
			s.produceUnanswered(fmt.Sprint("acks=0 to partition ", partition), v, withAcks(0, partition))
		}
	}
	s.latest("what was stored", s.fetch(name, from(0, 0), from(1, 0)))
	s.latest("what was stamped", s.fetch(stamped, from(0, 0)))

	twice := produce(s.topic("doubled", onFirst), 0, recordsFor(3))
	twice.Topics[0].Partitions = append(twice.Topics[0].Partitions, twice.Topics[0].Partitions...)
	s.latest("a partition twice", twice)
}

// produceUnanswered notes what comes first after a produce with acks=0: the reply to the next request, or the connection's end.
func (s *side) produceUnanswered(label string, version int16, request kmsg.Request) {
	request.SetVersion(version)
	socket, err := net.Dial("tcp", s.cluster.Broker(1).Addr())
	harness.Check(s.t, err)
	defer socket.Close()
	harness.Check(s.t, socket.SetDeadline(time.Now().Add(harness.Patience)))
	_, err = socket.Write(slices.Concat(wire.Encode(request), new(kmsg.RequestFormatter).AppendRequest(nil, &kmsg.ApiVersionsRequest{}, 7)))
	harness.Check(s.t, err)
	var header [8]byte
	if _, err := io.ReadFull(socket, header[:]); err != nil {
		s.note("Produce", version, label, "hung up")
		return
	}
	s.note("Produce", version, label, fmt.Sprint("answered request ", header[7]))
}

// sloppy holds what careless clients put in a batch of three records.
var sloppy = table[func(*draft)]{
	"nothing wrong":                 func(*draft) {},
	"a base offset":                 func(d *draft) { d.FirstOffset = 77 },
	"a leader epoch":                func(d *draft) { d.PartitionLeaderEpoch = 77 },
	"no max timestamp":              func(d *draft) { d.MaxTimestamp = -1 },
	"a max timestamp of zero":       func(d *draft) { d.MaxTimestamp = 0 },
	"a max timestamp too high":      func(d *draft) { d.MaxTimestamp += 5000 },
	"no timestamps":                 func(d *draft) { d.FirstTimestamp, d.MaxTimestamp, d.records = -1, -1, withoutDeltas(d.records) },
	"falling timestamps":            func(d *draft) { d.records[2].TimestampDelta64 = -50 },
	"a last offset delta of zero":   func(d *draft) { d.LastOffsetDelta = 0 },
	"a last offset delta too high":  func(d *draft) { d.LastOffsetDelta = 3 },
	"a negative last offset delta":  func(d *draft) { d.LastOffsetDelta = -1 },
	"offset deltas of zero":         func(d *draft) { d.records[1].OffsetDelta, d.records[2].OffsetDelta = 0, 0 },
	"a gap in the offset deltas":    func(d *draft) { d.records[2].OffsetDelta = 5 },
	"a count too low":               func(d *draft) { d.NumRecords, d.LastOffsetDelta = 2, 1 },
	"a count too high":              func(d *draft) { d.NumRecords, d.LastOffsetDelta = 4, 3 },
	"a negative count":              func(d *draft) { d.NumRecords = -1 },
	"no records":                    func(d *draft) { d.NumRecords, d.LastOffsetDelta, d.records = 0, -1, nil },
	"bytes after the records":       func(d *draft) { d.trailer = []byte{0, 0} },
	"a sequence without a producer": func(d *draft) { d.FirstSequence, d.ProducerEpoch = 0, 0 },
	"a producer without a sequence": func(d *draft) { d.ProducerID, d.ProducerEpoch = 7_000_001, 0 },
	"a producer without an epoch":   func(d *draft) { d.ProducerID, d.FirstSequence = 7_000_002+int64(d.Attributes), 0 },
	"a negative producer":           func(d *draft) { d.ProducerID = -2 },
	"the control flag":              func(d *draft) { d.Attributes |= control },
	"the transactional flag":        func(d *draft) { d.Attributes |= transactional },
	"the log append time flag":      func(d *draft) { d.Attributes |= logAppendTime },
	"the delete horizon flag":       func(d *draft) { d.Attributes |= 64 },
	"an unused flag":                func(d *draft) { d.Attributes |= 1 << 10 },
	"an unknown codec":              func(d *draft) { d.Attributes |= 7 },
	"an unknown format":             func(d *draft) { d.Magic = 3 },
	"record attributes":             func(d *draft) { d.records[0].Attributes = 1 },
	"null keys and values":          func(d *draft) { d.records[0].Key, d.records[1].Value = nil, nil },
	"headers":                       func(d *draft) { d.records[0].Headers = []kmsg.Header{{Key: "a"}, {Key: "a", Value: []byte("b")}, {}} },
}

func withoutDeltas(records []kmsg.Record) []kmsg.Record {
	for i := range records {
		records[i].TimestampDelta64 = 0
	}
	return records
}

// offer produces, and reads back what was taken. It leaves offsets out, so that one
// difference does not show in every later case.
func (s *side) offer(label string, version int16, topic string, records []byte) {
	s.t.Helper()
	request := produce(topic, 0, records)
	request.Version = version
	var outcome struct {
		ErrorCode  int16
		BadRecords []kmsg.ProduceResponseTopicPartitionErrorRecord
		Stored     []batch
	}
	response, err := s.conn.Do(request)
	if err != nil {
		s.note("Produce", version, label, "hung up")
		return
	}
	reply := wire.Produced(response)
	if outcome.ErrorCode, outcome.BadRecords = reply.ErrorCode, reply.ErrorRecords; reply.ErrorCode == 0 {
		outcome.Stored = decodeBatches(wire.Fetched(send[kmsg.Response](s, wire.Fetch(topic, 0, wire.AnyEpoch, reply.BaseOffset, 0))).RecordBatches)
	}
	for i := range outcome.Stored {
		outcome.Stored[i].Offset -= reply.BaseOffset
		for j := range outcome.Stored[i].Records {
			outcome.Stored[i].Records[j].Offset -= reply.BaseOffset
		}
	}
	s.note("Produce", version, label, outcome)
}

func produceSloppyBatches(s *side) {
	name := s.topic("sloppy", onFirst, "retention.ms=-1")
	for label, spoil := range sloppy.all {
		for codec, how := range []string{"plain", "gzipped"} {
			d := newDraft(0, 3).with(int16(codec))
			spoil(d)
			s.offer(how+" with "+label, 11, name, d.encode())
		}
	}
	good := newDraft(0, 3).encode()
	flipped, notGzip := slices.Clone(good), slices.Clone(good)
	flipped[len(flipped)-2]++
	notGzip[22] = gzipped
	for label, records := range (table[[]byte]{
		"a wrong checksum": flipped, "half a batch": good[:70], "half a header": good[:20], "a few bytes": good[:5], "two batches": slices.Concat(good, good),
		"a batch and a bit": slices.Concat(good, good[:30]), "a cut record": sealed(slices.Clone(good[:len(good)-3])), "false gzip": sealed(notGzip),
		"zeros": make([]byte, 100), "format 0": messageSet(0), "format 1": messageSet(1), "gzipped format 0": gzippedMessageSet(0), "gzipped format 1": gzippedMessageSet(1),
		"zstd": newDraft(0, 3).with(4).encode(), "format 2": good,
	}).all {
		for _, v := range []int16{2, 3, 7, 11} {
			s.offer(label, v, name, records)
		}
	}
	for _, codec := range []string{"producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"} {
		topic := s.topic("codec-"+codec, onFirst, "compression.type="+codec)
		for sent := range int16(5) {
			s.offer(fmt.Sprintf("codec %d to a topic with %s", sent, codec), 11, topic, newDraft(0, 3).with(sent).encode())
		}
		s.offer("an old format to a topic with "+codec, 2, topic, messageSet(1))
		s.each("from a topic with "+codec, s.fetch(topic, from(0, 0)))
	}
	compacted, punctual := s.topic("keyed", onFirst, "cleanup.policy=compact"), s.topic("punctual", onFirst, "message.timestamp.before.max.ms=60000")
	for codec := range int16(2) {
		keyless := newDraft(0, 3).with(codec)
		keyless.records[1].Key = nil
		for _, v := range []int16{7, 11} {
			s.offer(fmt.Sprint("a record without a key, codec ", codec), v, compacted, keyless.encode())
			s.offer(fmt.Sprint("old timestamps, codec ", codec), v, punctual, keyless.encode())
		}
	}
	s.offer("a batch larger than a segment", 11, s.topic("tiny", onFirst, "segment.bytes=100"), good)
}

type producer struct {
	id    int64
	epoch int16
}

func initProducer(version int16, id *string) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{Version: version, TransactionalID: id, TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1}
}

// producer gets an id, under which name replies will show it.
func (s *side) producer(name string, transactionalID *string) producer {
	s.t.Helper()
	reply := await(s, initProducer(4, transactionalID), func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode == 0 })
	s.producers[reply.ProducerID] = name
	return producer{reply.ProducerID, reply.ProducerEpoch}
}

func producersOf(topic string, partitions ...int32) kmsg.Request {
	return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: partitions}}}
}

func produceIdempotently(s *side) {
	name := s.topic("once", spread)
	p, late := s.producer("first", nil), s.producer("late", nil)
	next := producer{p.id, p.epoch + 1}
	for i, step := range []struct {
		producer
		sequence int32
		count    int
	}{
		{p, 0, 2}, {p, 0, 2}, {p, 0, 1}, {p, 1, 1}, {p, 3, 1}, {p, 2, 1}, {p, 3, 1}, {p, 4, 1}, {p, 5, 1}, {p, 0, 2}, {p, 6, 1}, {p, 0, 2}, {p, 2, 1},
		{next, 7, 1}, {next, 0, 1}, {p, 7, 1}, {p, 6, 1}, {late, math.MaxInt32 - 1, 3}, {late, 0, 1}, {late, 1, 1},
	} {
		s.latest(fmt.Sprint("sequence step ", i), produce(name, 0, newDraft(int64(i), step.count).from(step.producer, step.sequence).encode()))
	}
	s.latest("what was stored", s.fetch(name, from(0, 0)))
	again, half := initProducer(0, nil), initProducer(0, nil)
	again.ProducerID, again.ProducerEpoch, half.ProducerID = p.id, p.epoch, p.id
	s.eachOf(0, table[kmsg.Request]{
		"a new producer": initProducer(0, nil), "an old producer": again, "an id without an epoch": half,
		"producers": producersOf(name, 0, 1, 2, 3, 9, -1), "producers twice": producersOf(name, 0, 0), "an unknown topic": producersOf("absent", 0),
		"a bad name": producersOf("a/b", 0), "no partition": producersOf(name), "no topic": &kmsg.DescribeProducersRequest{},
	})
}
