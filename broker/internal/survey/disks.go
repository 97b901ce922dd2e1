package survey

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/log"
)

// Disks returns the log dirs of each of the brokers, nil for one that did not answer.
func (s *Survey) Disks(ctx context.Context, brokers []int32) ([][]log.DirInfo, error) {
	return fromEach(ctx, brokers, func(ctx context.Context, broker int32) ([]log.DirInfo, error) {
		if broker == s.BrokerID {
			return s.Logs.Dirs(), nil
		}
		response, err := ask[*kmsg.DescribeLogDirsResponse](ctx, s, broker, &kmsg.DescribeLogDirsRequest{Version: 4})
		if err != nil {
			return nil, err
		}
		var dirs []log.DirInfo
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
			dirs = append(dirs, dir)
		}
		return dirs, kerr.ErrorForCode(response.ErrorCode)
	})
}
