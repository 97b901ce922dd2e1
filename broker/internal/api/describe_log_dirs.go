package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/internal/accounting"
	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/coordinator/trouble"
	"github.com/klamm/klamm/log"
)

func describeLogDirsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DescribeLogDirs, maxVersion: 4, maxBytes: maxDefaultRequestBytes,
		charge:    chargeFullTime,
		authorize: onCluster(acl.Describe, refuseDescribeLogDirs),
		serve:     withCall(describeLogDirs{p.Logs, p.Replicas, p.Member, p.ZooKeeperHealth, p.Healer.Report, p.Clients, p.Certificates, p.LoginTrouble, p.featureReport}.serve),
	}
}

type describeLogDirs struct {
	logs            *log.Manager
	replicas        *replica.Manager
	member          *coordinator.Membership
	zooKeeperHealth func(context.Context) rewind.Health
	damage          func() damage.Report
	clients         *accounting.Ledger
	certificates    func() []security.Expiry
	loginTrouble    func() trouble.Report
	features        func() feature.Report
}

func (h describeLogDirs) serve(ctx context.Context, call *server.Call, request *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	asked := map[log.TopicPartition]bool{}
	for _, topic := range request.Topics {
		for _, index := range topic.Partitions {
			asked[log.TopicPartition{Topic: topic.Topic, Partition: index}] = true
		}
	}
	response := kmsg.NewPtrDescribeLogDirsResponse()
	if rewind.HealthOf(&request.UnknownTags) != nil { // klamm status asks
		rewind.SetHealth(&response.UnknownTags, h.zooKeeperHealth(ctx))
	}
	if tagged.DamageReport.IsSet(&request.UnknownTags) {
		tagged.DamageReport.SetJSON(&response.UnknownTags, h.damage())
	}
	if tagged.ClientsReport.IsSet(&request.UnknownTags) {
		tagged.ClientsReport.SetJSON(&response.UnknownTags, h.clients.Report())
	}
	if tagged.Certificates.IsSet(&request.UnknownTags) {
		tagged.Certificates.SetJSON(&response.UnknownTags, h.certificates())
	}
	if tagged.LoginTrouble.IsSet(&request.UnknownTags) {
		report := h.loginTrouble()
		report.Listener = call.Listener
		tagged.LoginTrouble.SetJSON(&response.UnknownTags, report)
	}
	if tagged.FeatureReport.IsSet(&request.UnknownTags) {
		tagged.FeatureReport.SetJSON(&response.UnknownTags, h.features())
	}
	if tagged.MaintenanceReport.IsSet(&request.UnknownTags) {
		tagged.MaintenanceReport.SetJSON(&response.UnknownTags, h.member.Maintenance())
	}
	if tagged.Carried.IsSet(&request.UnknownTags) {
		tagged.Carried.SetJSON(&response.UnknownTags, h.carried())
	}
	for _, dir := range h.logs.Dirs() {
		out := kmsg.DescribeLogDirsResponseDir{ErrorCode: errcode.Of(dir.Err), Dir: dir.Path, TotalBytes: dir.TotalBytes, UsableBytes: dir.UsableBytes}
		places := map[string]int{}
		for _, replica := range dir.Replicas {
			if request.Topics != nil && !asked[replica.TopicPartition] {
				continue
			}
			i, listed := places[replica.Topic]
			if !listed {
				i, places[replica.Topic] = len(out.Topics), len(out.Topics)
				out.Topics = append(out.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: replica.Topic})
			}
			out.Topics[i].Partitions = append(out.Topics[i].Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{
				Partition: replica.Partition, Size: replica.Size, OffsetLag: replica.OffsetLag, IsFuture: replica.Future,
			})
		}
		response.Dirs = append(response.Dirs, out)
	}
	return response
}

func (h describeLogDirs) carried() []status.Carried {
	used := []status.Carried{}
	for _, p := range h.replicas.All() {
		if produced, consumed := p.Carried(); produced+consumed > 0 {
			used = append(used, status.Carried{ID: status.ID{Topic: p.ID().Topic, Index: p.ID().Partition}, Produced: produced, Consumed: consumed})
		}
	}
	return used
}

func refuseDescribeLogDirs(_ *kmsg.DescribeLogDirsRequest, err error) *kmsg.DescribeLogDirsResponse {
	return &kmsg.DescribeLogDirsResponse{ErrorCode: errcode.Of(err)}
}
