package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
)

func alterPartitionAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.AlterPartition, maxVersion: 3, maxBytes: maxLargeRequestBytes,
		fromBroker:   always,
		clusterState: true,
		authorize:    onCluster(acl.ClusterAction, refuseAlterPartition),
		serve:        answer(p.Member.AlterPartition),
	}
}

func refuseAlterPartition(_ *kmsg.AlterPartitionRequest, err error) *kmsg.AlterPartitionResponse {
	return &kmsg.AlterPartitionResponse{ErrorCode: errcode.Of(err)}
}
