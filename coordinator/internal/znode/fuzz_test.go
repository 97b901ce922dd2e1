package znode

import (
	"fmt"
	"testing"
	"time"
)

// settles checks that whatever decodes can be encoded, and then reads the same.
func settles[T any](t *testing.T, data []byte, decode func([]byte) (T, error), encode func(T) []byte) {
	t.Helper()
	value, err := decode(data)
	if err != nil {
		return
	}
	if again, err := decode(encode(value)); err != nil || fmt.Sprint(again) != fmt.Sprint(value) {
		t.Errorf("%T %v is written as %s, and reads back as %v: %v", value, value, encode(value), again, err)
	}
}

// FuzzZnodes gives every decoder the same bytes, since anyone with access to ZooKeeper may write anything.
func FuzzZnodes(f *testing.F) {
	var now time.Time
	for _, seed := range []string{
		`{"version":1,"host":"h","port":9}`, `7`, `{"version":"1","id":"abc"}`, `{"version":2,"brokerid":1}`, `{"version":1,"broker":1,"event":1}`,
		`{"version":4,"endpoints":["X://[::1]:9"],"listener_security_protocol_map":{"X":"SASL_SSL"},"rack":"r"}`,
		`{"version":3,"topic_id":"AQAAAAAAAAAAAAAAAAAAAA","partitions":{"0":[2,1]},"adding_replicas":{"0":[2]},"removing_replicas":{"0":[1]}}`,
		`{"controller_epoch":3,"leader":1,"version":1,"leader_epoch":2,"isr":[1],"leader_recovery_state":1}`,
		`{"version":1,"broker":1,"block_start":"0","block_end":"999"}`, `{"version":1,"config":{"a":"b"}}`,
		`{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[2,3]}]}`,
		`{"version":1,"acls":[{"principal":"User:a","permissionType":"Allow","operation":"Read","host":"*"}]}`,
		string(Incarnation{}.Encode()), string(LastISRMembers{}.Encode()), string(Dropped{Brokers: Drops{3: {0: 1}}}.Encode()),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		settles(t, data, DecodeACLs, EncodeACLs)
		settles(t, data, DecodeBroker, func(b Broker) []byte { return b.Encode(now) })
		settles(t, data, DecodeClusterID, EncodeClusterID)
		settles(t, data, DecodeConfig, EncodeConfig)
		settles(t, data, DecodeController, func(id int32) []byte { return EncodeController(id, now) })
		settles(t, data, DecodeControllerEpoch, EncodeControllerEpoch)
		settles(t, data, func(data []byte) (Incarnation, error) {
			i, err := DecodeIncarnation(data)
			i.Version = 0 // it is always written as the present one
			return i, err
		}, Incarnation.Encode)
		settles(t, data, DecodeLogDirEvent, EncodeLogDirEvent)
		settles(t, data, DecodePartitionRequests, EncodePartitionRequests)
		settles(t, data, DecodeTopic, Topic.Encode)
		settles(t, data, DecodeDropped, Dropped.Encode)
		settles(t, data, DecodeLastISRMembers, LastISRMembers.Encode)
		settles(t, data, func(data []byte) (State, error) { return DecodeState(data, 0) }, State.Encode)
		if start, record, err := NextProducerIDBlock(data, 1, 0); err == nil {
			if next, _, err := NextProducerIDBlock(record, 1, 0); start < 0 || err == nil && next <= start {
				t.Errorf("a block from %d is followed by one from %d", start, next)
			}
		}
		ParseID(string(data))
		ParseLastISRName(string(data))
	})
}
