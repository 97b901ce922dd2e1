package repair

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/show"

	"github.com/klamm/klamm/broker/status"
)

// What can be wrong with a replica.
const (
	damaged   = "damaged"
	differs   = "differs"
	unchecked = "unchecked"
)

// Finding is one replica that is not known to be sound.
type Finding struct {
	status.ID
	Broker  int32  `json:"broker"`
	Problem string `json:"problem"`
	Detail  string `json:"detail"`
}

// Verification is the outcome of Verify.
type Verification struct {
	Partitions int `json:"partitions"`
	// Compared counts the partitions in which at least two replicas were compared.
	Compared int       `json:"compared"`
	Replicas int       `json:"replicas"`
	Bytes    show.Size `json:"bytes"`
	Findings []Finding `json:"findings"`
	// Unable brokers cannot check their replicas, being Java brokers or of an earlier release.
	Unable []int32 `json:"unable_brokers"`
}

type verifier struct {
	client  *kgo.Client
	timeout time.Duration
	clusterState
	progress func(done Verification, partitions int, bytes show.Size)
	// partitions and total are all that there is to read.
	partitions int
	total      show.Size

	mu     sync.Mutex
	result Verification
}

// reading is the result of verifying one replica.
type reading struct {
	damage.Segment
	// reached is where the log ended before it was read.
	reached int64
	damaged []string
}

// Verify has every replica of the topics, or of all, read back now, and compares them.
func Verify(ctx context.Context, client *kgo.Client, timeout time.Duration, topics []string, progress func(done Verification, partitions int, bytes show.Size)) (Verification, error) {
	s, err := readClusterState(ctx, client, timeout, topics...)
	if err != nil {
		return Verification{}, err
	}
	v := &verifier{client: client, timeout: timeout, clusterState: s, progress: progress}
	reportingBrokers, partitions := s.reportingBrokers(), s.Partitions()
	v.partitions = len(partitions)
	v.result = Verification{Findings: []Finding{}, Unable: cluster.Without(slices.AppendSeq([]int32{}, maps.Keys(s.disks)), reportingBrokers)}
	slices.Sort(v.result.Unable)
	for _, p := range partitions {
		for _, broker := range cluster.Without(p.Replicas, v.result.Unable) {
			v.total += show.Size(s.disks[broker].Sizes[p.ID])
		}
	}
	var work errgroup.Group
	work.SetLimit(max(len(reportingBrokers), 1)) // each broker reads one segment at a time
	for _, p := range partitions {
		work.Go(func() error {
			v.verify(ctx, p)
			v.update(func(r *Verification) { r.Partitions++ })
			return ctx.Err()
		})
	}
	err = work.Wait()
	slices.SortStableFunc(v.result.Findings, func(a, b Finding) int { return cmp.Or(a.Compare(b.ID), cmp.Compare(a.Broker, b.Broker)) })
	return v.result, err
}

func (v *verifier) update(change func(*Verification)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change(&v.result)
	v.progress(v.result, v.partitions, v.total)
}

func (v *verifier) addFinding(p cluster.Partition, broker int32, problem, detail string) {
	v.update(func(r *Verification) { r.Findings = append(r.Findings, Finding{p.ID, broker, problem, detail}) })
}

// verify compares the committed records that every replica holds. Retention may move those bounds meanwhile, so it may read twice.
func (v *verifier) verify(ctx context.Context, p cluster.Partition) {
	var window damage.Order
	if _, answers := v.disks[p.Leader]; answers {
		bounded, cancel := context.WithTimeout(ctx, v.timeout)
		if bounds, err := cluster.ReadBounds(bounded, v.client, []cluster.Partition{p}, cluster.End); err == nil {
			window.From, window.To = bounds.Start[p.ID], bounds.End[p.ID]
		}
		cancel()
	}
	readings, failures := v.read(ctx, p, window)
	if start := latestStart(readings); window.From < start && start < window.To {
		window.From = start
		readings, failures = v.read(ctx, p, window)
	}
	for _, broker := range p.Replicas {
		if err := cmp.Or(v.unreachable[broker], failures[broker]); err != nil {
			v.addFinding(p, broker, unchecked, err.Error())
		} else if r := readings[broker]; len(r.damaged) > 0 {
			v.addFinding(p, broker, damaged, "in the segments of offsets "+show.Some(r.damaged))
		}
	}
	v.update(func(r *Verification) { r.Replicas += len(readings) })
	v.compare(p, window, readings)
}

func latestStart(readings map[int32]reading) (start int64) {
	for _, r := range readings {
		start = max(start, r.Start)
	}
	return start
}

func (v *verifier) read(ctx context.Context, p cluster.Partition, order damage.Order) (map[int32]reading, map[int32]error) {
	order.Action, order.Topic, order.Partition = damage.Verify, p.Topic, p.Index
	brokers := slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return v.disks[id].Damage == nil })
	return cluster.AskEach(v.client, brokers, func(_ int32, broker kmsg.Requestor) (r reading, _ error) {
		for order, first := order, true; first || order.Offset < min(r.reached, r.End); first = false {
			outcome, err := send(ctx, broker, order)
			if err != nil {
				return r, err
			}
			segment := outcome.Segment
			if first {
				r.reached = segment.End
			}
			if segment.Damaged {
				r.damaged = append(r.damaged, fmt.Sprintf("%d to %d", max(order.Offset, segment.Start), segment.Next-1))
			}
			segment.Digest += r.Digest
			r.Segment, order.Offset = segment, segment.Next
			v.update(func(result *Verification) { result.Bytes += show.Size(segment.Bytes) })
		}
		return r, nil
	})
}

// compare reports the replicas whose digest is in the minority, or all if there is no majority.
func (v *verifier) compare(p cluster.Partition, window damage.Order, readings map[int32]reading) {
	byDigest, count := map[uint64][]int32{}, 0
	for _, broker := range slices.Sorted(maps.Keys(readings)) {
		if r := readings[broker]; !r.Compacted && len(r.damaged) == 0 && r.Start <= window.From && r.reached >= window.To {
			byDigest[r.Digest], count = append(byDigest[r.Digest], broker), count+1
		}
	}
	if count < 2 || window.From >= window.To {
		return
	}
	v.update(func(r *Verification) { r.Compared++ })
	for _, brokers := range byDigest {
		for _, broker := range brokers {
			if 2*len(brokers) <= count {
				v.addFinding(p, broker, differs, fmt.Sprintf("its offsets %d to %d are not those of the other replicas", window.From, window.To-1))
			}
		}
	}
}

func (v Verification) has(problem string) bool {
	return slices.ContainsFunc(v.Findings, func(f Finding) bool { return f.Problem == problem })
}

// Faults reports whether anything was found, as opposed to left unchecked.
func (v Verification) Faults() bool { return v.has(damaged) || v.has(differs) }

// Complete reports whether every replica that can be checked was.
func (v Verification) Complete() bool { return !v.has(unchecked) }

// Print writes the findings, and the verdict last.
func (v Verification) Print(out io.Writer) {
	if len(v.Findings) > 0 {
		table := show.NewTable("PARTITION", "BROKER", "PROBLEM", "DETAIL")
		for _, f := range v.Findings {
			table.Row(f.ID, f.Broker, f.Problem, f.Detail)
		}
		table.Write(out)
		fmt.Fprintln(out)
	}
	if v.has(damaged) {
		fmt.Fprintln(out, "Brokers repair what is damaged; 'klamm damage' shows how that goes.")
	}
	if v.has(differs) {
		fmt.Fprintln(out, "To replace a replica that differs, stop its broker, move its folder out of the log dir, and start it.")
	}
	if len(v.Unable) > 0 {
		fmt.Fprintf(out, "Brokers %s cannot check their replicas: they run Kafka, or an earlier klamm.\n", show.IDs(v.Unable))
	}
	verdict := "Nothing wrong"
	if len(v.Findings) > 0 {
		verdict = show.Count(len(v.Findings), "finding")
	}
	fmt.Fprintf(out, "%s in %s, %v. The replicas of %d of %s were compared.\n", verdict, show.Count(v.Replicas, "replica"), v.Bytes, v.Compared, show.Count(v.Partitions, "partition"))
}
