package monitor

import (
	"context"

	"github.com/klamm/klamm/broker/cluster"
)

// Disks asks the brokers what 'klamm status' asks them. It returns the error of each one that failed.
func (m *Monitor) Disks(ctx context.Context, brokers []int32) (cluster.Disks, map[int32]error) {
	type answer struct {
		disk cluster.Disk
		err  error
	}
	answers, _ := fromEach(ctx, brokers, func(ctx context.Context, broker int32) (a answer, _ error) {
		a.disk, a.err = cluster.ReadDisk(ctx, m.Broker(broker))
		return a, nil
	})
	disks, failures := cluster.Disks{}, map[int32]error{}
	for i, broker := range brokers {
		if answers[i].err != nil {
			failures[broker] = answers[i].err
		} else {
			disks[broker] = answers[i].disk
		}
	}
	return disks, failures
}
