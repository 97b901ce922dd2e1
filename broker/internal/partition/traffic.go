package partition

import "sync/atomic"

// Flow is one thing that a partition counts.
type Flow int

// The flows. Produces and fetches count once for each partition that a request names.
const (
	RecordsIn Flow = iota
	BytesIn
	BytesOut
	ReplicationBytesIn
	ReplicationBytesOut
	Produces
	FailedProduces
	Fetches
	FailedFetches
	flows
)

// Traffic holds a count for each Flow.
type Traffic [flows]int64

// traffic counts a partition's flows since the last DrainTraffic. Counters are per partition so that
// requests for different partitions share no cache line.
type traffic [flows]atomic.Int64

func (t *traffic) add(flow Flow, n int) {
	if t != nil && n != 0 {
		t[flow].Add(int64(n))
	}
}

func (t *traffic) appended(bytes int, written AppendResult, err error) {
	t.add(Produces, 1)
	switch {
	case err != nil:
		t.add(FailedProduces, 1)
	case !written.Duplicate:
		t.add(BytesIn, bytes)
		t.add(RecordsIn, int(written.LastOffset-written.FirstOffset+1))
	}
}

// CountFetch counts one fetch response. A fetch may read many times while it waits, so Fetch does not count.
func (p *Partition) CountFetch(reader FetchParams, bytes int, err error) {
	if bytes > 0 && !reader.IsFollower() {
		p.consumed.Add(int64(bytes))
	}
	if p.traffic == nil {
		return
	}
	p.traffic.add(Fetches, 1)
	switch {
	case err != nil:
		p.traffic.add(FailedFetches, 1)
	case reader.IsFollower():
		p.traffic.add(ReplicationBytesOut, bytes)
	default:
		p.traffic.add(BytesOut, bytes)
	}
}

// Carried returns the bytes that clients have written to and read from this replica.
func (p *Partition) Carried() (produced, consumed int64) { return p.produced.Load(), p.consumed.Load() }

// DrainTraffic adds to total what the partition has carried since the last call.
func (p *Partition) DrainTraffic(total *Traffic) {
	if p.traffic == nil {
		return
	}
	for flow := range total {
		total[flow] += p.traffic[flow].Swap(0)
	}
}
