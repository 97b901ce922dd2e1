package monitor

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

// Disk is what one broker stores.
type Disk struct {
	Dirs   []log.DirInfo
	Damage damage.Report
}

// Disks returns each broker's Disk, in order. It is empty for a broker that did not answer.
func (m *Monitor) Disks(ctx context.Context, brokers []int32) ([]Disk, error) {
	return fromEach(ctx, brokers, func(ctx context.Context, broker int32) (disk Disk, _ error) {
		if broker == m.BrokerID {
			return Disk{m.Logs.Dirs(), m.Damage()}, nil
		}
		request := &kmsg.DescribeLogDirsRequest{Version: 4}
		tagged.DamageReport.Set(&request.UnknownTags)
		response, err := send[*kmsg.DescribeLogDirsResponse](ctx, m, broker, request)
		if err != nil {
			return disk, err
		}
		if report := tagged.JSON[damage.Report](tagged.DamageReport, &response.UnknownTags); report != nil {
			disk.Damage = *report
		}
		for _, d := range response.Dirs {
			dir := log.DirInfo{Path: d.Dir, Err: kerr.ErrorForCode(d.ErrorCode), TotalBytes: d.TotalBytes, UsableBytes: d.UsableBytes}
			for _, topic := range d.Topics {
				for _, p := range topic.Partitions {
					dir.Replicas = append(dir.Replicas, log.ReplicaInfo{
						TopicPartition: log.TopicPartition{Topic: topic.Topic, Partition: p.Partition},
						Size:           p.Size, Future: p.IsFuture, OffsetLag: p.OffsetLag,
					})
				}
			}
			disk.Dirs = append(disk.Dirs, dir)
		}
		return disk, kerr.ErrorForCode(response.ErrorCode)
	})
}
