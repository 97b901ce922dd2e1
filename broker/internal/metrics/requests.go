package metrics

import (
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/accounting"
)

// began is the process's start.
var began = time.Now()

type requestSeries struct {
	labels labels
	*accounting.Requests
}

// seriesOfRequests has a series for each API under Kafka's name. Those with the label alias repeat others:
// Fetch is the sum of its two kinds, as in Kafka, and the rest are the spellings of klamm's first release.
func seriesOfRequests(served []kmsg.Key, counts map[accounting.Kind]*accounting.Requests) (all []requestSeries) {
	for _, key := range served {
		kinds, sum := []accounting.Kind{accounting.Kind(key)}, new(accounting.Requests)
		if key == kmsg.Fetch {
			kinds = append(kinds, accounting.FetchFollower)
		}
		for _, kind := range kinds {
			own := counts[kind]
			if own == nil {
				own = new(accounting.Requests)
			}
			sum.Add(own)
			all = append(all, requestSeries{label("request", kind.String()), own})
		}
		if key.Name() != kinds[0].String() {
			all = append(all, requestSeries{label("request", key.Name()).and("alias", "true"), sum})
		}
	}
	return all
}

func writeRequests(p *page, served []kmsg.Key, counts map[accounting.Kind]*accounting.Requests) {
	all := seriesOfRequests(served, counts)
	p.counter("kafka_network_requestmetrics_requests_total", "Requests received.")
	for _, s := range all {
		p.int(s.labels, s.Count)
	}
	all = slices.DeleteFunc(all, func(s requestSeries) bool { return s.Count == 0 })
	p.family("histogram", "klamm_request_duration_seconds", "Time from a request's arrival to its response, with waits for replicas, records or members.")
	for _, s := range all {
		p.histogram(s.labels, &s.Latency)
	}
	p.counter("kafka_network_requestmetrics_errors_total", "Error codes in responses, once for each partition or other part that had one.")
	for _, s := range all {
		for _, e := range s.Errors {
			p.int(s.labels.and("error", accounting.ErrorName(e.Code)), e.Count)
		}
	}
	var throttled float64
	for _, r := range counts {
		throttled += r.Throttled
	}
	p.counter("klamm_throttled_seconds_total", "Time that quotas have made connections wait.").real("", "", throttled)
}

var bucketLabels = func() (all []labels) {
	for _, bound := range accounting.Bounds {
		all = append(all, label("le", strconv.FormatFloat(bound.Seconds(), 'g', -1, 64)))
	}
	return append(all, label("le", "+Inf"))
}()

func (p *page) histogram(l labels, h *accounting.Histogram) {
	prefix := l
	if l != "" {
		prefix += ","
	}
	var count int64
	for b, within := range h.Buckets {
		count += within
		p.part("_bucket", prefix+bucketLabels[b], count)
	}
	p.real("_sum", l, h.Seconds)
	p.part("_count", l, count)
}
