package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/heal"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/leaderchange"
	"github.com/klamm/klamm/log"
)

// checksummedFrom is the first byte of a batch that its checksum covers, or is part of.
const checksummedFrom = 17

// damageFile stops or kills a broker, and flips a bit in a committed batch, or shortens or removes a segment that holds only such.
func (w *world) damageFile(m *machine) bool {
	r := m.process.replica(w.drawPartition())
	if r == nil || r.Log().Stalled() || r.Log().HighWatermark() == r.Log().StartOffset() || !w.checker.survivable(m.id) {
		return false
	}
	p, l, size := m.process, r.Log(), len(encode(value{}, w.clock()))
	offset, bases := l.StartOffset()+w.random.Int64N(l.HighWatermark()-l.StartOffset()), l.SegmentBases()
	i, _ := slices.BinarySearch(bases, offset+1)
	position := int(offset-bases[i-1])*size + checksummedFrom + w.random.IntN(size-checksummedFrom)
	change := func(content []byte) []byte {
		if position < len(content) { // an earlier fault may have shortened it
			content[position] ^= 1 << w.random.IntN(8)
		}
		return content
	}
	w.checker.stopping(p, unsyncedLost)
	p.end()
	if w.chance(0.5) {
		m.disk.Crash(false)
	} else if w.must(p.logs.Close()); i < len(bases) && bases[i] <= l.HighWatermark() {
		change = pick(w, change, func([]byte) []byte { return nil }, func(content []byte) []byte { return content[:min(position, len(content))] })
	}
	w.tracef("broker %d has offset %d of partition %d damaged", m.id, offset, r.ID().Partition)
	w.must(m.disk.Edit(fmt.Sprintf("/data/%s/%020d.log", r.ID(), bases[i-1]), change))
	m.rotten = true
	w.after(w.outage(), m.boot)
	return true
}

// heal stands for the scrub and the repairs of a heal.Healer.
func (p *process) heal() {
	ctx := context.Background()
	if len(p.logs.StalledDirs()) > 0 {
		return
	}
	if p.stale && !slices.ContainsFunc(p.logs.Logs(), p.isStillStale) {
		p.stale = false
	}
	if p.rotten {
		for _, l := range p.logs.Logs() {
			for _, base := range l.SegmentBases() {
				_, err := p.logs.Scrub(ctx, l.TopicPartition(), base, log.Extent{})
				p.w.must(err)
			}
		}
	}
	damaged := p.logs.Damaged()
	p.rotten = p.rotten && len(damaged) > 0
	for _, d := range damaged {
		state := p.metadata.Image().Partition(d.Topic, d.Partition)
		if state == nil || d.Topic != topic {
			continue
		}
		var peers []log.Peer
		for _, id := range slices.Concat(state.ISR, state.Replicas) {
			if id != p.id {
				peers = append(peers, p.w.machines[id].readForRepair(d.Partition))
			}
		}
		done, err := p.logs.Repair(ctx, d, peers, false)
		if _, noCopy := errors.AsType[*log.NoCopyError](err); !noCopy {
			p.w.must(err)
		}
		if done.FetchedBytes > 0 {
			p.w.tracef("broker %d repairs %+v of partition %d", p.id, done.Fetched, d.Partition)
			p.w.report["segments repaired"]++
		}
	}
}

func (p *process) isStillStale(l *log.Log) bool {
	below, known := p.staleBelow[l.TopicPartition().Partition]
	return l.TopicPartition().Topic == topic && (!known || int(l.HighWatermark()) < below)
}

func (m *machine) readForRepair(index int32) log.Peer {
	return func(_ context.Context, offset int64) (answer log.PeerAnswer, _ error) {
		if m.process == nil || m.process.replica(index) == nil {
			return answer, errors.New("it is down")
		}
		at := partition.FetchPosition{LeaderEpoch: partition.NoEpoch, LastFetchedEpoch: partition.NoEpoch, Offset: offset}
		fetched, err := m.process.replica(index).Fetch(partition.FetchParams{Replica: partition.DebuggingReplica}, at, 1<<10, true)
		if errors.Is(err, kerr.OffsetOutOfRange) {
			return log.PeerAnswer{StartOffset: m.process.replica(index).Log().StartOffset()}, nil
		} else if err != nil {
			return answer, err
		}
		defer fetched.Span.Release()
		answer = log.PeerAnswer{Batches: make([]byte, fetched.Span.Len()), StartOffset: fetched.StartOffset, HighWatermark: fetched.HighWatermark}
		return answer, fetched.Span.ReadInto(answer.Batches)
	}
}

// restoreOlderCopy takes a snapshot of a running broker's disk. Later it kills every broker, that
// one last, and puts the snapshot back. Nothing on that disk or in ZooKeeper shows what happened.
func (w *world) restoreOlderCopy(m *machine) bool {
	older, ends, reassignments := m.disk.Copy(), map[int32]int64{}, w.reassignments
	for _, l := range m.process.logs.Logs() {
		if l.TopicPartition().Topic == topic {
			ends[l.TopicPartition().Partition] = l.EndOffset()
		}
	}
	w.after(w.between(200*time.Millisecond, 2*time.Second), func() {
		if w.now > faultyPeriod-2*time.Second || w.reassignments != reassignments || !w.othersKnowMore(m, ends) {
			return
		}
		w.tracef("FAULT broker %d is to come back with its logs at %v", m.id, ends)
		w.report["older copies put back"]++
		m.stale, m.staleBelow = true, map[int32]int{}
		for _, other := range w.machines {
			if other != m {
				other.process.logs.Tick() // which saves the high watermarks
				w.evictLive(other)
				other.crash(nothingLost)
				w.after(w.between(600*time.Millisecond, 2*time.Second), other.boot)
			}
		}
		w.after(w.between(0, 500*time.Millisecond), func() {
			m.crash(unsyncedLost)
			for index := range w.checker.histories {
				m.staleBelow[int32(index)], w.checker.histories[index].scarred = len(w.checker.histories[index].records), true
			}
			m.disk, m.stale = older, true
			w.after(w.outage(), m.boot)
		})
	})
	return true
}

// othersKnowMore reports whether the cluster promises to lose nothing to an older copy that it cannot tell from the newest:
// every other replica knows more to be committed than the copy holds, and it cannot commit alone.
func (w *world) othersKnowMore(m *machine, ends map[int32]int64) bool {
	if w.shape.minISR < 2 || w.checker.doubtfulBelow > 0 || w.hasStaleCopy() ||
		slices.ContainsFunc(w.machines, func(other *machine) bool {
			return other.process == nil || other.rotten || len(other.process.logs.StalledDirs()) > 0
		}) {
		return false
	}
	for index, a := range w.assignments() {
		end, held := ends[int32(index)]
		if a.Reassigning() || w.checker.histories[index].scarred || held != slices.Contains(a.Replicas, m.id) {
			return false
		}
		for _, id := range a.Replicas {
			if r := w.machines[id].process.replica(int32(index)); held && (r == nil || r.Log().HighWatermark() <= end) {
				return false
			}
		}
	}
	return true
}

func (w *world) hasStaleCopy() bool {
	return slices.ContainsFunc(w.machines, func(m *machine) bool { return m.stale })
}

// refused stands for a heal.Healer. It is called under the partition's lock.
func (p *process) refused(r *partition.Partition) {
	p.after(0, func() {
		refusal := r.RefusedTruncation()
		if refusal == nil {
			return
		}
		yield := func() {
			p.w.tracef("broker %d sets partition %d aside: %+v", p.id, r.ID().Partition, *refusal)
			p.w.report["committed records set aside"]++
			p.w.must(heal.SetAsideAndTruncate(p.logs, p.incidents, r, refusal))
		}
		if refusal.LeaderHasOtherCommittedRecords {
			yield()
			return
		}
		request := &kmsg.AlterPartitionRequest{Version: 3, BrokerID: p.id, BrokerEpoch: p.member.BrokerEpoch()}
		leaderchange.SetRequests(request, []leaderchange.Request{heal.LeaderChangeFor(r, refusal)})
		askController(p, request, func(response *kmsg.AlterPartitionResponse) {
			if response == nil || response.ErrorCode != 0 {
				return
			}
			switch leaderchange.Results(response, 1)[0] {
			case leaderchange.Denied:
				yield()
			case leaderchange.Granted:
				p.w.report["leaders deposed"]++
			case leaderchange.Outdated:
			}
		})
	})
}
