package api

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/partition"
	pt "github.com/klamm/klamm/broker/internal/partition/partitiontest"
	"github.com/klamm/klamm/log"
)

// Each round has a reader ask without pause for the time of a record that is being appended.
func TestVersion0SkipsNoRecordThatArrivesDuringTheSearch(t *testing.T) {
	p := pt.NewBroker(t, 1).Replica(0)
	pt.Must(t, p.BecomeLeaderOrFollower(partition.State{Leader: 1, Replicas: []int32{1}, ISR: []int32{1}}))
	began := time.Now().UnixMilli()
	for offset := range int64(1000) {
		query := kmsg.ListOffsetsRequestTopicPartition{Timestamp: began + offset, MaxNumOffsets: 1}
		var appended atomic.Bool
		asking, done := make(chan struct{}), make(chan struct{})
		go func() {
			defer close(done)
			close(asking)
			for tries := 1; !appended.Load(); tries++ {
				if got, err := offsetsBefore(p, partition.FetchParams{Replica: partition.Consumer}, query); err != nil || got[0] != offset {
					t.Errorf("want offset %d, got %v (%v)", offset, got, err)
					return
				}
				if tries%500 == 0 {
					runtime.Gosched() // for machines with one core
				}
			}
		}()
		<-asking
		write := pt.Write("x")
		write.Records = log.EncodeBatch([]log.Record{{Timestamp: query.Timestamp}})
		_, err := p.Append(write)
		appended.Store(true)
		<-done
		if pt.Must(t, err); t.Failed() {
			return
		}
	}
}
