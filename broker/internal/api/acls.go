package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
)

func describeACLsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DescribeACLs, maxVersion: 3, maxBytes: maxSmallRequestBytes,
		charge:    chargeFullTime,
		authorize: onCluster(acl.Describe, refuseDescribeACLs),
		serve:     atOnce(manageACLs{p.ACLs}.describe),
	}
}

func createACLsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.CreateACLs, maxVersion: 3, maxBytes: maxDefaultRequestBytes,
		authorize: onCluster(acl.Alter, refuseCreateACLs),
		serve:     answer(manageACLs{p.ACLs}.create),
	}
}

func deleteACLsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DeleteACLs, maxVersion: 3, maxBytes: maxDefaultRequestBytes,
		authorize: onCluster(acl.Alter, refuseDeleteACLs),
		serve:     answer(manageACLs{p.ACLs}.delete),
	}
}

// errNoAuthorizer is how Kafka says that it has none. MirrorMaker relies on it.
var errNoAuthorizer = errcode.New(kerr.SecurityDisabled, "this broker has no authorizer: authorizer.class.name is not set")

// manageACLs serves DescribeAcls, CreateAcls and DeleteAcls.
type manageACLs struct {
	acls *acl.Authorizer
}

func (h manageACLs) describe(request *kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	if h.acls == nil {
		return refuseDescribeACLs(request, errNoAuthorizer)
	}
	found, err := h.acls.List(acl.Filter{
		ResourceType: request.ResourceType, ResourceName: request.ResourceName, ResourcePatternType: request.ResourcePatternType,
		Principal: request.Principal, Host: request.Host, Operation: request.Operation, PermissionType: request.PermissionType,
	})
	if err != nil {
		return refuseDescribeACLs(request, err)
	}
	response := kmsg.NewPtrDescribeACLsResponse()
	for _, f := range found {
		out := kmsg.DescribeACLsResponseResource{ResourceType: f.Resource.Type, ResourceName: f.Resource.Name, ResourcePatternType: acl.Pattern(f.Resource)}
		for _, a := range f.ACLs {
			out.ACLs = append(out.ACLs, kmsg.DescribeACLsResponseResourceACL{Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission})
		}
		response.Resources = append(response.Resources, out)
	}
	return response
}

func (h manageACLs) create(ctx context.Context, request *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	if h.acls == nil {
		return refuseCreateACLs(request, errNoAuthorizer)
	}
	response := &kmsg.CreateACLsResponse{Results: make([]kmsg.CreateACLsResponseResult, len(request.Creations))}
	for i, err := range h.acls.Add(ctx, request.Creations) {
		response.Results[i].ErrorCode, response.Results[i].ErrorMessage = errcode.Explain(err)
	}
	return response
}

func (h manageACLs) delete(ctx context.Context, request *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	if h.acls == nil {
		return refuseDeleteACLs(request, errNoAuthorizer)
	}
	filters := each(request.Filters, func(f kmsg.DeleteACLsRequestFilter) acl.Filter { return acl.Filter(f) })
	response := kmsg.NewPtrDeleteACLsResponse()
	for _, removal := range h.acls.Remove(ctx, filters) {
		var out kmsg.DeleteACLsResponseResult
		out.ErrorCode, out.ErrorMessage = errcode.Explain(removal.Err)
		for _, m := range removal.Matched {
			code, message := errcode.Explain(m.Err)
			out.MatchingACLs = append(out.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ErrorCode: code, ErrorMessage: message, ResourceType: m.Resource.Type, ResourceName: m.Resource.Name, ResourcePatternType: acl.Pattern(m.Resource),
				Principal: m.Principal, Host: m.Host, Operation: m.Operation, PermissionType: m.Permission,
			})
		}
		response.Results = append(response.Results, out)
	}
	return response
}

func refuseDescribeACLs(_ *kmsg.DescribeACLsRequest, err error) *kmsg.DescribeACLsResponse {
	code, message := errcode.Explain(err)
	return &kmsg.DescribeACLsResponse{ErrorCode: code, ErrorMessage: message}
}

func refuseCreateACLs(request *kmsg.CreateACLsRequest, err error) *kmsg.CreateACLsResponse {
	code, message := errcode.Explain(err)
	refusal := []kmsg.CreateACLsResponseResult{{ErrorCode: code, ErrorMessage: message}}
	return &kmsg.CreateACLsResponse{Results: slices.Repeat(refusal, len(request.Creations))}
}

func refuseDeleteACLs(request *kmsg.DeleteACLsRequest, err error) *kmsg.DeleteACLsResponse {
	code, message := errcode.Explain(err)
	refusal := []kmsg.DeleteACLsResponseResult{{ErrorCode: code, ErrorMessage: message}}
	return &kmsg.DeleteACLsResponse{Results: slices.Repeat(refusal, len(request.Filters))}
}
