package consumergroup_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

// BenchmarkCommits is for profiling the coordinator. The figures to quote come
// from integration/groups/bench.
func BenchmarkCommits(b *testing.B) {
	const groups, partitions = 200, 10
	r := newRig(b, 50)
	r.journal.forgetful = true
	leader := r.leader(1)
	var left atomic.Int64
	left.Store(int64(b.N))
	b.ReportAllocs()
	b.ResetTimer()
	var loops sync.WaitGroup
	for g := range groups {
		req := commitRequest(fmt.Sprint("group-", g), "wide", slices.Repeat([]int64{1e9}, partitions)...)
		loops.Go(func() {
			for left.Add(-1) >= 0 {
				for i := range req.Topics[0].Partitions {
					req.Topics[0].Partitions[i].Offset++
				}
				if err := leader.send(req); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	loops.Wait()
	b.ReportMetric(float64(b.N*partitions)/b.Elapsed().Seconds(), "offsets/s")
}
