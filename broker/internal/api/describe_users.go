package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
)

// kafka-configs asks for the quotas and credentials in force, and klamm has none.

func describeClientQuotas(request *kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	response := kmsg.NewPtrDescribeClientQuotasResponse()
	err := checkQuotaFilter(request.Components)
	if response.ErrorCode, response.ErrorMessage = errcode.Explain(err); err == nil {
		response.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	}
	return response
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	seen := map[string]bool{}
	for _, c := range components {
		switch kind := c.EntityType; {
		case kind == "" || seen[kind]:
			return errcode.New(kerr.InvalidRequest, "the filter's entity type %q is empty or repeated", kind)
		case kind != "user" && kind != "client-id" && kind != "ip":
			return errcode.New(kerr.UnsupportedVersion, "there is no entity type %q", kind)
		}
		seen[c.EntityType] = true
	}
	if seen["ip"] && len(seen) > 1 {
		return errcode.New(kerr.InvalidRequest, "a filter for ip cannot name a user or a client too")
	}
	return nil
}

func describeUserSCRAMCredentials(request *kmsg.DescribeUserSCRAMCredentialsRequest) *kmsg.DescribeUserSCRAMCredentialsResponse {
	response := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
	name := func(u kmsg.DescribeUserSCRAMCredentialsRequestUser) string { return u.Name }
	twice := repeated(request.Users, name)
	for _, user := range distinct(request.Users, name) {
		err := errcode.New(kerr.ResourceNotFound, "the user has no credentials")
		if twice[user.Name] && user.Name != "" {
			err = errcode.New(kerr.DuplicateResource, "the request names this user twice")
		}
		out := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name}
		out.ErrorCode, out.ErrorMessage = errcode.Explain(err)
		response.Results = append(response.Results, out)
	}
	return response
}
