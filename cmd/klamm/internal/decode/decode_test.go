package decode

import (
	"encoding/json"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
)

func TestAnyBytesGiveOneHarmlessLineOfJSON(t *testing.T) {
	member := append((&kmsg.GroupMetadataKey{Version: 2, Group: "klamm.members.fklpctw:g"}).AppendTo(nil), 1)
	keys := [][]byte{
		nil, (&kmsg.OffsetCommitKey{Version: 1, Group: "g\x1b\u009b"}).AppendTo(nil), (&kmsg.GroupMetadataKey{Version: 2, Group: "g"}).AppendTo(nil),
		member, append(member, make([]byte, 16)...), (&kmsg.TxnMetadataKey{TransactionalID: "t"}).AppendTo(nil),
	}
	small := rapid.SliceOfN(rapid.ByteRange(0, 3), 0, 80)
	rapid.Check(t, func(t *rapid.T) {
		topic := rapid.SampledFrom([]string{cluster.OffsetsTopic, cluster.TransactionsTopic}).Draw(t, "topic")
		key := append([]byte(string(rapid.SampledFrom(keys).Draw(t, "key"))), small.Draw(t, "rest")...)
		line := (&Decoder{}).Record(topic, key, rapid.OneOf(rapid.Just[[]byte](nil), small, rapid.SliceOf(rapid.Byte())).Draw(t, "value"))
		if !json.Valid(line) || show.Text(string(line)) != string(line) {
			t.Fatalf("got %q", line)
		}
	})
}

func TestABrokersOwnTombstoneIsNoDeletedGroup(t *testing.T) {
	for group, want := range map[string]string{
		"klamm.note.ABC":         `{"kind":"undo-note","group":"klamm.note.ABC"}`,
		"klamm.leader.check.ABC": `{"kind":"leader-check","group":"klamm.leader.check.ABC"}`,
		"billing":                `{"kind":"group","group":"billing","deleted":true}`,
	} {
		if got := (&Decoder{}).Record(cluster.OffsetsTopic, (&kmsg.GroupMetadataKey{Version: 2, Group: group}).AppendTo(nil), nil); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
