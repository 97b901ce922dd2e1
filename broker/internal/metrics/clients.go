package metrics

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/broker/clients"
	"github.com/klamm/klamm/broker/internal/quota"
)

const (
	// maxClientSeries bounds the pairs of user and client id on a page.
	maxClientSeries = 100
	// minClientLife is how long a client without a connection must have been about to get series of its own.
	// Otherwise one that invents ids would give Prometheus new series at each scrape.
	minClientLife = 10 * time.Second
)

// clientsForSeries sums over addresses, and keeps the throttled and the busiest. The sums still add up to the whole.
func clientsForSeries(all []clients.Client) []clients.Client {
	all = clients.Sum(all, func(c clients.Client) clients.Identity {
		if c.Other || c.Connections == 0 && c.LastSeen.Sub(c.FirstSeen) < minClientLife {
			return clients.Identity{Principal: c.Principal, Other: true}
		}
		return clients.Identity{Principal: c.Principal, ClientID: c.ClientID}
	})
	slices.SortStableFunc(all, func(a, b clients.Client) int { return cmp.Compare(b.Rate.Throttled, a.Rate.Throttled) })
	for i := maxClientSeries; i < len(all); i++ {
		all[i].Identity = clients.Identity{Other: true}
	}
	return clients.Sum(all, func(c clients.Client) clients.Identity { return c.Identity })
}

func writeClients(p *page, all []clients.Client, quotas *quota.Quotas) {
	all = clientsForSeries(all)
	names := make([]labels, len(all))
	for i, c := range all {
		names[i] = label("user", strings.TrimPrefix(c.Principal, "User:")).and("client_id", c.ClientID)
		if c.Other {
			names[i] = names[i].and("other", "true")
		}
	}
	for _, family := range []struct {
		name, help string
		value      func(clients.Usage) float64
	}{
		{"kafka_server_produce_byte_rate", "Bytes of Produce requests", func(u clients.Usage) float64 { return u.Produced }},
		{"kafka_server_fetch_byte_rate", "Bytes of Fetch responses", func(u clients.Usage) float64 { return u.Fetched }},
		{"klamm_client_request_rate", "Requests", func(u clients.Usage) float64 { return u.Requests }},
		{"klamm_client_error_rate", "Responses with an error", func(u clients.Usage) float64 { return u.Errors }},
		{"klamm_client_throttle_ratio", "Seconds that quotas made the client's connections wait", func(u clients.Usage) float64 { return u.Throttled }},
	} {
		p.gauge(family.name, family.help+", in each of the last 10 to 20 seconds.")
		for i, c := range all {
			p.real("", names[i], family.value(c.Rate))
		}
	}
	p.gauge("klamm_client_quota", "The quota that covers the client, which it may share with others.")
	for i, c := range all {
		if !c.Other {
			for key, value := range quotas.InForce(c.Principal, c.ClientID) {
				p.real("", names[i].and("quota", key), value)
			}
		}
	}
}
