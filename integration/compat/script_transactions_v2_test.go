package compat

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The versions of KIP-890 part 2.
const produceV2, txnOffsetCommitV2, endTxnV2, writeTxnMarkersV2 = 12, 5, 5, 2

// endV2 ends a transaction, waits for its markers and returns the producer of the next.
func (s *side) endV2(label string, x transactor, commit bool) transactor {
	s.t.Helper()
	reply := s.ask(label, endTxnV2, x.end(commit)).(*kmsg.EndTxnResponse)
	s.awaitMarkers(x)
	return transactor{x.name, producer{reply.ProducerID, reply.ProducerEpoch}}
}

// tryV2 sends each request that a producer of version 2 has.
func (s *side) tryV2(label string, x transactor, topic string) {
	s.t.Helper()
	s.ask(label, produceV2, x.write(topic, 0, 0))
	s.ask(label, txnOffsetCommitV2, x.commit(x.name, topic, 99))
	s.ask(label+", committing", endTxnV2, x.end(true))
	s.ask(label+", aborting", endTxnV2, x.end(false))
}

func runTransactionsV2(s *side) {
	name := s.topic("implicit", twoOnOne)
	x := s.transactor(name)
	look := func(label string) {
		s.latest(label, x.describe())
		s.ask(label, 12, s.fetchCommitted(name, from(0, 0), from(1, 0)))
		s.latest(label, producersOf(name, 0, 1))
		s.ask(label, 9, changed(committed(name, name, 0), func(r *kmsg.OffsetFetchRequest) { r.RequireStable = true }))
	}
	s.ask("committing nothing", endTxnV2, x.end(true))
	x = s.endV2("aborting nothing", x, false)
	look("aborted nothing")
	s.ask("not from 0", produceV2, x.write(name, 0, 1))
	for i, commit := range []bool{true, false} {
		s.ask("beginning", produceV2, merged(x.write(name, 0, 0), x.write("absent", 0, 0)))
		s.ask("again", produceV2, x.write(name, 0, 0))
		s.ask("going on", produceV2, changed(x.write(name, 0, 1), func(r *kmsg.ProduceRequest) {
			r.Topics[0].Partitions = append(r.Topics[0].Partitions, x.write(name, 1, 0).Topics[0].Partitions...)
		}))
		s.ask("with a gap", produceV2, x.write(name, 0, 3))
		s.ask("an offset", txnOffsetCommitV2, x.commit(name, name, int64(i+1)))
		look("open")
		next := s.endV2("ending", x, commit)
		look("ended")
		s.tryV2(fmt.Sprintf("after commit=%t", commit), x, name)
		s.ask("committing nothing", endTxnV2, next.end(true))
		s.ask("the next, not from 0", produceV2, next.write(name, 0, 2))
		s.tryV2("during the next", x, name)
		x = next
	}
	x = s.endV2("aborting", x, false)
	x = s.endV2("aborting nothing", x, false)
	look("at the end")

	for label, stranger := range (table[transactor]{
		"an old epoch": {name, producer{x.id, 0}}, "a later epoch": {name, producer{x.id, 99}}, "another producer": {name, producer{x.id + 1e6, x.epoch}},
		"an unknown id": {"nobody", x.producer},
	}).all {
		s.tryV2(label, stranger, name)
	}
	s.ask("without a transaction", produceV2, produce(name, 1, newDraft(0, 1).encode()))
	s.ask("idempotent, not from 0", produceV2, produce(name, 1, newDraft(0, 1).from(s.producer("idempotent", nil), 5).encode()))
}

// changeTransactionVersions moves one id between the two protocols, and between producers.
func changeTransactionVersions(s *side) {
	name := s.topic("changing", twoOnOne)
	x := s.transactor(name)
	reinit := func(label string, x transactor) *kmsg.InitProducerIDResponse {
		request := changed(initProducer(5, &x.name), func(r *kmsg.InitProducerIDRequest) { r.ProducerID, r.ProducerEpoch = x.id, x.epoch })
		reply := await(s, request, func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode != 51 })
		s.note("InitProducerID", 5, label, reply)
		return reply
	}
	s.ask("added by the producer", 3, x.add(name, 0))
	s.ask("added by the producer", produceV2, x.write(name, 0, 0))
	x = s.endV2("added by the producer", x, true)
	s.ask("not added", 11, x.write(name, 0, 0))
	s.ask("ended in version 1", produceV2, x.write(name, 0, 0))
	s.ask("ended in version 1", 4, x.end(true))
	s.awaitMarkers(x)
	s.latest("ended in version 1", x.describe())
	s.ask("a commit of version 1 again", endTxnV2, x.end(true))
	s.ask("in a used epoch", produceV2, x.write(name, 1, 0))
	old := x
	x = s.endV2("in a used epoch", x, false)

	reinit("having lost the new epoch", old)
	s.latest("having lost the new epoch", x.describe())
	s.ask("open", produceV2, x.write(name, 0, 0))
	x.epoch = reinit("with a transaction open", x).ProducerEpoch
	s.ask("open", produceV2, x.write(name, 0, 0))
	successor := s.transactor(name)
	s.tryV2("fenced", x, name)
	s.endV2("the successor", successor, false)
	s.ask("at the end", 12, s.fetchCommitted(name, from(0, 0)))
}

func timeOutTransactionV2(s *side) {
	name := s.topic("timing-out", onFirst)
	reply := await(s, changed(initProducer(5, &name), func(r *kmsg.InitProducerIDRequest) { r.TransactionTimeoutMillis = 1 }),
		func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode == 0 })
	s.producers[reply.ProducerID] = name
	x := transactor{name, producer{reply.ProducerID, reply.ProducerEpoch}}
	write := x.write(name, 0, 0)
	write.Version = produceV2
	send[kmsg.Response](s, write) // whose answer depends on how soon the abort comes
	await(s, x.describe(), func(r *kmsg.DescribeTransactionsResponse) bool {
		return r.TransactionStates[0].State == "CompleteAbort"
	})
	s.tryV2("timed out", x, name)
}

// writeMarkersV2 repeats a transaction's markers before and after the next one has begun.
func writeMarkersV2(s *side) {
	name := s.topic("marked-late", onFirst)
	x := s.transactor(name)
	begin := func() {
		s.ask("beginning", produceV2, x.write(name, 0, 0))
		s.ask("beginning", txnOffsetCommitV2, x.commit(name, name, int64(x.epoch)))
	}
	begin()
	topics := send[*kmsg.DescribeTransactionsResponse](s, x.describe()).TransactionStates[0].Topics
	x = s.endV2("ending", x, true)
	mark := func(label string, epoch int16) {
		marker := kmsg.WriteTxnMarkersRequestMarker{ProducerID: x.id, ProducerEpoch: epoch, Committed: true, TransactionVersion: 2}
		for _, topic := range topics {
			marker.Topics = append(marker.Topics, kmsg.WriteTxnMarkersRequestMarkerTopic{Topic: topic.Topic, Partitions: topic.Partitions})
		}
		s.ask(label, writeTxnMarkersV2, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}})
	}
	mark("repeated", x.epoch)
	mark("of an earlier epoch", x.epoch-1)
	begin()
	mark("late", x.epoch)
	s.endV2("aborting", x, false)
	s.ask("at the end", 12, s.fetchCommitted(name, from(0, 0)))
	s.ask("at the end", 9, committed(name, name, 0))
}

func listTransactionsByPattern(s *side) {
	var ids []int64
	for _, name := range []string{"listed-a", "listed-ab", "unlisted-a"} {
		ids = append(ids, s.transactor(name).id)
	}
	list := func(pattern *string) kmsg.Request {
		return &kmsg.ListTransactionsRequest{DurationFilterMillis: -1, ProducerIDFilters: ids, TransactionalIDPattern: pattern}
	}
	s.since(2, "no pattern", list(nil))
	for _, pattern := range []string{"", "listed", "listed-a", "listed-a|listed-ab", ".*-a", "listed-.*?", `\Qlisted-a`, "(?i)LISTED.*", "(", "a)|(b", "(?=l).*"} {
		s.since(2, "pattern "+pattern, list(&pattern))
	}
}

// transactV2UnderACLs shows that a refused write adds nothing to the transaction.
func transactV2UnderACLs(s *side) {
	name := s.topic("guarded-v2", onFirst)
	closed, alice := s.topic("unguarded-v2", onFirst), s.as("alice")
	x := s.transactor(name)
	for _, rights := range []string{"topic:write topic:read group:read", "transactional_id:write", "transactional_id:write topic:write group:read", "transactional_id:write topic:all group:read"} {
		s.under(s.rights(rights, name), func() {
			alice.ask(rights, produceV2, merged(x.write(name, 0, 0), x.write(closed, 0, 0)))
			alice.ask(rights, txnOffsetCommitV2, x.commit(name, name, 1))
			s.latest(rights, x.describe())
			alice.ask(rights, endTxnV2, transactor{name, producer{x.id, 99}}.end(false))
		})
	}
}
