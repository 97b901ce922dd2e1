package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
)

// errNoAuthorizer is how Kafka says that it has none. MirrorMaker relies on it.
var errNoAuthorizer = errcode.New(kerr.SecurityDisabled, "this broker has no authorizer")

func describeACLs(*kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	code, message := errcode.Explain(errNoAuthorizer)
	return &kmsg.DescribeACLsResponse{ErrorCode: code, ErrorMessage: message}
}

func createACLs(request *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	code, message := errcode.Explain(errNoAuthorizer)
	refusal := []kmsg.CreateACLsResponseResult{{ErrorCode: code, ErrorMessage: message}}
	return &kmsg.CreateACLsResponse{Results: slices.Repeat(refusal, len(request.Creations))}
}

func deleteACLs(request *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	code, message := errcode.Explain(errNoAuthorizer)
	refusal := []kmsg.DeleteACLsResponseResult{{ErrorCode: code, ErrorMessage: message}}
	return &kmsg.DeleteACLsResponse{Results: slices.Repeat(refusal, len(request.Filters))}
}
