package batch

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestThroughEpochStopsAtALaterLeadersBatch(t *testing.T) {
	batch := func(epoch int32) []byte {
		return (&kmsg.RecordBatch{Length: HeaderSize - prefixSize, PartitionLeaderEpoch: epoch, Magic: 2}).AppendTo(nil)
	}
	records := bytes.Join([][]byte{batch(3), batch(4), batch(5), batch(4)}, nil)
	if got := len(ThroughEpoch(records, 4)); got != 2*HeaderSize {
		t.Fatalf("kept %d bytes", got)
	}
	if got := len(ThroughEpoch(records[:100], 5)); got != 100 {
		t.Fatalf("kept %d bytes", got)
	}
}
