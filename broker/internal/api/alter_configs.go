package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/admin"
	"github.com/klamm/klamm/broker/internal/errcode"
)

func alterConfigsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.AlterConfigs, maxVersion: 2, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeAlterConfigs),
		serve:     answer(alterConfigs{p.Configs}.replace),
	}
}

func incrementalAlterConfigsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.IncrementalAlterConfigs, maxVersion: 1, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeIncrementalAlterConfigs),
		serve:     answer(alterConfigs{p.Configs}.edit),
	}
}

// alterConfigs serves AlterConfigs, which replaces a resource's dynamic settings, and
// IncrementalAlterConfigs (KIP-339), which edits them.
type alterConfigs struct {
	configs *admin.Configs
}

type alteration struct {
	resource admin.Resource
	changes  []admin.Change
}

func (h alterConfigs) replace(ctx context.Context, request *kmsg.AlterConfigsRequest) *kmsg.AlterConfigsResponse {
	alterations := make([]alteration, len(request.Resources))
	for i, asked := range request.Resources {
		alterations[i].resource = admin.Resource{Type: asked.ResourceType, Name: asked.ResourceName}
		for _, config := range asked.Configs {
			alterations[i].changes = append(alterations[i].changes, admin.Change{Name: config.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: config.Value})
		}
	}
	return &kmsg.AlterConfigsResponse{Resources: h.apply(ctx, alterations, true, request.ValidateOnly)}
}

func (h alterConfigs) edit(ctx context.Context, request *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
	alterations := make([]alteration, len(request.Resources))
	for i, asked := range request.Resources {
		alterations[i].resource = admin.Resource{Type: asked.ResourceType, Name: asked.ResourceName}
		for _, config := range asked.Configs {
			alterations[i].changes = append(alterations[i].changes, admin.Change{Name: config.Name, Op: config.Op, Value: config.Value})
		}
	}
	response := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for _, out := range h.apply(ctx, alterations, false, request.ValidateOnly) {
		response.Resources = append(response.Resources, kmsg.IncrementalAlterConfigsResponseResource(out))
	}
	return response
}

func (h alterConfigs) apply(ctx context.Context, alterations []alteration, replace, validateOnly bool) []kmsg.AlterConfigsResponseResource {
	twice := repeated(alterations, func(a alteration) admin.Resource { return a.resource })
	outs := make([]kmsg.AlterConfigsResponseResource, len(alterations))
	for i, a := range alterations {
		var err error
		if twice[a.resource] {
			err = errcode.New(kerr.InvalidRequest, "the request names this resource twice")
		} else {
			err = h.configs.Alter(ctx, a.resource, a.changes, replace, validateOnly)
		}
		outs[i].ResourceType, outs[i].ResourceName = a.resource.Type, a.resource.Name
		outs[i].ErrorCode, outs[i].ErrorMessage = errcode.Explain(err)
	}
	return outs
}

func authorizeAlterConfigs(caller acl.Caller, request *kmsg.AlterConfigsRequest, serve func() *kmsg.AlterConfigsResponse) *kmsg.AlterConfigsResponse {
	denied := removeUnauthorized(&request.Resources, func(r kmsg.AlterConfigsRequestResource) bool {
		return caller.May(acl.AlterConfigs, configsOf(r.ResourceType, r.ResourceName))
	})
	response := serve()
	for _, r := range denied {
		response.Resources = append(response.Resources, deniedAlteration(r.ResourceType, r.ResourceName))
	}
	return response
}

func authorizeIncrementalAlterConfigs(caller acl.Caller, request *kmsg.IncrementalAlterConfigsRequest, serve func() *kmsg.IncrementalAlterConfigsResponse) *kmsg.IncrementalAlterConfigsResponse {
	denied := removeUnauthorized(&request.Resources, func(r kmsg.IncrementalAlterConfigsRequestResource) bool {
		return caller.May(acl.AlterConfigs, configsOf(r.ResourceType, r.ResourceName))
	})
	response := serve()
	for _, r := range denied {
		response.Resources = append(response.Resources, kmsg.IncrementalAlterConfigsResponseResource(deniedAlteration(r.ResourceType, r.ResourceName)))
	}
	return response
}

func deniedAlteration(kind kmsg.ConfigResourceType, name string) kmsg.AlterConfigsResponseResource {
	out := kmsg.AlterConfigsResponseResource{ResourceType: kind, ResourceName: name}
	out.ErrorCode, out.ErrorMessage = errcode.Explain(errDenied(acl.AlterConfigs, configsOf(kind, name).Type))
	return out
}
