// Package move implements the commands rebalance and decommission, with Kafka's reassignment requests
// (KIP-455) and replication throttles (KIP-73).
//
// It keeps no state of its own: the controller holds the reassignments and the dynamic configs hold
// the throttle, so a run may die at any point and the next one continues. Only one run should work on
// a cluster at a time, and a Plan or Runner is for one goroutine.
package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/cmd/klamm/internal/move/balance"
	"github.com/klamm/klamm/coordinator/sched"

	"github.com/klamm/klamm/broker/status"
)

const (
	// propagationDelay is the time allowed for a finished reassignment to reach every broker's
	// metadata.
	propagationDelay = 200 * time.Millisecond
	planRows         = 20
)

// Goal is to empty the brokers in Leaving, or else to even out Topics or all topics.
type Goal struct {
	Leaving []int32
	Topics  []string
	// Throttle is in bytes a second for each broker, and zero for none.
	Throttle show.Size
}

// Plan is what a run will do.
type Plan struct {
	Moves   []Step       `json:"moves"`
	Brokers []BrokerLoad `json:"brokers"`
	// Elections are the partitions that stay as they are but are not led by their first replica.
	Elections []status.ID `json:"elections"`
	Bytes     show.Size   `json:"bytes"`
	Throttle  show.Size   `json:"throttle"`
	// OldThrottle is set if an earlier reassignment left one, which this run removes.
	OldThrottle bool `json:"old_throttle"`

	goal  Goal
	basis state
}

// Step is one partition's move. Bytes counts each new replica.
type Step struct {
	status.ID
	From  []int32   `json:"from"`
	To    []int32   `json:"to"`
	Bytes show.Size `json:"bytes"`
	// Started is true if this reassignment is already under way.
	Started bool `json:"started"`
}

// BrokerLoad is what a broker holds before and after. Leaders are the preferred ones.
type BrokerLoad struct {
	Broker int32  `json:"broker"`
	Rack   string `json:"rack,omitempty"`
	Before Load   `json:"before"`
	After  Load   `json:"after"`
}

// Load is an amount of replicas.
type Load struct {
	Replicas int       `json:"replicas"`
	Leaders  int       `json:"leaders"`
	Bytes    show.Size `json:"bytes"`
}

// state is the cluster's assignment. moves has every partition, with From equal to To if it is not
// moving. started has only the reassignments under way.
type state struct {
	cluster.Snapshot
	moves   map[status.ID]cluster.Move
	started map[status.ID]cluster.Move
}

func readState(ctx context.Context, client *kgo.Client) (state, error) {
	started, err := cluster.ReadMoves(ctx, client)
	if err != nil {
		return state{}, err
	}
	snapshot, err := cluster.Read(ctx, client)
	if err != nil {
		return state{}, err
	}
	return newState(snapshot, started), nil
}

func newState(snapshot cluster.Snapshot, started map[status.ID]cluster.Move) state {
	s := state{Snapshot: snapshot, started: started, moves: map[status.ID]cluster.Move{}}
	for _, p := range s.Partitions() {
		move, started := s.started[p.ID]
		if !started {
			move = cluster.Move{From: p.Replicas, To: p.Replicas}
		}
		s.moves[p.ID] = move
	}
	return s
}

// sameTargets reports whether the live brokers, and the target replicas of every partition in an
// earlier state, are unchanged.
func (s state) sameTargets(earlier state) bool {
	for id, move := range earlier.moves {
		if !slices.Equal(move.To, s.moves[id].To) {
			return false
		}
	}
	return slices.Equal(s.BrokerIDs(), earlier.BrokerIDs())
}

// readStable reads the state until two reads agree. Just after a reassignment, metadata still lists
// both the old and the new replicas, and a plan made from that would raise the replication factor.
func readStable(ctx context.Context, client *kgo.Client) (state, error) {
	earlier, err := readState(ctx, client)
	for range 25 {
		if err != nil {
			return state{}, err
		}
		if !sched.Sleep(ctx, propagationDelay) {
			return state{}, ctx.Err()
		}
		var now state
		if now, err = readState(ctx, client); err == nil && now.sameTargets(earlier) && len(now.moves) == len(earlier.moves) {
			return now, nil
		}
		earlier = now
	}
	return state{}, errors.New("the cluster's topics or brokers keep changing; try again when they have settled")
}

// NewPlan plans the moves that reach the goal, assuming that the reassignments under way will finish.
func NewPlan(ctx context.Context, client *kgo.Client, goal Goal) (*Plan, error) {
	if len(goal.Topics) > 0 {
		if _, err := cluster.Read(ctx, client, goal.Topics...); err != nil {
			return nil, err
		}
	}
	basis, err := readStable(ctx, client)
	if err != nil {
		return nil, err
	}
	disks, failures := cluster.ReadDisks(ctx, client, basis.BrokerIDs())
	for _, id := range cluster.Without(basis.BrokerIDs(), goal.Leaving) {
		if failures[id] != nil {
			return nil, fmt.Errorf("broker %d does not describe its disks: %w", id, failures[id])
		}
	}
	if len(goal.Leaving) > 0 {
		if err := checkNothingHidden(ctx, client, basis.Snapshot, disks); err != nil {
			return nil, err
		}
	}
	p, err := planMoves(goal, basis, disks)
	if err != nil {
		return nil, err
	}
	old, err := readThrottle(ctx, client, basis.Snapshot)
	p.OldThrottle = old.exists()
	if unknown := cluster.Without(goal.Leaving, p.knownBrokers()); err == nil && len(unknown) > 0 && (len(p.Moves) > 0 || !p.OldThrottle) {
		return nil, fmt.Errorf("there is no broker %d: it is not running and holds no replica", unknown[0])
	}
	return p, err
}

// planMoves is the part of NewPlan that needs no I/O.
func planMoves(goal Goal, basis state, disks cluster.Disks) (*Plan, error) {
	p := &Plan{Moves: []Step{}, Elections: []status.ID{}, Throttle: goal.Throttle, goal: goal, basis: basis}
	racks := balance.Racks{}
	for _, b := range basis.Brokers {
		if !slices.Contains(goal.Leaving, b.ID) {
			racks[b.ID] = b.Rack
		}
	}
	targets, err := p.place(racks, disks)
	if err != nil {
		return nil, err
	}
	return p, p.addSteps(targets, disks)
}

func (p *Plan) knownBrokers() (ids []int32) {
	for _, share := range p.Brokers {
		ids = append(ids, share.Broker)
	}
	return ids
}

func (p *Plan) place(racks balance.Racks, disks cluster.Disks) (map[status.ID][]int32, error) {
	var ids []status.ID
	var partitions []balance.Partition
	usable := append(p.basis.BrokerIDs(), p.goal.Leaving...)
	for _, partition := range p.basis.Partitions() {
		if len(p.goal.Topics) > 0 && !slices.Contains(p.goal.Topics, partition.Topic) {
			continue
		}
		replicas := p.basis.moves[partition.ID].To
		if down := cluster.Without(replicas, usable); len(down) > 0 {
			return nil, fmt.Errorf("broker %d is down and has replicas. Start it, or if it is gone for good run 'klamm decommission %s'",
				down[0], show.IDs(append(down[:1], p.goal.Leaving...)))
		}
		ids = append(ids, partition.ID)
		partitions = append(partitions, balance.Partition{Topic: partition.Topic, Replicas: replicas, Size: max(0, disks.Size(partition))})
	}
	decide := balance.Even
	if len(p.goal.Leaving) > 0 {
		decide = balance.Evacuate
	}
	placed, err := decide(racks, partitions)
	targets := map[status.ID][]int32{}
	for i, replicas := range placed {
		targets[ids[i]] = replicas
	}
	return targets, err
}

func (p *Plan) addSteps(targets map[status.ID][]int32, disks cluster.Disks) error {
	before, after := map[int32]Load{}, map[int32]Load{}
	for _, partition := range p.basis.Partitions() {
		move, size := p.basis.moves[partition.ID], show.Size(max(0, disks.Size(partition)))
		_, started := p.basis.started[partition.ID]
		to, planned := targets[partition.ID]
		if !planned {
			to = move.To
			if !started { // the throttle must outlast even the moves of other topics
				continue
			}
		}
		addLoad(before, move.From, size)
		addLoad(after, to, size)
		if !started && slices.Equal(move.From, to) {
			if len(p.goal.Leaving) == 0 && partition.Leader != to[0] && slices.Contains(partition.ISR, to[0]) {
				p.Elections = append(p.Elections, partition.ID)
			}
			continue
		}
		if partition.Leader < 0 {
			return fmt.Errorf("%s is offline, so there is nothing to copy it from; 'klamm doctor' says how to bring it back", partition.ID)
		}
		step := Step{partition.ID, move.From, to, size * show.Size(len(cluster.Without(to, move.From))), started && slices.Equal(move.To, to)}
		p.Moves, p.Bytes = append(p.Moves, step), p.Bytes+step.Bytes
	}
	racks := map[int32]string{}
	for id := range before {
		racks[id] = ""
	}
	for _, move := range p.basis.started {
		for _, id := range move.To {
			racks[id] = ""
		}
	}
	for _, b := range p.basis.Brokers {
		racks[b.ID] = b.Rack
	}
	for _, id := range slices.Sorted(maps.Keys(racks)) {
		p.Brokers = append(p.Brokers, BrokerLoad{id, racks[id], before[id], after[id]})
	}
	return p.checkRoom(disks)
}

func addLoad(loads map[int32]Load, replicas []int32, size show.Size) {
	for i, id := range replicas {
		load := loads[id]
		load.Replicas, load.Bytes = load.Replicas+1, load.Bytes+size
		if i == 0 {
			load.Leaders++
		}
		loads[id] = load
	}
}

// checkRoom fails if a broker has too little free space for its new replicas. It does not count the
// space of replicas that leave, since they may leave last.
func (p *Plan) checkRoom(disks cluster.Disks) error {
	needs := map[int32]int64{}
	for _, step := range p.Moves {
		partition, _ := p.basis.Partition(step.ID)
		for _, id := range cluster.Without(step.To, step.From) {
			needs[id] += disks.Size(partition) - disks[id].Sizes[step.ID]
		}
	}
	for _, id := range slices.Sorted(maps.Keys(needs)) {
		free, known := int64(0), true
		for _, dir := range disks[id].Dirs {
			free, known = free+max(0, dir.Free), known && (dir.Offline || dir.Free >= 0)
		}
		if known && len(disks[id].Dirs) > 0 && needs[id] > free {
			return fmt.Errorf("broker %d would receive %v and has %v free", id, show.Size(needs[id]), show.Size(free))
		}
	}
	return nil
}

// Empty reports whether a run would change nothing.
func (p *Plan) Empty() bool { return len(p.Moves) == 0 && len(p.Elections) == 0 && !p.OldThrottle }

// Print writes the moves that copy data, each broker's share, and a summary.
func (p *Plan) Print(out io.Writer) {
	copies := slices.DeleteFunc(slices.Clone(p.Moves), func(s Step) bool { return len(cluster.Without(s.To, s.From)) == 0 })
	slices.SortStableFunc(copies, func(a, b Step) int { return cmp.Compare(b.Bytes, a.Bytes) })
	if len(copies) > 0 {
		moves := show.NewTable("PARTITION", "FROM", "TO", "COPIES")
		for _, s := range copies[:min(len(copies), planRows)] {
			moves.Row(s.ID, s.From, s.To, s.Bytes)
		}
		moves.Write(out)
		if len(copies) > planRows {
			fmt.Fprintf(out, "and %d more, none larger; --json lists them\n", len(copies)-planRows)
		}
		fmt.Fprintln(out)
	}
	brokers := show.NewTable("BROKER", "RACK", "REPLICAS", "LEADERS", "SIZE")
	for _, s := range p.Brokers {
		brokers.Row(s.Broker, s.Rack, change(s.Before.Replicas, s.After.Replicas), change(s.Before.Leaders, s.After.Leaders), change(s.Before.Bytes, s.After.Bytes))
	}
	brokers.Write(out)
	fmt.Fprintln(out)
	p.printSummary(out, copies)
}

func (p *Plan) printSummary(out io.Writer, copies []Step) {
	if len(copies) > 0 {
		fmt.Fprintf(out, "Move %s, copying %v", show.Count(len(copies), "partition"), p.Bytes)
		if p.Throttle > 0 {
			fmt.Fprintf(out, " at up to %v/s for each broker.\n", p.Throttle)
		} else {
			fmt.Fprintln(out, " with no throttle.")
		}
	}
	if started := len(slices.DeleteFunc(slices.Clone(copies), func(s Step) bool { return !s.Started })); started > 0 {
		fmt.Fprintf(out, "Already under way: %d.\n", started)
	}
	if leaders := len(p.Moves) - len(copies) + len(p.Elections); leaders > 0 {
		fmt.Fprintf(out, "Change the leader of %s, which copies nothing.\n", show.Count(leaders, "partition"))
	}
	if p.OldThrottle {
		fmt.Fprintln(out, "Remove the replication throttle that is set now.")
	}
	if p.Empty() {
		fmt.Fprintln(out, "Nothing to move.")
	}
}

func change[T comparable](before, after T) string {
	if before == after {
		return fmt.Sprint(before)
	}
	return fmt.Sprint(before, " -> ", after)
}
