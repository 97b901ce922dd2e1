package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
)

func allocateProducerIDsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.AllocateProducerIDs, maxVersion: 0, maxBytes: maxSmallRequestBytes,
		fromBroker: always,
		authorize:  onCluster(acl.ClusterAction, refuseAllocateProducerIDs),
		serve:      answer(p.Member.AllocateProducerIDs),
	}
}

func refuseAllocateProducerIDs(_ *kmsg.AllocateProducerIDsRequest, err error) *kmsg.AllocateProducerIDsResponse {
	return &kmsg.AllocateProducerIDsResponse{ErrorCode: errcode.Of(err)}
}
