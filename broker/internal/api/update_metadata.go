package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
)

func updateMetadataAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.UpdateMetadata, maxVersion: 8, maxBytes: maxLargeRequestBytes,
		fromBroker:   always,
		clusterState: true,
		authorize:    onCluster(acl.ClusterAction, refuseUpdateMetadata),
		serve:        atOnce(p.Replicas.UpdateMetadata),
	}
}

func refuseUpdateMetadata(_ *kmsg.UpdateMetadataRequest, err error) *kmsg.UpdateMetadataResponse {
	return &kmsg.UpdateMetadataResponse{ErrorCode: errcode.Of(err)}
}
