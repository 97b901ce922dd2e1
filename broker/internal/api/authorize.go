package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/server"
)

// An authorization checks a request against the ACLs (KIP-11). It passes to the handler
// what the caller may do, and answers for the rest itself.
type authorization func(ctx context.Context, call *server.Call, caller acl.Caller, serve handler) server.Reply

// anyone is for an API that reveals and changes nothing.
func anyone(ctx context.Context, call *server.Call, _ acl.Caller, serve handler) server.Reply {
	return serve(ctx, call)
}

// byHandler is for a handler that checks the ACLs itself, because the answer depends on what exists.
var byHandler authorization = anyone

func authorized(d descriptor, acls *acl.Authorizer) handler {
	if acls == nil {
		return d.serve
	}
	return func(ctx context.Context, call *server.Call) server.Reply {
		if caller := principalOf(acls, call); !caller.Unrestricted() {
			return d.authorize(ctx, call, caller, d.serve)
		}
		return d.serve(ctx, call)
	}
}

func principalOf(acls *acl.Authorizer, call *server.Call) acl.Caller {
	return acls.Caller(call.Principal, call.Host, kmsg.Key(call.Request.Key()))
}

// around makes an authorization for a handler that always returns a response.
func around[Q kmsg.Request, R kmsg.Response](check func(caller acl.Caller, request Q, serve func() R) R) authorization {
	return func(ctx context.Context, call *server.Call, caller acl.Caller, serve handler) server.Reply {
		return server.Reply{Response: check(caller, call.Request.(Q), func() R { return serve(ctx, call).Response.(R) })}
	}
}

// onCluster is for a request that needs one operation on the cluster. refuse puts the error wherever Kafka does.
func onCluster[Q kmsg.Request, R kmsg.Response](operation kmsg.ACLOperation, refuse func(Q, error) R) authorization {
	return func(ctx context.Context, call *server.Call, caller acl.Caller, serve handler) server.Reply {
		if err := require(caller, operation, acl.Cluster); err != nil {
			return server.Reply{Response: refuse(call.Request.(Q), err)}
		}
		return serve(ctx, call)
	}
}

var (
	topicDenied       = kerr.TopicAuthorizationFailed.Code
	groupDenied       = kerr.GroupAuthorizationFailed.Code
	transactionDenied = kerr.TransactionalIDAuthorizationFailed.Code
	clusterDenied     = kerr.ClusterAuthorizationFailed.Code
)

// require returns the error for an operation that is denied, or nil.
func require(caller acl.Caller, operation kmsg.ACLOperation, resource acl.Resource) error {
	if caller.May(operation, resource) {
		return nil
	}
	return errDenied(operation, resource.Type)
}

// errDenied leaves out the name, which a reply may have to repeat for each partition.
func errDenied(operation kmsg.ACLOperation, kind kmsg.ACLResourceType) error {
	code, what := kerr.ClusterAuthorizationFailed, "the cluster"
	switch kind {
	case kmsg.ACLResourceTypeTopic:
		code, what = kerr.TopicAuthorizationFailed, "this topic"
	case kmsg.ACLResourceTypeGroup:
		code, what = kerr.GroupAuthorizationFailed, "this group"
	case kmsg.ACLResourceTypeTransactionalId:
		code, what = kerr.TransactionalIDAuthorizationFailed, "this transactional id"
	}
	return errcode.New(code, "the ACLs do not allow you %s on %s", operation, what)
}

// removeUnauthorized removes from items those that are not allowed, and returns them.
func removeUnauthorized[T any](items *[]T, allowed func(T) bool) (denied []T) {
	*items = slices.DeleteFunc(*items, func(item T) bool {
		if allowed(item) {
			return false
		}
		denied = append(denied, item)
		return true
	})
	return denied
}

// each converts every item.
func each[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
