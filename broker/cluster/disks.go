package cluster

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/tagged"

	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/coordinator/maintenance"
	"github.com/klamm/klamm/coordinator/trouble"
)

// Dir is a log dir. Total and Free are those of its volume, and negative if unknown.
type Dir struct {
	Path        string
	Total, Free int64
	// A Stalled dir is also Offline, but only until its disk responds again.
	Offline, Stalled bool
}

// UsedPercent is -1 if unknown.
func (d Dir) UsedPercent() int {
	if d.Total <= 0 || d.Free < 0 {
		return -1
	}
	return int(100 * float64(d.Total-d.Free) / float64(d.Total))
}

// Disk is what one broker stores.
type Disk struct {
	Dirs  []Dir
	Sizes map[status.ID]int64
	// Places has each replica's log dir, and Futures the dir that it is being moved to, if any.
	Places  map[status.ID]string
	Futures map[status.ID]Future
	// Maintenance is nil from a broker that knows no such thing.
	Maintenance *maintenance.Report
	// ZooKeeper is the broker's view of ZooKeeper, from the same response. It is nil for a broker that
	// does not send it.
	ZooKeeper *rewind.Health
	// Damage is nil from a broker that keeps no record of it.
	Damage *damage.Report
	// Features is nil from a broker that has none.
	Features *feature.Report
	// Logins is nil from a broker that does not report its trouble with them.
	Logins *trouble.Report
	// Certificates is nil from a broker that does not report them.
	Certificates []security.Expiry
}

// Future is a copy of a replica that is being made in another log dir (KIP-113).
type Future struct {
	Dir  string
	Size int64
}

// Disks are by broker.
type Disks map[int32]Disk

// ReadDisks sends DescribeLogDirs to those brokers. It returns the error of each one that failed.
func ReadDisks(ctx context.Context, client *kgo.Client, brokers []int32) (Disks, map[int32]error) {
	return AskEach(client, brokers, func(_ int32, broker kmsg.Requestor) (Disk, error) { return ReadDisk(ctx, broker) })
}

// ReadDisk sends DescribeLogDirs to one broker.
func ReadDisk(ctx context.Context, broker kmsg.Requestor) (Disk, error) {
	request := kmsg.NewPtrDescribeLogDirsRequest()
	rewind.SetHealth(&request.UnknownTags, rewind.Health{})
	tagged.DamageReport.Set(&request.UnknownTags)
	tagged.MaintenanceReport.Set(&request.UnknownTags)
	tagged.FeatureReport.Set(&request.UnknownTags)
	tagged.Certificates.Set(&request.UnknownTags)
	tagged.LoginTrouble.Set(&request.UnknownTags)
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return Disk{}, err
	}
	disk := Disk{Sizes: map[status.ID]int64{}, ZooKeeper: rewind.HealthOf(&response.UnknownTags)}
	disk.Places, disk.Futures = map[status.ID]string{}, map[status.ID]Future{}
	disk.Maintenance = tagged.JSON[maintenance.Report](tagged.MaintenanceReport, &response.UnknownTags)
	disk.Damage = tagged.JSON[damage.Report](tagged.DamageReport, &response.UnknownTags)
	disk.Logins = tagged.JSON[trouble.Report](tagged.LoginTrouble, &response.UnknownTags)
	disk.Features = tagged.JSON[feature.Report](tagged.FeatureReport, &response.UnknownTags)
	if listed := tagged.JSON[[]security.Expiry](tagged.Certificates, &response.UnknownTags); listed != nil {
		disk.Certificates = *listed
	}
	for _, dir := range response.Dirs {
		stalled := disk.Damage != nil && slices.Contains(disk.Damage.StalledDirs, dir.Dir)
		disk.Dirs = append(disk.Dirs, Dir{dir.Dir, dir.TotalBytes, dir.UsableBytes, dir.ErrorCode != 0, stalled})
		for _, t := range dir.Topics {
			for _, p := range t.Partitions {
				if id := (status.ID{Topic: t.Topic, Index: p.Partition}); p.IsFuture {
					disk.Futures[id] = Future{dir.Dir, p.Size}
				} else {
					disk.Sizes[id], disk.Places[id] = p.Size, dir.Dir
				}
			}
		}
	}
	return disk, kerr.ErrorForCode(response.ErrorCode)
}

// InMaintenance lists the brokers that the controller keeps leadership away from.
func (d Disks) InMaintenance(controller int32) []int32 {
	if report := d[controller].Maintenance; report != nil {
		return report.Brokers
	}
	return nil
}

// Size is that of a partition's largest replica, or -1 if none reported.
func (d Disks) Size(p Partition) int64 {
	largest := int64(-1)
	for _, broker := range p.Replicas {
		if size, found := d[broker].Sizes[p.ID]; found {
			largest = max(largest, size)
		}
	}
	return largest
}
