package compat

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// transactor is a transactional producer, or someone who claims to be.
type transactor struct {
	name string
	producer
}

func (s *side) transactor(name string) transactor { return transactor{name, s.producer(name, &name)} }

func (x transactor) add(topic string, partitions ...int32) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: partitions}},
		Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
			TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: topic, Partitions: partitions}},
		}},
	}
}

func (x transactor) write(topic string, partition, sequence int32) *kmsg.ProduceRequest {
	request := produce(topic, partition, newDraft(0, 1).from(x.producer, sequence).with(transactional).encode())
	request.TransactionID = &x.name
	return request
}

func (x transactor) addGroup(group string) kmsg.Request {
	return &kmsg.AddOffsetsToTxnRequest{TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Group: group}
}

func (x transactor) commit(group, topic string, offset int64) kmsg.Request {
	return &kmsg.TxnOffsetCommitRequest{TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Group: group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}, {Partition: 9}}}}}
}

func (x transactor) end(commit bool) kmsg.Request {
	return &kmsg.EndTxnRequest{TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Commit: commit}
}

func (x transactor) describe() kmsg.Request {
	return &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{x.name}}
}

// awaitMarkers waits until a transaction that was ended is complete.
func (s *side) awaitMarkers(x transactor) {
	s.t.Helper()
	await(s, x.describe(), func(r *kmsg.DescribeTransactionsResponse) bool {
		return !strings.HasPrefix(r.TransactionStates[0].State, "Prepare")
	})
}

func (s *side) fetchCommitted(topic string, positions ...position) kmsg.Request {
	return changed(s.fetch(topic, positions...), func(r *kmsg.FetchRequest) { r.IsolationLevel = 1 })
}

func runTransactions(s *side) {
	name := s.topic("transacted", twoOnOne)
	for _, v := range s.versions(kmsg.AddPartitionsToTxn) {
		x, group, capped := s.transactor(fmt.Sprint("writer-", v)), fmt.Sprint("transacted-", v), min(v, 4)
		stable := changed(committed(group, name, 0), func(r *kmsg.OffsetFetchRequest) { r.RequireStable = true })
		look := func(label string) {
			s.latest(label, x.describe())
			s.latest(label, s.fetchCommitted(name, from(0, 0)))
			s.latest(label, changed(offsetsAt(name, -1, 0), func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 1 }))
			s.latest(label, producersOf(name, 0))
			s.since(6, label, stable)
		}
		s.ask("before beginning", capped, x.end(true))
		s.ask("before beginning", 6+v, x.write(name, 0, 0))
		s.ask("before beginning", capped, x.commit(group, name, 1))
		s.ask("with an unknown partition", v, x.add(name, 0, 9))
		s.ask("beginning", v, x.add(name, 0, 0))
		s.ask("verifying", max(v, 4), changed(x.add(name, 0, 1), func(r *kmsg.AddPartitionsToTxnRequest) { r.Transactions[0].VerifyOnly = true }))
		s.ask("inside", 6+v, x.write(name, 0, 0))
		s.ask("outside", 6+v, x.write(name, 1, 0))
		s.latest("without the flag", produce(name, 0, newDraft(0, 1).from(x.producer, 1).encode()))
		s.ask("a group", capped, x.addGroup(group))
		s.ask("an offset", capped, x.commit(group, name, 2))
		look("open")
		s.ask("ending", capped, x.end(v%2 == 0))
		s.awaitMarkers(x)
		look("ended")
		s.ask("ending again", capped, x.end(v%2 == 0))
		s.ask("ending otherwise", capped, x.end(v%2 != 0))
		s.ask("a new epoch", v, initProducer(0, &x.name))
	}
	s.each("with markers", s.fetch(name, from(0, 0)))
	s.since(4, "with aborted transactions", s.fetchCommitted(name, from(0, 3)))
	transactBadly(s, name)
	writeMarkers(s)
}

func transactBadly(s *side, topic string) {
	old := s.transactor("replaced")
	current := s.transactor(old.name)
	for label, x := range (table[transactor]{
		"an old epoch": old, "a later epoch": {old.name, producer{old.id, 9}}, "another producer": {old.name, producer{old.id + 1e6, current.epoch}},
		"an unknown id": {"nobody", old.producer}, "an empty id": {"", old.producer},
	}).all {
		for _, request := range []kmsg.Request{x.add(topic, 1), x.addGroup("g"), x.end(false), x.commit("g", topic, 1)} {
			s.each(label, request)
		}
		s.since(3, label, x.write(topic, 1, 0))
	}
	for _, request := range []kmsg.Request{initProducer(0, &old.name), current.add(topic, 1), current.addGroup("g"), current.end(true), current.describe()} {
		s.second.each("not the coordinator", request)
	}
	with := func(change func(*kmsg.InitProducerIDRequest)) kmsg.Request {
		return changed(initProducer(0, &old.name), change)
	}
	list := func(duration int64, producers []int64, states ...string) kmsg.Request {
		return &kmsg.ListTransactionsRequest{DurationFilterMillis: duration, ProducerIDFilters: producers, StateFilters: states}
	}
	s.eachOf(0, table[kmsg.Request]{
		"an empty id": initProducer(0, new("")), "no timeout": with(func(r *kmsg.InitProducerIDRequest) { r.TransactionTimeoutMillis = 0 }),
		"a long timeout": with(func(r *kmsg.InitProducerIDRequest) { r.TransactionTimeoutMillis = 1 << 30 }),
		"describing":     &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{old.name, "nobody", "", old.name}}, "describing none": &kmsg.DescribeTransactionsRequest{},
		"listing": list(-1, nil), "by state": list(-1, nil, "Empty", "x", "empty"), "by producer": list(-1, []int64{old.id, -1}), "by duration": list(3_600_000, nil),
	})
	for i, claimed := range []producer{{old.id, 9}, {old.id + 1e6, 1}, current.producer, current.producer, old.producer} {
		s.since(3, fmt.Sprint("claim ", i), with(func(r *kmsg.InitProducerIDRequest) { r.ProducerID, r.ProducerEpoch = claimed.id, claimed.epoch }))
	}
	s.each("no partition", s.transactor("idle").add(topic))
}

// writeMarkers plays the coordinator, as kafka-transactions does to abort by hand.
func writeMarkers(s *side) {
	name, p := s.topic("marked", spread), s.producer("marked", nil)
	marker := func(epoch int16, coordinatorEpoch int32, topic string, partitions ...int32) kmsg.Request {
		return &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: p.id, ProducerEpoch: epoch, CoordinatorEpoch: coordinatorEpoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic, Partitions: partitions}},
		}}}
	}
	s.each("a marker", marker(2, 2, name, 0, 1, 2, 3, 9))
	s.eachOf(0, table[kmsg.Request]{
		"an old producer": marker(1, 2, name, 0), "an old coordinator": marker(2, 1, name, 0), "an unknown topic": marker(2, 2, "absent", 0), "none": &kmsg.WriteTxnMarkersRequest{},
	})
	s.latest("marked", s.fetch(name, from(0, 0)))
}
