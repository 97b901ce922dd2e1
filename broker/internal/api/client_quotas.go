package api

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/quota"
)

func describeClientQuotasAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DescribeClientQuotas, maxVersion: 1, maxBytes: maxSmallRequestBytes,
		authorize: onCluster(acl.DescribeConfigs, refuseDescribeClientQuotas),
		serve:     answer(manageQuotas{p.Quotas}.describe),
	}
}

func alterClientQuotasAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.AlterClientQuotas, maxVersion: 1, maxBytes: maxDefaultRequestBytes,
		authorize: onCluster(acl.AlterConfigs, refuseAlterClientQuotas),
		serve:     answer(manageQuotas{p.Quotas}.alter),
	}
}

// manageQuotas serves DescribeClientQuotas and AlterClientQuotas.
type manageQuotas struct {
	quotas *quota.Quotas
}

func (h manageQuotas) describe(ctx context.Context, request *kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	found, err := h.quotas.Describe(ctx, request.Components, request.Strict)
	if err != nil {
		return refuseDescribeClientQuotas(request, err)
	}
	return &kmsg.DescribeClientQuotasResponse{Entries: each(found, func(d quota.Described) (out kmsg.DescribeClientQuotasResponseEntry) {
		for _, part := range d.Entity {
			out.Entity = append(out.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		for _, key := range slices.Sorted(maps.Keys(d.Values)) {
			out.Values = append(out.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key, Value: d.Values[key]})
		}
		return out
	})}
}

func (h manageQuotas) alter(ctx context.Context, request *kmsg.AlterClientQuotasRequest) *kmsg.AlterClientQuotasResponse {
	response := kmsg.NewPtrAlterClientQuotasResponse()
	for _, asked := range request.Entries {
		parts := each(asked.Entity, func(p kmsg.AlterClientQuotasRequestEntryEntity) quota.Part {
			return quota.Part{Type: p.Type, Name: p.Name}
		})
		response.Entries = append(response.Entries, alteredQuota(asked, h.quotas.Alter(ctx, parts, asked.Ops, request.ValidateOnly)))
	}
	return response
}

func refuseDescribeClientQuotas(_ *kmsg.DescribeClientQuotasRequest, err error) *kmsg.DescribeClientQuotasResponse {
	code, message := errcode.Explain(err)
	return &kmsg.DescribeClientQuotasResponse{ErrorCode: code, ErrorMessage: message}
}

func refuseAlterClientQuotas(request *kmsg.AlterClientQuotasRequest, err error) *kmsg.AlterClientQuotasResponse {
	return &kmsg.AlterClientQuotasResponse{Entries: each(request.Entries, func(e kmsg.AlterClientQuotasRequestEntry) kmsg.AlterClientQuotasResponseEntry {
		return alteredQuota(e, err)
	})}
}

func alteredQuota(asked kmsg.AlterClientQuotasRequestEntry, err error) (out kmsg.AlterClientQuotasResponseEntry) {
	out.ErrorCode, out.ErrorMessage = errcode.Explain(err)
	for _, part := range asked.Entity {
		out.Entity = append(out.Entity, kmsg.AlterClientQuotasResponseEntryEntity(part))
	}
	return out
}
