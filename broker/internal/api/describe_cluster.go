package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/server"
)

func describeClusterAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DescribeCluster, maxVersion: 1, maxBytes: maxSmallRequestBytes,
		authorize: around(authorizeDescribeCluster),
		serve:     withCall(describeCluster{p.ClusterID, p.Metadata}.serve),
	}
}

// The kinds of endpoint that a client can ask about.
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

type describeCluster struct {
	clusterID string
	metadata  *metadata.Cache
}

func (h describeCluster) serve(ctx context.Context, call *server.Call, request *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	response := kmsg.NewPtrDescribeClusterResponse()
	if request.EndpointType != brokerEndpoints {
		code := kerr.UnsupportedEndpointType
		if request.EndpointType == controllerEndpoints {
			code = kerr.MismatchedEndpointType
		}
		response.ErrorCode, response.ErrorMessage = errcode.Explain(errcode.New(code, "a cluster on ZooKeeper has only broker endpoints"))
		return response
	}
	image := clusterImage(ctx, h.metadata)
	for _, b := range image.Brokers {
		if endpoint, ok := b.Endpoints[call.Listener]; ok {
			response.Brokers = append(response.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.ID, Host: endpoint.Host, Port: endpoint.Port, Rack: b.Rack})
		}
	}
	response.ClusterID, response.ControllerID = h.clusterID, image.Controller
	response.ClusterAuthorizedOperations = operationsIf(request.IncludeClusterAuthorizedOperations, clusterOperations)
	return response
}

func authorizeDescribeCluster(caller acl.Caller, _ *kmsg.DescribeClusterRequest, serve func() *kmsg.DescribeClusterResponse) *kmsg.DescribeClusterResponse {
	response := serve()
	response.ClusterAuthorizedOperations = operationsOnCluster(caller, response.ClusterAuthorizedOperations != notAsked)
	return response
}

// operationsOnCluster shows none to a caller who may not describe the cluster.
func operationsOnCluster(caller acl.Caller, asked bool) int32 {
	if !caller.Could(acl.Describe, acl.Cluster) {
		return operationsIf(asked, 0)
	}
	return operationsIf(asked, clusterOperations&caller.Operations(acl.Cluster))
}
