package accounting

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/clients"
)

func newLedger(logger zerolog.Logger) *Ledger {
	return New(Options{Timed: true, Logger: logger, TopicName: func(id [16]byte) string { return fmt.Sprint("topic-", id[0]) }})
}

func write(clientID, topic string, bytes int) Request {
	return Request{Principal: "User:alice", ClientID: clientID, Bytes: bytes + 50, Body: &kmsg.ProduceRequest{
		Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: make([]byte, bytes)}}}},
	}}
}

var written = &kmsg.ProduceResponse{Topics: []kmsg.ProduceResponseTopic{{Partitions: make([]kmsg.ProduceResponseTopicPartition, 1)}}}

func serve(m *Meter, r Request) {
	ticket := m.Received(r)
	ticket.Answered(written, 40, nil)
}

func listed(l *Ledger) []clients.Client {
	return clients.Merge(map[int32]clients.Report{1: l.Report()}, nil).Clients
}

func TestInventedNamesNeitherGrowTheTableNorHideAnyone(t *testing.T) {
	const invented = 5 * maxRows
	for name, invent := range map[string]func(l *Ledger, i int){
		"an id for each connection": func(l *Ledger, i int) {
			m := l.Open("10.0.0.1")
			serve(m, write(fmt.Sprint("id-", i), fmt.Sprint("t-", i), 100))
			m.Close()
		},
		"an id for each connection that stays": func(l *Ledger, i int) { serve(l.Open("10.0.0.1"), write(fmt.Sprint("id-", i), "t", 100)) },
		"an address for each connection": func(l *Ledger, i int) {
			m := l.Open(fmt.Sprint("::", i))
			serve(m, write("same", "t", 100))
			m.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLedger(zerolog.Nop())
			heavy, quiet := l.Open("10.0.0.1"), l.Open("10.0.0.2")
			serve(quiet, write("quiet", "t", 0))
			for i := range invented {
				invent(l, i)
				if i%1000 == 0 {
					serve(heavy, write("heavy", "orders", 1<<20))
					l.Collect()
				}
				if len(l.table.rows) > maxRows {
					t.Fatalf("%d rows", len(l.table.rows))
				}
			}
			found, requests := map[string]clients.Client{}, 0.0
			for _, c := range listed(l) {
				found[c.ClientID], requests = c, requests+c.Total.Requests
			}
			if c := found["heavy"]; c.Total.Requests != 21 || c.Connections != 1 || c.Topics[0].Name != "orders" {
				t.Errorf("the heavy client is %+v", c)
			}
			if _, kept := found["quiet"]; !kept && strings.HasPrefix(name, "an id") {
				t.Error("another's ids have pushed out a quiet client")
			}
			if first := listed(l)[0]; !first.Other || first.Total.Requests < invented-maxRows || len(first.Topics) > clients.MaxTopics {
				t.Errorf("the first row is not the sum of the inventions: %+v", first)
			}
			if requests != invented+22 {
				t.Errorf("the rows add up to %v requests, not %d", requests, invented+22)
			}
		})
	}
}

func TestOneConnectionKeepsLittleWhateverItNames(t *testing.T) {
	l := newLedger(zerolog.Nop())
	m := l.Open("10.0.0.1")
	for i := range 10_000 {
		serve(m, write(fmt.Sprint(i, strings.Repeat("\xff", 1000)), fmt.Sprint("t-", i), 10))
		if i > 5000 {
			serve(m, write("", "busy", 1000))
		}
	}
	last := m.accounts[len(m.accounts)-1]
	if len(m.accounts) > maxAccounts+1 || len(last.topics.places) > maxConnectionTopics {
		t.Errorf("%d accounts, %d topics", len(m.accounts), len(last.topics.places))
	}
	all := listed(l)
	if !all[0].Other || all[0].Topics[0].Name != "busy" {
		t.Errorf("the first row is %+v", all[0])
	}
	if id := all[1].ClientID; len(id) > maxNameBytes+3 || !utf8.ValidString(id) {
		t.Errorf("an id is kept as %q", id)
	}
	serve(m, write("settled", "t", 1<<30))
	if first := listed(l)[0]; first.ClientID != "settled" {
		t.Errorf("after a collection the connection is still counted as %+v", first.Identity)
	}
}

func TestRatesFollowTheClientAndEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLedger(zerolog.Nop())
		m := l.Open("10.0.0.1")
		run := func(d time.Duration, each func()) {
			for range d / CollectInterval {
				each()
				time.Sleep(CollectInterval) // on the test's own clock
				l.Collect()
			}
		}
		run(44*time.Second, func() {
			ticket := m.Received(Request{Principal: "User:bob", ClientID: "reader", Body: &kmsg.FetchRequest{}, Bytes: 60})
			ticket.Throttle = time.Second
			ticket.Answered(&kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{
				{TopicID: [16]byte{1}, Partitions: []kmsg.FetchResponseTopicPartition{{ErrorCode: kerr.NotLeaderForPartition.Code}}},
				{TopicID: [16]byte{2}, Partitions: make([]kmsg.FetchResponseTopicPartition, 2)},
			}}, 2100, []int{0, 1500, 500})
		})
		c := listed(l)[0]
		got := fmt.Sprintf("%.1f %.0f %.1f %.1f %s %.0f %s", c.Rate.Requests, c.Rate.BytesOut, c.Rate.Errors, c.Rate.Throttled, c.Topics[0].Name, c.Topics[0].Fetched, c.LastError)
		if want := "0.5 1050 0.5 0.5 topic-2 1000 FetchConsumer: NOT_LEADER_OR_FOLLOWER"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		run(forgetAfter+2*period, func() {})
		if c := listed(l)[0]; c.Rate != (clients.Usage{}) || c.Total.Requests != 22 || c.Connections != 1 || m.requests != nil {
			t.Errorf("idle, it is %+v", c)
		}
		m.Close()
		run(period, func() {})
		if all := listed(l); len(all) > 0 {
			t.Errorf("long gone, it is %+v", all)
		}
	})
}

func TestRequestsBeforeALoginBelongToWhoLogsIn(t *testing.T) {
	l := newLedger(zerolog.Nop())
	hello := Request{ClientID: "app", Body: &kmsg.ApiVersionsRequest{ClientSoftwareName: "kgo", ClientSoftwareVersion: "1.2"}}
	good, bad := l.Open("10.0.0.1"), l.Open("10.0.0.2")
	serve(good, hello)
	serve(bad, hello)
	l.Collect()
	serve(good, write("app", "t", 1))
	bad.Close()
	var got []string
	for _, c := range listed(l) {
		got = append(got, fmt.Sprint(c.Principal, "@", c.Address, " ", c.Software, " ", c.Total.Requests))
	}
	if want := "[User:alice@10.0.0.1 kgo 1.2 2 @10.0.0.2 kgo 1.2 1]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestErrorsAreFoundAtAnyDepth(t *testing.T) {
	l := newLedger(zerolog.Nop())
	ticket := l.Open("").Received(Request{Body: &kmsg.OffsetFetchRequest{}})
	ticket.Answered(&kmsg.OffsetFetchResponse{Groups: []kmsg.OffsetFetchResponseGroup{{ErrorCode: 30}, {Topics: []kmsg.OffsetFetchResponseGroupTopic{
		{Partitions: []kmsg.OffsetFetchResponseGroupTopicPartition{{ErrorCode: 29}, {}, {ErrorCode: 29}}},
	}}}}, 0, nil)
	if got := fmt.Sprint(l.Requests()[Kind(kmsg.OffsetFetch)].Errors); got != "[{30 1} {29 2}]" {
		t.Error(got)
	}
}

func TestTheRequestLogIsBoundedAndEndsByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		l := newLedger(zerolog.New(zerolog.SyncWriter(&out)).Level(zerolog.ErrorLevel))
		watched, other := l.Open("10.0.0.1"), l.Open("10.0.0.1")
		order := clients.LogOrder{Filter: clients.Filter{ClientID: new("watched")}, Duration: time.Hour}
		lines := func() int { return strings.Count(out.String(), "served a request") }
		l.OrderLog(order)
		for second := range 60 {
			for range 300 {
				serve(watched, write("watched", "orders", 1))
				serve(other, write("other", "orders", 1))
			}
			if second == 0 && lines() != clients.MaxLogLinesPerSecond {
				t.Errorf("%d lines in a second", lines())
			}
			time.Sleep(time.Second)
		}
		if text := out.String(); lines() != clients.MaxLogLines || strings.Contains(text, `"other"`) || !strings.Contains(text, `"skipped":100`) || l.Report().RequestLog != nil {
			t.Errorf("%d lines, ending in %s", lines(), text[len(text)-500:])
		}

		out.Reset()
		l.OrderLog(order)
		for _, secret := range []kmsg.Request{
			&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("s3cret")},
			&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{Configs: []kmsg.AlterConfigsRequestResourceConfig{{Value: new("s3cret")}}}}},
			&kmsg.OffsetCommitRequest{Group: "billing", Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "orders", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Metadata: new("s3cret")}}}}},
		} {
			serve(watched, Request{ClientID: "watched", Body: secret})
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		serve(watched, write("watched", "orders", 1))
		if text := out.String(); lines() != 3 || strings.Contains(text, "s3cret") || !strings.Contains(text, `"topics":["orders"],"groups":["billing"]`) || !strings.Contains(text, "its time is up") {
			t.Error(text)
		}
	})
}

func TestARequestAllocatesNothingAndNeverWaitsForTheLedger(t *testing.T) {
	l := newLedger(zerolog.Nop())
	m := l.Open("10.0.0.1")
	one, two, beat, beaten := write("a", "one", 10), write("a", "two", 10), Request{ClientID: "a", Principal: "User:alice", Body: &kmsg.HeartbeatRequest{}}, &kmsg.HeartbeatResponse{ErrorCode: 27}
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := testing.AllocsPerRun(100, func() {
		serve(m, one)
		serve(m, two)
		ticket := m.Received(beat)
		ticket.Answered(beaten, 10, nil)
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

// BenchmarkRequest is all that accounting adds to a Produce, without and with the HTTP port.
func BenchmarkRequest(b *testing.B) {
	for _, timed := range []bool{false, true} {
		b.Run(fmt.Sprint("timed=", timed), func(b *testing.B) {
			m, request := New(Options{Timed: timed}).Open("10.0.0.1"), write("producer-1", "orders", 100)
			b.ReportAllocs()
			for b.Loop() {
				serve(m, request)
			}
		})
	}
}

// BenchmarkCollect is one collection from 10,000 busy connections.
func BenchmarkCollect(b *testing.B) {
	l := newLedger(zerolog.Nop())
	meters, requests := make([]*Meter, 10_000), make([]Request, 10_000)
	for i := range meters {
		meters[i], requests[i] = l.Open(fmt.Sprint("::", i%500)), write(fmt.Sprint("id-", i), "orders", 1)
	}
	for b.Loop() {
		for i, m := range meters {
			serve(m, requests[i])
		}
		l.Collect()
	}
}
