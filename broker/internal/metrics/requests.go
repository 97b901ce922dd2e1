package metrics

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/server"
)

var durationBounds = [...]time.Duration{
	250 * time.Microsecond, time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond,
	250 * time.Millisecond, time.Second, 5 * time.Second, 30 * time.Second,
}

// began is the process's start. time.Since(began) reads only the monotonic clock, at half the cost of
// time.Now.
var began = time.Now()

// Requests counts and times the requests of each API.
type Requests struct {
	timers []*timer
}

type timer struct {
	api     labels
	buckets [len(durationBounds) + 1]atomic.Int64
	micros  atomic.Int64
}

// TimeRequests puts a timer around each of the routes.
func TimeRequests(routes []server.Route) *Requests {
	r := new(Requests)
	for i := range routes {
		t := &timer{api: label("request", routes[i].Key.Name())}
		routes[i].Serve = t.around(routes[i].Serve)
		r.timers = append(r.timers, t)
	}
	return r
}

func (t *timer) around(serve func(context.Context, *server.Call) server.Reply) func(context.Context, *server.Call) server.Reply {
	return func(ctx context.Context, call *server.Call) server.Reply {
		start := time.Since(began)
		reply := serve(ctx, call)
		if reply.Pending == nil {
			t.stop(start)
			return reply
		}
		wait := timedWaits.Get().(*timedWait)
		*wait = timedWait{reply.Pending, t, start}
		reply.Pending = wait
		return reply
	}
}

func (t *timer) stop(start time.Duration) {
	took := time.Since(began) - start
	bucket, _ := slices.BinarySearch(durationBounds[:], took)
	t.buckets[bucket].Add(1)
	t.micros.Add(took.Round(time.Microsecond).Microseconds())
}

// timedWait is a pending reply whose timer still runs. The server waits for it once.
type timedWait struct {
	server.Pending
	timer *timer
	start time.Duration
}

var timedWaits = sync.Pool{New: func() any { return new(timedWait) }}

func (w *timedWait) Wait(ctx context.Context) kmsg.Response {
	response := w.Pending.Wait(ctx)
	w.timer.stop(w.start)
	*w = timedWait{}
	timedWaits.Put(w)
	return response
}

func (r *Requests) write(p *page) {
	totals := make([]int64, len(r.timers))
	p.family("histogram", "klamm_request_duration_seconds", "Time from a request's arrival to its response, with waits for replicas, records or members.")
	for i, t := range r.timers {
		var upTo [len(t.buckets)]int64
		for b := range t.buckets {
			totals[i] += t.buckets[b].Load()
			upTo[b] = totals[i]
		}
		if totals[i] == 0 {
			continue
		}
		for b, bound := range durationBounds {
			p.part("_bucket", t.api.and("le", strconv.FormatFloat(bound.Seconds(), 'g', -1, 64)), upTo[b])
		}
		p.part("_bucket", t.api.and("le", "+Inf"), totals[i])
		p.real("_sum", t.api, float64(t.micros.Load())/1e6)
		p.part("_count", t.api, totals[i])
	}
	p.counter("kafka_network_requestmetrics_requests_total", "Requests served.")
	for i, t := range r.timers {
		p.int(t.api, totals[i])
	}
}
