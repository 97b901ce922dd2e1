package compat

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/wire"
)

// throttled sends a request on a new connection, since a throttled one is not listened to.
func throttled[R interface {
	kmsg.Response
	kmsg.ThrottleResponse
}](s *side, user string, request kmsg.Request) (R, time.Duration) {
	s.t.Helper()
	response := send[R](s.as(user), request)
	ms, _ := response.Throttle()
	return response, time.Duration(ms) * time.Millisecond
}

// withQuota runs do while an entity has a quota. It holds on the broker that took it once it has answered.
func (s *side) withQuota(entity, key, value string, do func()) {
	s.t.Helper()
	if entry := send[*kmsg.AlterClientQuotasResponse](s, setQuota(entity, key+"="+value)).Entries[0]; entry.ErrorCode != 0 {
		s.t.Fatalf("setting %s for %s: %+v", key, entity, entry)
	}
	do()
	send[kmsg.Response](s, setQuota(entity, key))
}

// holdToQuotas uses rates so low that no pause of the machine can pay off a debt.
func holdToQuotas(s *side) {
	name := s.topic("rationed", onFirst)
	s.under([]acl{aclFor("User:*", allow, kmsg.ACLOperationAll, prefixed(kmsg.ACLResourceTypeTopic, name))}, func() {
		holdToByteQuotas(s, name)
		holdToMutationQuota(s, name)
		s.withQuota("user=alice", "request_percentage", "0.00001", func() {
			if _, wait := throttled[*kmsg.MetadataResponse](s, "alice", wire.Metadata(name)); wait != time.Second {
				s.t.Errorf("far over its share of time a client is told to wait %s, not one window", wait)
			}
			alice, began := s.as("alice"), time.Now()
			send[kmsg.Response](alice, wire.Metadata(name))
			if send[kmsg.Response](alice, wire.Metadata(name)); time.Since(began) < time.Second {
				s.t.Errorf("a client that ignored its throttle was served after %s", time.Since(began))
			}
		})
	})
}

func holdToByteQuotas(s *side, topic string) {
	write := produce(topic, 0, wire.Batch(wire.NoProducer, -1, make([]byte, 30_000)))
	s.withQuota("user=alice", "producer_byte_rate", "100", func() {
		response, wait := throttled[*kmsg.ProduceResponse](s, "alice", write)
		if wire.Produced(response).ErrorCode != 0 || wait < 299*time.Second || wait > 302*time.Second {
			s.t.Errorf("300 seconds' worth is answered with %+v", response)
		}
		if _, wait := throttled[*kmsg.ProduceResponse](s, "bob", write); wait != 0 {
			s.t.Errorf("another user is told to wait %s", wait)
		}
	})
	read := wire.Fetch(topic, 0, wire.AnyEpoch, 0, 0)
	s.withQuota("client-id=wire", "consumer_byte_rate", "100", func() {
		response, wait := throttled[*kmsg.FetchResponse](s, "alice", read)
		if got := len(decodeBatches(wire.Fetched(response).RecordBatches)); got != 1 || wait < 299*time.Second || wait > 302*time.Second {
			s.t.Errorf("a fetch of 600 seconds' worth got %d batches, and is told to wait %s", got, wait)
		}
		response, wait = throttled[*kmsg.FetchResponse](s, "bob", read)
		if got := wire.Fetched(response); len(got.RecordBatches) > 0 || got.ErrorCode != 0 || wait == 0 {
			s.t.Errorf("a client of the same id got %d bytes and error %d, and is told to wait %s", len(got.RecordBatches), got.ErrorCode, wait)
		}
		read.ReplicaID = 7
		if _, wait := throttled[*kmsg.FetchResponse](s, "bob", read); wait == 0 {
			s.t.Error("a client escapes its quota by claiming to be a follower")
		}
		if wait := send[*kmsg.FetchResponse](s, read).ThrottleMillis; wait != 0 {
			s.t.Errorf("a broker is told to wait %d ms", wait)
		}
	})
}

func holdToMutationQuota(s *side, topic string) {
	over := kerr.ThrottlingQuotaExceeded.Code
	s.withQuota("user=alice", "controller_mutation_rate", "0.001", func() {
		creating, growing, deleting := create(counted(topic+"-1", 2, 1), counted(topic+"-2", 1, 1)), grow(growth(topic, 2)), deletion(topic)
		creating.Version, growing.Version, deleting.Version = 7, 3, 5
		if r, wait := throttled[*kmsg.CreateTopicsResponse](s, "alice", creating); r.Topics[0].ErrorCode != 0 || r.Topics[1].ErrorCode != over || wait == 0 {
			s.t.Errorf("of two topics only the first should be created: %+v", r)
		}
		if r, wait := throttled[*kmsg.CreatePartitionsResponse](s, "alice", growing); r.Topics[0].ErrorCode != over || wait == 0 {
			s.t.Errorf("growing a topic: %+v", r)
		}
		if r, wait := throttled[*kmsg.DeleteTopicsResponse](s, "alice", deleting); r.Topics[0].ErrorCode != over || wait == 0 {
			s.t.Errorf("deleting a topic: %+v", r)
		}
		growing.Version = 2
		if r, wait := throttled[*kmsg.CreatePartitionsResponse](s, "alice", growing); r.Topics[0].ErrorCode != 0 || wait == 0 {
			s.t.Errorf("an old client should be served, and then wait: %+v", r)
		}
	})
}
