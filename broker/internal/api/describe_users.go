package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
)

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
