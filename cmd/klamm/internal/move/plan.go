// Package move implements rebalance, decommission and topic alter --replicas, with Kafka's reassignment
// requests (KIP-455) and replication throttles (KIP-73).
//
// It keeps no state of its own: the controller holds the reassignments and the dynamic configs hold
// the throttle, so a run may die at any point and the next one continues. Only one run should work on
// a cluster at a time, and a Plan or Runner is for one goroutine.
package move

import (
	"context"
	"errors"
	"fmt"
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

// propagationDelay is the time allowed for a finished reassignment to reach every broker's metadata.
const propagationDelay = 200 * time.Millisecond

// Goal is to empty the brokers in Leaving, or to give Topics that many Replicas, or else to even out
// Topics or all topics.
type Goal struct {
	Leaving  []int32
	Topics   []string
	Replicas int
	// Sample is how long traffic is measured before it is evened out. With zero it does not count.
	Sample time.Duration
	// Throttle is in bytes a second for each broker, and zero for none.
	Throttle show.Size
}

func (g Goal) evensOut() bool { return len(g.Leaving) == 0 && g.Replicas == 0 }

// Plan is what a run will do.
type Plan struct {
	Moves   []Step       `json:"moves"`
	Brokers []BrokerLoad `json:"brokers"`
	// DirMoves and Dirs are of the brokers that have several log dirs.
	DirMoves []DirStep `json:"dir_moves"`
	Dirs     []DirLoad `json:"dirs"`
	// Elections are the partitions that stay as they are but are not led by their first replica.
	Elections []status.ID `json:"elections"`
	Bytes     show.Size   `json:"bytes"`
	Throttle  show.Size   `json:"throttle"`
	// OldThrottle is set if an earlier reassignment left one, which this run removes.
	OldThrottle bool `json:"old_throttle"`

	goal  Goal
	basis state
	// resuming is set if the plan only finishes what is under way. Sizes and traffic are distorted meanwhile.
	resuming bool
	// arrivals choose the log dirs of new replicas.
	arrivals      []DirStep
	inMaintenance []int32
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
	// Traffic is the bytes a second in and out, with replication, or -1 if it was not measured.
	Traffic show.Size `json:"traffic"`
}

// state is the cluster's assignment. moves has every partition, with From equal to To if it is not
// moving. started has only the reassignments under way.
type state struct {
	cluster.Snapshot
	moves   map[status.ID]cluster.Move
	started map[status.ID]cluster.Move
	// traffic is nil unless it was measured.
	traffic map[status.ID]cluster.Traffic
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
// It calls measuring before it waits for a sample of the traffic.
func NewPlan(ctx context.Context, client *kgo.Client, goal Goal, measuring func()) (*Plan, error) {
	p, err := readAndPlan(ctx, client, goal, nil) // so that a refusal does not wait for the sample
	if err != nil || !goal.evensOut() || goal.Sample == 0 || p.resuming {
		return p, err
	}
	measuring()
	traffic, err := cluster.MeasureTraffic(ctx, client, p.basis.Snapshot, goal.Sample)
	if err != nil {
		return nil, err
	}
	return readAndPlan(ctx, client, goal, traffic)
}

func readAndPlan(ctx context.Context, client *kgo.Client, goal Goal, traffic map[status.ID]cluster.Traffic) (*Plan, error) {
	if len(goal.Topics) > 0 {
		if _, err := cluster.Read(ctx, client, goal.Topics...); err != nil {
			return nil, err
		}
	}
	basis, err := readStable(ctx, client)
	if err != nil {
		return nil, err
	}
	basis.traffic = traffic
	if goal.Replicas > 0 {
		if err := checkMinISR(ctx, client, goal); err != nil {
			return nil, err
		}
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

// checkMinISR refuses a number of replicas at which a topic could take no acks=all write.
func checkMinISR(ctx context.Context, client *kgo.Client, goal Goal) error {
	configs := cluster.MinISRs(ctx, client, goal.Topics...)
	for _, topic := range goal.Topics {
		if config, known := configs[topic]; !known {
			return fmt.Errorf("the min.insync.replicas of topic %s cannot be read; that needs DescribeConfigs on it", topic)
		} else if !config.IsDefault && config.Value > goal.Replicas {
			return fmt.Errorf("topic %s has min.insync.replicas=%d, so with %s it would refuse acks=all writes; lower that first", topic, config.Value, show.Count(goal.Replicas, "replica"))
		}
	}
	return nil
}

// planMoves is the part of NewPlan that needs no I/O.
func planMoves(goal Goal, basis state, disks cluster.Disks) (*Plan, error) {
	p := &Plan{Moves: []Step{}, Elections: []status.ID{}, Throttle: goal.Throttle, goal: goal, basis: basis}
	p.DirMoves, p.Dirs, p.inMaintenance = startedDirSteps(disks), []DirLoad{}, disks.InMaintenance(basis.Controller)
	p.resuming = goal.evensOut() && len(basis.started)+len(p.DirMoves) > 0
	for _, id := range basis.BrokerIDs() {
		if goal.evensOut() && !p.resuming && slices.Contains(p.inMaintenance, id) {
			return nil, fmt.Errorf("broker %d is in maintenance, so it cannot take its share; first run 'klamm maintenance off %d'", id, id)
		}
	}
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
	err = p.addSteps(targets, disks)
	for _, id := range basis.BrokerIDs() {
		if err == nil && p.balances() {
			err = p.addDirSteps(id, targets, disks)
		}
	}
	return p, err
}

// balances is false while the plan only finishes earlier moves, or only looks for refusals before the sample.
func (p *Plan) balances() bool {
	return p.goal.evensOut() && !p.resuming && (p.goal.Sample == 0 || p.basis.traffic != nil)
}

func (p *Plan) knownBrokers() (ids []int32) {
	for _, share := range p.Brokers {
		ids = append(ids, share.Broker)
	}
	return ids
}

// place returns the target replicas of each partition that the goal covers.
func (p *Plan) place(racks balance.Racks, disks cluster.Disks) (map[status.ID][]int32, error) {
	covered := func(topic string) bool { return len(p.goal.Topics) == 0 || slices.Contains(p.goal.Topics, topic) }
	var current []cluster.Partition
	var partitions []balance.Partition
	var placed [][]int32
	for _, partition := range p.basis.Partitions() {
		if covered(partition.Topic) || p.goal.Replicas > 0 { // new replicas go by the load of all topics
			replicas, rate := p.basis.moves[partition.ID].To, p.basis.traffic[partition.ID]
			current, placed = append(current, partition), append(placed, replicas)
			partitions = append(partitions, balance.Partition{Topic: partition.Topic, Replicas: replicas, Size: max(0, disks.Size(partition)), In: rate.In, Out: rate.Out})
		}
	}
	var err error
	if p.goal.Replicas > 0 { // which may drop a replica that is down
		placed, err = balance.Resize(racks, partitions, p.goal.Topics, p.goal.Replicas, func(i int, id int32) bool { return slices.Contains(current[i].ISR, id) })
	}
	usable := append(p.basis.BrokerIDs(), p.goal.Leaving...)
	for i, replicas := range placed {
		if down := cluster.Without(replicas, usable); len(down) > 0 && covered(current[i].Topic) {
			return nil, fmt.Errorf("broker %d is down and has replicas. Start it, or if it is gone for good run 'klamm decommission %s'",
				down[0], show.IDs(append(down[:1], p.goal.Leaving...)))
		}
	}
	if len(p.goal.Leaving) > 0 {
		placed, err = balance.Evacuate(racks, partitions)
	} else if p.balances() {
		placed, err = balance.Even(racks, partitions)
	}
	targets := map[status.ID][]int32{}
	for i, replicas := range placed {
		if covered(current[i].Topic) {
			targets[current[i].ID] = replicas
		}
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
		addLoad(before, move.From, size, p.basis.traffic[partition.ID])
		addLoad(after, to, size, p.basis.traffic[partition.ID])
		if !started && slices.Equal(move.From, to) {
			if p.goal.evensOut() && p.awaitsElection(partition) {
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
		share := BrokerLoad{id, racks[id], before[id], after[id]}
		if p.basis.traffic == nil {
			share.Before.Traffic, share.After.Traffic = -1, -1
		}
		p.Brokers = append(p.Brokers, share)
	}
	return p.checkRoom(disks)
}

// awaitsElection reports whether the partition's first replica could lead it, and does not.
func (p *Plan) awaitsElection(partition cluster.Partition) bool {
	preferred := partition.Replicas[0]
	return partition.Leader != preferred && slices.Contains(partition.ISR, preferred) && !slices.Contains(p.inMaintenance, preferred)
}

func addLoad(loads map[int32]Load, replicas []int32, size show.Size, rate cluster.Traffic) {
	for i, id := range replicas {
		load := loads[id]
		load.Replicas, load.Bytes = load.Replicas+1, load.Bytes+size
		load.Traffic += show.Size(balance.Traffic(rate.In, rate.Out, len(replicas), i == 0))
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
func (p *Plan) Empty() bool {
	return len(p.Moves)+len(p.DirMoves)+len(p.Elections) == 0 && !p.OldThrottle
}
