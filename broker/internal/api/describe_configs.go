package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/admin"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/settings"
)

func describeConfigsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DescribeConfigs, maxVersion: 4, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeDescribeConfigs),
		serve:     answer(describeConfigs{p.Configs}.serve),
	}
}

// maxDescribedSettings bounds a response, which is a thousand times the size of its request.
const maxDescribedSettings = 1_000_000

type describeConfigs struct {
	configs *admin.Configs
}

func (h describeConfigs) serve(ctx context.Context, request *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	response := kmsg.NewPtrDescribeConfigsResponse()
	described := 0
	for _, asked := range request.Resources {
		out := kmsg.DescribeConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		var entries []settings.Entry
		var err error
		if described < maxDescribedSettings {
			entries, err = h.configs.Describe(ctx, admin.Resource{Type: asked.ResourceType, Name: asked.ResourceName})
		} else {
			err = errcode.New(kerr.InvalidRequest, "one request describes at most %d settings", maxDescribedSettings)
		}
		described += len(entries)
		out.ErrorCode, out.ErrorMessage = errcode.Explain(err)
		for _, entry := range entries {
			if len(asked.ConfigNames) == 0 || slices.Contains(asked.ConfigNames, entry.Name) {
				out.Configs = append(out.Configs, describeEntry(request, entry))
			}
		}
		response.Resources = append(response.Resources, out)
	}
	return response
}

func describeEntry(request *kmsg.DescribeConfigsRequest, e settings.Entry) kmsg.DescribeConfigsResponseResourceConfig {
	out := kmsg.DescribeConfigsResponseResourceConfig{
		Name: e.Name, Value: e.Value, ReadOnly: e.ReadOnly, IsSensitive: e.Sensitive, ConfigType: e.Type,
		Source: e.Source, IsDefault: e.Source == kmsg.ConfigSourceDefaultConfig,
	}
	if request.IncludeDocumentation || e.Source == kmsg.ConfigSourceDynamicBrokerLoggerConfig { // a logger's is empty, never null
		out.Documentation = new(e.Help)
	}
	if request.IncludeSynonyms {
		for _, s := range e.Synonyms {
			out.ConfigSynonyms = append(out.ConfigSynonyms, kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{Name: s.Name, Value: s.Value, Source: s.Source})
		}
	}
	return out
}

func authorizeDescribeConfigs(caller acl.Caller, request *kmsg.DescribeConfigsRequest, serve func() *kmsg.DescribeConfigsResponse) *kmsg.DescribeConfigsResponse {
	denied := removeUnauthorized(&request.Resources, func(r kmsg.DescribeConfigsRequestResource) bool {
		return caller.May(acl.DescribeConfigs, configsOf(r.ResourceType, r.ResourceName))
	})
	response := serve()
	for _, r := range denied {
		out := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		out.ErrorCode, out.ErrorMessage = errcode.Explain(errDenied(acl.DescribeConfigs, configsOf(r.ResourceType, r.ResourceName).Type))
		response.Resources = append(response.Resources, out)
	}
	return response
}

// configsOf returns the resource whose ACLs cover some settings. All but a topic's and a group's are the cluster's.
func configsOf(kind kmsg.ConfigResourceType, name string) acl.Resource {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return acl.Topic(name)
	case kmsg.ConfigResourceTypeGroupConfig:
		return acl.Group(name)
	}
	return acl.Cluster
}
