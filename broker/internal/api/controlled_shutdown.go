package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
)

func controlledShutdownAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.ControlledShutdown, maxVersion: 3, maxBytes: maxSmallRequestBytes,
		fromBroker: always,
		authorize:  onCluster(acl.ClusterAction, refuseControlledShutdown),
		serve:      answer(p.Member.ControlledShutdown),
	}
}

func refuseControlledShutdown(_ *kmsg.ControlledShutdownRequest, err error) *kmsg.ControlledShutdownResponse {
	return &kmsg.ControlledShutdownResponse{ErrorCode: errcode.Of(err)}
}
