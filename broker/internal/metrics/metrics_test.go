package metrics

import (
	"bufio"
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/server"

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
			{ID: status.ID{Topic: "a", Index: 0}, Lag: 3}, {ID: status.ID{Topic: "a", Index: 1}, Lag: status.Unknown}, {ID: status.ID{Topic: "b", Index: 0}, Lag: 4},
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
`
	if strings.Join(got, "") != want {
		t.Errorf("got:\n%s", text)
	}
}

type slowReply time.Duration

func (slowReply) Ready() bool { return false }

func (r slowReply) Wait(context.Context) kmsg.Response {
	time.Sleep(time.Duration(r)) // on the test's own clock
	return nil
}

func TestAPendingReplyIsTimedUntilItsResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		routes := []server.Route{{Key: kmsg.Produce, Serve: func(context.Context, *server.Call) server.Reply {
			return server.Reply{Pending: slowReply(time.Second)}
		}}}
		requests := TimeRequests(routes)
		routes[0].Serve(t.Context(), nil).Pending.Wait(t.Context())
		text := written(t, requests.write)
		for series, value := range map[string]int{`_bucket{request="Produce",le="0.25"}`: 0, `_bucket{request="Produce",le="1"}`: 1, `_sum{request="Produce"}`: 1} {
			if !strings.Contains(text, fmt.Sprintf("%s %d\n", series, value)) {
				t.Errorf("%s is not %d in:\n%s", series, value, text)
			}
		}
	})
}

func BenchmarkTimer(b *testing.B) {
	var pending server.Pending = slowReply(0)
	routes := []server.Route{{Serve: func(context.Context, *server.Call) server.Reply { return server.Reply{Pending: pending} }}}
	TimeRequests(routes)
	b.ReportAllocs()
	for ctx := b.Context(); b.Loop(); {
		routes[0].Serve(ctx, nil).Pending.Wait(ctx)
	}
}
