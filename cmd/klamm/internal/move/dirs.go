package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/cmd/klamm/internal/move/balance"
)

// DirStep is a replica's move between the log dirs of one broker (KIP-113).
type DirStep struct {
	status.ID
	Broker  int32     `json:"broker"`
	From    string    `json:"from"`
	To      string    `json:"to"`
	Bytes   show.Size `json:"bytes"`
	Started bool      `json:"started"`
}

// DirLoad is the bytes in a log dir before and after.
type DirLoad struct {
	Broker int32     `json:"broker"`
	Dir    string    `json:"dir"`
	Before show.Size `json:"before"`
	After  show.Size `json:"after"`
}

// startedDirSteps lists the moves between dirs that are under way.
func startedDirSteps(disks cluster.Disks) []DirStep {
	steps := []DirStep{}
	for broker, disk := range disks {
		for id, future := range disk.Futures {
			if from, held := disk.Places[id]; held {
				steps = append(steps, DirStep{id, broker, from, future.Dir, show.Size(disk.Sizes[id]), true})
			}
		}
	}
	slices.SortFunc(steps, func(a, b DirStep) int { return cmp.Or(cmp.Compare(a.Broker, b.Broker), a.Compare(b.ID)) })
	return steps
}

// addDirSteps evens out the dirs of one broker, as they will be once the replicas are at their targets.
func (p *Plan) addDirSteps(broker int32, targets map[status.ID][]int32, disks cluster.Disks) error {
	disk := disks[broker]
	dirs := slices.DeleteFunc(slices.Clone(disk.Dirs), func(d cluster.Dir) bool { return d.Offline })
	if len(dirs) < 2 {
		return nil
	}
	slices.SortFunc(dirs, func(a, b cluster.Dir) int { return cmp.Compare(a.Path, b.Path) })
	var capacities []int64
	for _, dir := range dirs {
		capacities = append(capacities, dir.Total)
	}
	var ids []status.ID
	var replicas []balance.Replica
	before, after, needs := make([]show.Size, len(dirs)), make([]show.Size, len(dirs)), make([]show.Size, len(dirs))
	for _, partition := range p.basis.Partitions() {
		to, planned := targets[partition.ID]
		dir := slices.IndexFunc(dirs, func(d cluster.Dir) bool { return d.Path == disk.Places[partition.ID] })
		size, rate := max(0, disks.Size(partition)), p.basis.traffic[partition.ID]
		if planned && dir != balance.NoDir {
			before[dir] += show.Size(size)
		}
		// An assigned replica that is in none of these dirs is in one that is offline.
		if slices.Contains(to, broker) && (dir != balance.NoDir || !slices.Contains(partition.Replicas, broker)) {
			ids, replicas = append(ids, partition.ID), append(replicas, balance.Replica{Dir: dir, Size: size, Traffic: balance.Traffic(rate.In, rate.Out, 1, to[0] == broker)})
		}
	}
	for i, dir := range balance.Dirs(capacities, replicas) {
		step := DirStep{ID: ids[i], Broker: broker, From: disk.Places[ids[i]], To: dirs[dir].Path, Bytes: show.Size(replicas[i].Size)}
		switch after[dir] += step.Bytes; replicas[i].Dir {
		case dir:
			continue
		case balance.NoDir:
			p.arrivals = append(p.arrivals, step)
		default:
			p.DirMoves = append(p.DirMoves, step)
		}
		needs[dir] += step.Bytes
	}
	for i, dir := range dirs {
		if dir.Free >= 0 && needs[i] > show.Size(dir.Free) {
			return fmt.Errorf("log dir %s of broker %d would receive %v and has %v free", show.Text(dir.Path), broker, needs[i], show.Size(dir.Free))
		}
		p.Dirs = append(p.Dirs, DirLoad{broker, dir.Path, before[i], after[i]})
	}
	return nil
}

// moveBetweenDirs starts those steps. A broker remembers the dir for a replica that it does not have yet, and
// a step to the dir that a replica is in cancels its move.
func (r Runner) moveBetweenDirs(ctx context.Context, steps []DirStep) error {
	requests := map[int32]*kmsg.AlterReplicaLogDirsRequest{}
	for _, step := range steps {
		if requests[step.Broker] == nil {
			requests[step.Broker] = kmsg.NewPtrAlterReplicaLogDirsRequest()
		}
		request := requests[step.Broker]
		i := slices.IndexFunc(request.Dirs, func(d kmsg.AlterReplicaLogDirsRequestDir) bool { return d.Dir == step.To })
		if i < 0 {
			i, request.Dirs = len(request.Dirs), append(request.Dirs, kmsg.AlterReplicaLogDirsRequestDir{Dir: step.To})
		}
		dir := &request.Dirs[i]
		j := slices.IndexFunc(dir.Topics, func(t kmsg.AlterReplicaLogDirsRequestDirTopic) bool { return t.Topic == step.Topic })
		if j < 0 {
			j, dir.Topics = len(dir.Topics), append(dir.Topics, kmsg.AlterReplicaLogDirsRequestDirTopic{Topic: step.Topic})
		}
		dir.Topics[j].Partitions = append(dir.Topics[j].Partitions, step.Index)
	}
	for _, broker := range slices.Sorted(maps.Keys(requests)) {
		response, err := requests[broker].RequestWith(ctx, r.Client.Broker(int(broker)))
		if err != nil {
			return fmt.Errorf("moving replicas between the dirs of broker %d: %w", broker, err)
		}
		for _, t := range response.Topics {
			for _, result := range t.Partitions {
				if err := kerr.ErrorForCode(result.ErrorCode); err != nil && !errors.Is(err, kerr.ReplicaNotAvailable) {
					return fmt.Errorf("moving %s-%d between the dirs of broker %d: %w", t.Topic, result.Partition, broker, err)
				}
			}
		}
	}
	return nil
}

// addDirProgress counts a step on a broker that does not answer as unfinished.
func (p *Plan) addDirProgress(at *progress, disks cluster.Disks) {
	for _, step := range p.DirMoves {
		disk, answered := disks[step.Broker]
		at.moves, at.bytes = at.moves+1, at.bytes+int64(step.Bytes)
		if future, moving := disk.Futures[step.ID]; moving || !answered {
			at.copied += min(future.Size, int64(step.Bytes))
		} else {
			at.moved, at.copied = at.moved+1, at.copied+int64(step.Bytes)
		}
	}
}

func (r Runner) checkDirs(ctx context.Context, p *Plan, live []int32) error {
	if len(p.DirMoves) == 0 {
		return nil
	}
	disks, failures := cluster.ReadDisks(ctx, r.Client, live)
	for _, step := range p.DirMoves {
		if err := failures[step.Broker]; err != nil {
			return fmt.Errorf("broker %d does not describe its disks: %w", step.Broker, err)
		}
		if dir, held := disks[step.Broker].Places[step.ID]; held && dir != step.To {
			return fmt.Errorf("%s stayed in %s of broker %d: its move was cancelled or failed, as that broker's log says", step.ID, show.Text(dir), step.Broker)
		}
	}
	return nil
}
