package metrics

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/broker/clients"
	"github.com/klamm/klamm/broker/status"
)

func written(t *testing.T, write func(*page)) string {
	var text strings.Builder
	p := &page{out: bufio.NewWriter(&text)}
	write(p)
	if err := p.out.Flush(); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestAnUnknownLagIsLeftOutWithItsSum(t *testing.T) {
	text := written(t, func(p *page) {
		writeGroups(p, []status.Group{{Name: "g", Partitions: []status.Progress{
			{ID: status.ID{Topic: "a", Index: 0}, Lag: 3}, {ID: status.ID{Topic: "a", Index: 1}, Lag: status.Unknown, LagSeconds: status.Unknown}, {ID: status.ID{Topic: "b", Index: 0}, Lag: 4, LagSeconds: 1.5},
		}}})
	})
	var got []string
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, "kafka_consumergroup_lag"); ok {
			got = append(got, rest)
		}
	}
	want := `{consumergroup="g",topic="a",partition="0"} 3
{consumergroup="g",topic="b",partition="0"} 4
_sum{consumergroup="g",topic="b"} 4
_seconds{consumergroup="g",topic="b"} 1.5
`
	if strings.Join(got, "") != want {
		t.Errorf("got:\n%s", text)
	}
}

func TestSeriesOfClientsAreFewAndKeepTheThrottled(t *testing.T) {
	var all []clients.Client
	for i := range 3000 {
		c := clients.Client{Identity: clients.Identity{Principal: fmt.Sprint("User:", i%500), ClientID: fmt.Sprint("id-", i)}, Rate: clients.Usage{Requests: float64(i)}}
		c.Connections, c.FirstSeen = i%2, time.Now()
		c.LastSeen = c.FirstSeen
		all = append(all, c)
	}
	all[1].Rate.Throttled = 0.1
	kept, requests, throttled := clientsForSeries(all), 0.0, ""
	for _, c := range kept {
		requests += c.Rate.Requests
		if c.Rate.Throttled > 0 {
			throttled = c.ClientID
		}
		if c.Connections == 0 && !c.Other {
			t.Errorf("%s came and went, and has series", c.ClientID)
		}
	}
	if len(kept) > maxClientSeries+1 || requests != 2999*3000/2 || throttled != "id-1" {
		t.Errorf("%d clients with %v requests; %q is throttled", len(kept), requests, throttled)
	}
}
