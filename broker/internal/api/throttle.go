package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/quota"
	"github.com/klamm/klamm/broker/internal/server"
)

const (
	// framingTime is charged to every request for being read, decoded and answered.
	framingTime = 20 * time.Microsecond
	// Go does not say how long a goroutine has run, so a request that may wait is charged at most maxWaitingCharge.
	maxWaitingCharge = 100 * time.Microsecond
	// fetchedPartitionBytes is about what a partition adds to a response besides its records.
	fetchedPartitionBytes = 40
)

// throttle charges requests to their senders' quotas (KIP-13, KIP-124). A client over its quota is
// answered at once with a throttle time, and its connection is muted for that long (KIP-219).
type throttle struct {
	quotas *quota.Quotas
	acls   *acl.Authorizer
}

func (t throttle) around(d descriptor, serve handler) handler {
	if d.charge == chargeNothing {
		return serve
	}
	return func(ctx context.Context, call *server.Call) server.Reply {
		if !t.quotas.Any() || d.fromBroker != nil && d.fromBroker(call.Request) && principalOf(t.acls, call).Could(acl.ClusterAction, acl.Cluster) {
			return serve(ctx, call)
		}
		return t.meter(ctx, call, serve, d.charge)
	}
}

func (t throttle) meter(ctx context.Context, call *server.Call, serve handler, cost quotaCharge) (reply server.Reply) {
	meter := func(kind quota.Kind) quota.Meter { return t.quotas.Meter(kind, call.Principal, call.ClientID) }
	var wait time.Duration
	began, clock := time.Now(), meter(quota.Time)
	switch request := call.Request.(type) {
	case *kmsg.ProduceRequest:
		if request.Acks == 0 { // as in Kafka: there is no response to carry a throttle time
			clock = quota.Meter{}
		}
		wait = meter(quota.Produce).Charge(float64(call.Bytes))
		reply = serve(ctx, call)
	case *kmsg.FetchRequest:
		reply, wait = meterFetch(ctx, call, serve, meter(quota.Fetch))
	default:
		reply = serve(ctx, call)
	}
	if clock.Limited() {
		spent := time.Since(began)
		if cost == chargeCapped {
			spent = min(spent, maxWaitingCharge)
		}
		wait = max(wait, clock.Charge((framingTime + spent).Seconds()))
	}
	if told, ok := reply.Response.(kmsg.ThrottleResponse); ok { // by the mutation quota
		ms, _ := told.Throttle()
		wait = max(wait, millis(ms))
	}
	if wait == 0 {
		return reply
	}
	reply.Throttle = wait
	ms := int32(wait.Milliseconds())
	return editResponse(reply, func(response kmsg.SetThrottleResponse) { response.SetThrottle(ms) })
}

// meterFetch sends no records to a client that is still throttled, so that reconnecting does not evade the quota.
func meterFetch(ctx context.Context, call *server.Call, serve handler, meter quota.Meter) (server.Reply, time.Duration) {
	if !meter.Limited() {
		return serve(ctx, call), 0
	}
	request, early := call.Request.(*kmsg.FetchRequest), meter.Owed() > 0
	// This keeps each wait to about a window, far below a client's timeouts.
	request.MaxBytes = int32(min(float64(request.MaxBytes), meter.Window()))
	request.MinBytes = min(request.MinBytes, max(request.MaxBytes, 1))
	if early {
		request.MaxWaitMillis = 0
	}
	reply := serve(ctx, call)
	if early {
		dropRecords(reply.Records)
		return reply, meter.Owed()
	}
	bytes := fetchedPartitionBytes * len(reply.Records)
	for _, records := range reply.Records {
		if records != nil {
			bytes += records.Len()
		}
	}
	return reply, meter.Charge(float64(bytes))
}

// mutations charges the partitions that one request creates or deletes (KIP-599).
type mutations struct {
	meter quota.Meter
	// strict is for the versions that know THROTTLING_QUOTA_EXCEEDED. Older ones are served and then made to wait.
	strict bool
	until  time.Time
}

func mutationsOf(quotas *quota.Quotas, call *server.Call, firstStrictVersion int16) *mutations {
	return &mutations{meter: quotas.Meter(quota.Mutations, call.Principal, call.ClientID), strict: call.Request.GetVersion() >= firstStrictVersion}
}

func (m *mutations) charge(partitions int) error {
	charge := m.meter.Charge
	if m.strict {
		charge = m.meter.ChargeIfWithin
	}
	wait := charge(float64(partitions))
	m.until = time.Now().Add(wait)
	if m.strict && wait > 0 {
		return errcode.New(kerr.ThrottlingQuotaExceeded, "over the quota controller_mutation_rate; try again in %s", wait)
	}
	return nil
}

func (m *mutations) throttleMillis() int32 {
	if left := time.Until(m.until); left > 0 {
		return int32(left.Milliseconds()) + 1
	}
	return 0
}
