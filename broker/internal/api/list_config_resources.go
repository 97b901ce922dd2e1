package api

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/admin"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
)

func listConfigResourcesAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.ListConfigResources, maxVersion: 1, maxBytes: maxSmallRequestBytes,
		authorize: onCluster(acl.DescribeConfigs, func(_ *kmsg.ListConfigResourcesRequest, err error) *kmsg.ListConfigResourcesResponse {
			return &kmsg.ListConfigResourcesResponse{ErrorCode: errcode.Kafka(err).Code}
		}),
		serve: answer(listConfigResources{p.Metadata, p.Configs}.serve),
	}
}

// listConfigResources is how kafka-configs finds the groups that have a config (KIP-1142). Version 0
// lists only subscriptions to client metrics, of which klamm has none.
type listConfigResources struct {
	metadata *metadata.Cache
	configs  *admin.Configs
}

var configResourceTypes = []int8{
	int8(kmsg.ConfigResourceTypeTopic), int8(kmsg.ConfigResourceTypeBroker), int8(kmsg.ConfigResourceTypeBrokerLogger),
	int8(kmsg.ConfigResourceTypeClientMetrics), int8(kmsg.ConfigResourceTypeGroupConfig),
}

func (h listConfigResources) serve(ctx context.Context, request *kmsg.ListConfigResourcesRequest) *kmsg.ListConfigResourcesResponse {
	response := kmsg.NewPtrListConfigResourcesResponse()
	if request.Version == 0 {
		return response
	}
	if slices.ContainsFunc(request.ResourceTypes, func(kind int8) bool { return !slices.Contains(configResourceTypes, kind) }) {
		response.ErrorCode = kerr.UnsupportedVersion.Code
		return response
	}
	for _, kind := range configResourceTypes {
		if len(request.ResourceTypes) > 0 && !slices.Contains(request.ResourceTypes, kind) {
			continue
		}
		for _, name := range h.names(ctx, kmsg.ConfigResourceType(kind)) {
			response.ConfigResources = append(response.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: kind})
		}
	}
	return response
}

func (h listConfigResources) names(ctx context.Context, kind kmsg.ConfigResourceType) []string {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return each(clusterImage(ctx, h.metadata).Topics(), func(t *metadata.Topic) string { return t.Name })
	case kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger:
		return each(clusterImage(ctx, h.metadata).Brokers, func(b metadata.Broker) string { return strconv.Itoa(int(b.ID)) })
	case kmsg.ConfigResourceTypeGroupConfig:
		return h.configs.ConfiguredGroups(ctx)
	}
	return nil
}
