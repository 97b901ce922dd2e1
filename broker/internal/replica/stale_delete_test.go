package replica

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
)

func TestWhichOrdersToDeleteAreDoubted(t *testing.T) {
	ours, other, none := [16]byte{1}, [16]byte{2}, [16]byte{}
	for name, c := range map[string]struct {
		topicID   [16]byte
		epoch     int32
		inherited bool
		holding   localLog
		want      string
	}{
		"a move while the broker was away":       {ours, 5, false, localLog{ours, 4, false}, ""},
		"a successor's order for a live replica": {ours, 5, true, localLog{ours, 4, true}, ""},
		"a successor's order after a restart":    {ours, 5, true, localLog{ours, 4, false}, "record in ZooKeeper"},
		"records of the first epoch without it":  {ours, 5, false, localLog{ours, 5, false}, "newer"},
		"Kafka's order in the log's own epoch":   {none, 5, false, localLog{ours, 5, true}, ""},
		"Kafka's order from before the log":      {none, 5, false, localLog{ours, 6, false}, "newer"},
		"a deleted topic":                        {ours, -2, false, localLog{ours, 9, false}, ""},
		"a deleted namesake":                     {other, -2, false, localLog{ours, 0, true}, "another topic"},
		"a log without a topic id":               {ours, 5, false, localLog{none, -1, false}, ""},
	} {
		order := kmsg.StopReplicaRequestTopicPartitionState{LeaderEpoch: c.epoch, Delete: true}
		if c.inherited {
			tagged.Inherited.Set(&order.UnknownTags)
		}
		if got := staleDeleteReason(c.topicID, order, c.holding); (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s: the doubt is %q, want %q", name, got, c.want)
		}
	}
}
