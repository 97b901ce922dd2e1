package partition_test

import (
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/partition"
	pt "github.com/klamm/klamm/broker/internal/partition/partitiontest"
)

// Each round has a reader ask without pause while a leader commits the start of its epoch.
func TestALookUpThatRacesWithCatchingUpShowsNoOldEnd(t *testing.T) {
	for _, readCommitted := range []bool{false, true} {
		t.Run(fmt.Sprint("read_committed=", readCommitted), func(t *testing.T) {
			reader := partition.FetchParams{Replica: partition.Consumer, ReadCommitted: readCommitted}
			a, b, _ := pair(t)
			for epoch := int32(1); epoch <= 2000; epoch++ {
				pt.Append(t, a, "x")
				replicate(t, a, b, 2, 1)
				pt.Elect(t, 1, epoch, []int32{1, 2}, a, b)

				asking, answer := make(chan struct{}), make(chan int64, 1)
				go func() {
					found, err := a.ListOffset(reader, epoch, partition.Latest)
					close(asking)
					for tries := 1; errors.Is(err, kerr.OffsetNotAvailable) && t.Context().Err() == nil; tries++ {
						if tries%1000 == 0 {
							runtime.Gosched() // for machines with one core
						}
						found, err = a.ListOffset(reader, epoch, partition.Latest)
					}
					answer <- found.Offset
				}()
				<-asking
				replicate(t, a, b, 2, 2)
				want(t, "the first answer", <-answer, int64(epoch))
			}
		})
	}
}
