package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/quota"
	"github.com/klamm/klamm/broker/internal/server"
)

// descriptor says how one API is served. Each is defined in its API's file.
type descriptor struct {
	key kmsg.Key
	// maxVersion is the newest version served. Every older one is served too.
	maxVersion int16
	// These are as in server.Route.
	maxBytes                         int
	pipelined, borrows, clusterState bool
	unsupported                      func() kmsg.Response

	charge quotaCharge
	// fromBroker identifies inter-broker requests, which are exempt from quotas (KIP-124). Nil means none.
	fromBroker func(kmsg.Request) bool
	// authorize is required. It runs only if there is an authorizer, and not for super users.
	authorize authorization
	serve     handler
}

// quotaCharge says how much of a request's time counts towards request_percentage.
type quotaCharge int8

const (
	// chargeCapped is for a handler that may wait, and is charged at most maxWaitingCharge.
	chargeCapped quotaCharge = iota
	// chargeFullTime is for one that normally does not block, and is charged all its time.
	chargeFullTime
	chargeNothing
)

func always(kmsg.Request) bool { return true }

func when[Q kmsg.Request](is func(Q) bool) func(kmsg.Request) bool {
	return func(request kmsg.Request) bool { return is(request.(Q)) }
}

// route wraps the handler in the ACL checks, and both in the quotas.
func (d descriptor) route(acls *acl.Authorizer, quotas *quota.Quotas) server.Route {
	if d.authorize == nil {
		panic("api: " + d.key.Name() + " does not say who may call it")
	}
	return server.Route{
		Key: d.key, MaxVersion: d.maxVersion, MaxBytes: d.maxBytes,
		Pipelined: d.pipelined, ZeroCopy: d.borrows, UsesControllerMemoryBudget: d.clusterState, Unsupported: d.unsupported, FromBroker: d.fromBroker,
		Serve: throttle{quotas, acls}.around(d, authorized(d, acls)),
	}
}

// Frame limits. Decoding can take 32 times a frame's size, so only Produce, whose
// shape is checked first, may use all of socket.request.max.bytes.
const (
	maxSmallRequestBytes   = 64 << 10
	maxDefaultRequestBytes = 4 << 20
	// maxLargeRequestBytes is for the state of a whole cluster or the assignment of a whole group.
	maxLargeRequestBytes = 32 << 20
)

type handler = func(context.Context, *server.Call) server.Reply

// withCall, answer and atOnce make handlers of functions that always give a response.
func withCall[Q kmsg.Request, R kmsg.Response](serve func(context.Context, *server.Call, Q) R) handler {
	return func(ctx context.Context, call *server.Call) server.Reply {
		return server.Reply{Response: serve(ctx, call, call.Request.(Q))}
	}
}

func answer[Q kmsg.Request, R kmsg.Response](serve func(context.Context, Q) R) handler {
	return withCall(func(ctx context.Context, _ *server.Call, request Q) R { return serve(ctx, request) })
}

func atOnce[Q kmsg.Request, R kmsg.Response](serve func(Q) R) handler {
	return withCall(func(_ context.Context, _ *server.Call, request Q) R { return serve(request) })
}
