package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/coordinator/sched"

	"github.com/klamm/klamm/broker/status"
)

// Runner executes plans.
type Runner struct {
	Client *kgo.Client
	// Timeout bounds each wait except the one for data to be copied.
	Timeout time.Duration
	Bar     *Bar
}

// Run executes a plan. It returns once the replicas have moved, the throttle is removed and the
// preferred leaders are elected.
func (r Runner) Run(ctx context.Context, p *Plan) error {
	switch now, err := readState(ctx, r.Client); {
	case err != nil:
		return err
	case !now.sameTargets(p.basis):
		return errors.New("the cluster has changed since the plan was made, and nothing was moved; run the command again")
	}
	if err := r.setThrottle(ctx, p.throttle()); err != nil {
		return err
	}
	targets := map[status.ID][]int32{}
	for _, step := range p.Moves {
		if !step.Started {
			targets[step.ID] = step.To
		}
	}
	err := r.moveBetweenDirs(ctx, slices.DeleteFunc(slices.Concat(p.arrivals, p.DirMoves), func(s DirStep) bool { return s.Started }))
	if err == nil {
		err = r.reassign(ctx, targets)
	}
	if err != nil {
		return fmt.Errorf("%w\nOther moves may have started. Run the command again, or with --cancel", err)
	}
	if err := r.awaitMoves(ctx, p); err != nil {
		return err
	}
	if err := r.setThrottle(ctx, nil); err != nil {
		return err
	}
	if err := cluster.Await(ctx, r.Timeout, func() error { return r.checkResult(ctx, p) }); err != nil {
		return err
	}
	return cluster.Await(ctx, r.Timeout, func() error { return r.elect(ctx, p) })
}

// Cancel cancels every move under way, removes the throttle, and returns how many there were. A dry run
// only counts them.
func (r Runner) Cancel(ctx context.Context, dryRun bool) (int, error) {
	moves, err := cluster.ReadMoves(ctx, r.Client)
	if err != nil {
		return 0, err
	}
	targets := map[status.ID][]int32{}
	for id := range moves {
		targets[id] = nil
	}
	live, err := cluster.LiveBrokers(ctx, r.Client)
	if err != nil {
		return 0, err
	}
	disks, _ := cluster.ReadDisks(ctx, r.Client, live) // a broker that does not answer fails the next step
	back := startedDirSteps(disks)
	for i := range back {
		back[i].To = back[i].From
	}
	if dryRun {
		return len(moves) + len(back), nil
	}
	if err := errors.Join(r.reassign(ctx, targets), r.moveBetweenDirs(ctx, back)); err != nil {
		return 0, err
	}
	return len(moves) + len(back), r.setThrottle(ctx, nil)
}

// reassign starts reassignments. A nil target cancels one.
func (r Runner) reassign(ctx context.Context, targets map[status.ID][]int32) error {
	var request kadm.AlterPartitionAssignmentsReq
	for id, replicas := range targets {
		request.Assign(id.Topic, id.Index, replicas)
	}
	results, err := kadm.NewClient(r.Client).AlterPartitionAssignments(ctx, request)
	if err != nil {
		return fmt.Errorf("reassigning: %w", err)
	}
	for _, result := range results.Sorted() {
		if result.Err != nil && !errors.Is(result.Err, kerr.NoReassignmentInProgress) {
			return fmt.Errorf("reassigning %s-%d: %w", result.Topic, result.Partition, cluster.WithMessage(result.Err, result.ErrMessage))
		}
	}
	return nil
}

// awaitMoves waits until no move is left. It keeps polling through errors, since reassignments
// survive a failover.
func (r Runner) awaitMoves(ctx context.Context, p *Plan) error {
	if len(p.Moves)+len(p.DirMoves) == 0 {
		return nil
	}
	defer r.Bar.end()
	for delay := 100 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		now, err := readState(ctx, r.Client)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			r.Bar.showError(err)
		default:
			disks, _ := cluster.ReadDisks(ctx, r.Client, now.BrokerIDs())
			at := p.progress(now, disks)
			r.Bar.draw(at)
			if len(now.started) == 0 && at.moved == at.moves {
				return nil
			}
		}
		if !sched.Sleep(ctx, delay) {
			return ctx.Err()
		}
	}
}

func (p *Plan) progress(now state, disks cluster.Disks) progress {
	at := progress{moves: len(p.Moves)}
	for _, step := range p.Moves {
		partition, _ := now.Partition(step.ID)
		_, moving := now.started[step.ID]
		if !moving {
			at.moved++
		}
		size := max(0, disks.Size(partition))
		for _, id := range cluster.Without(step.To, step.From) {
			at.bytes += size
			if moving {
				at.copied += disks[id].Sizes[step.ID]
			} else {
				at.copied += size
			}
		}
	}
	p.addDirProgress(&at, disks)
	return at
}

// checkResult verifies the final assignment, since someone may have cancelled or changed a
// reassignment.
func (r Runner) checkResult(ctx context.Context, p *Plan) error {
	snapshot, err := cluster.Read(ctx, r.Client)
	if err != nil {
		return err
	}
	for _, step := range p.Moves {
		if now, exists := snapshot.Partition(step.ID); exists && !slices.Equal(now.Replicas, step.To) {
			return fmt.Errorf("%s ended on brokers %v, not %v: its move was cancelled or changed; run the command again", step.ID, now.Replicas, step.To)
		}
	}
	for _, partition := range snapshot.Partitions() {
		if len(cluster.Without(partition.Replicas, p.goal.Leaving)) < len(partition.Replicas) {
			return fmt.Errorf("%s was placed on a leaving broker meanwhile; run the command again", partition.ID)
		}
	}
	return r.checkDirs(ctx, p, snapshot.BrokerIDs())
}

// elect passes once each partition of the plan is led by its first replica, if that is in sync.
func (r Runner) elect(ctx context.Context, p *Plan) error {
	snapshot, err := cluster.Read(ctx, r.Client)
	if err != nil {
		return err
	}
	ids := slices.Clone(p.Elections)
	for _, step := range p.Moves {
		ids = append(ids, step.ID)
	}
	var notPreferred kadm.TopicsSet
	for _, id := range ids {
		if now, exists := snapshot.Partition(id); exists && p.awaitsElection(now) {
			notPreferred.Add(id.Topic, id.Index)
		}
	}
	if len(notPreferred) == 0 {
		return nil
	}
	if _, err := kadm.NewClient(r.Client).ElectLeaders(ctx, kadm.ElectPreferredReplica, notPreferred); err != nil {
		return fmt.Errorf("electing leaders: %w", err)
	}
	return fmt.Errorf("the replicas are in place, but some leaders of %s did not change; run the command again", notPreferred.Topics()[0])
}
