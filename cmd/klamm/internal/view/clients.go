package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/clients"
	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/coordinator/tagged"
)

var clientGroupings = map[string]func(clients.Client) clients.Identity{
	"client": func(c clients.Client) clients.Identity { return c.Identity },
	"id":     func(c clients.Client) clients.Identity { return clients.Identity{ClientID: c.ClientID, Other: c.Other} },
	"principal": func(c clients.Client) clients.Identity {
		return clients.Identity{Principal: c.Principal, Other: c.Other && c.Address == ""}
	},
	"address": func(c clients.Client) clients.Identity {
		return clients.Identity{Address: c.Address, Other: c.Other && c.Address == ""}
	},
}

var clientOrders = map[string]func(clients.Usage) float64{
	"load":      clients.Usage.Load,
	"in":        func(u clients.Usage) float64 { return u.BytesIn },
	"out":       func(u clients.Usage) float64 { return u.BytesOut },
	"requests":  func(u clients.Usage) float64 { return u.Requests },
	"errors":    func(u clients.Usage) float64 { return u.Errors },
	"throttled": func(u clients.Usage) float64 { return u.Throttled },
	"connects":  func(u clients.Usage) float64 { return u.Connects },
}

// The values of ClientsQuery's By and Sort.
var (
	ClientGroupings = slices.Sorted(maps.Keys(clientGroupings))
	ClientOrders    = slices.Sorted(maps.Keys(clientOrders))
)

// ClientsQuery says which clients to list, and how.
type ClientsQuery struct {
	clients.Filter
	Topic, By, Sort string
	// Top is 0 for all.
	Top int
}

// Check names a value that is not among the choices.
func (q ClientsQuery) Check() error {
	switch {
	case clientGroupings[q.By] == nil:
		return fmt.Errorf("--by is %q, and must be one of %s", q.By, strings.Join(ClientGroupings, ", "))
	case clientOrders[q.Sort] == nil:
		return fmt.Errorf("--sort is %q, and must be one of %s", q.Sort, strings.Join(ClientOrders, ", "))
	case q.Top < 0:
		return errors.New("--top must be 0 or more")
	}
	return nil
}

// Clients is the clients of a cluster.
type Clients struct {
	clients.Listing
	// LeftOut counts the rows beyond the query's Top.
	LeftOut int `json:"left_out"`
	by      string
}

// askAllBrokers asks the live brokers, and gives an error for those that are down. It fails if none answers.
func askAllBrokers[T any](ctx context.Context, client *kgo.Client, ask func(kmsg.Requestor) (T, error)) (map[int32]T, map[int32]error, error) {
	snapshot, err := cluster.Read(ctx, client)
	if err != nil {
		return nil, nil, err
	}
	live := snapshot.BrokerIDs()
	answers, failures := cluster.AskEach(client, live, func(_ int32, broker kmsg.Requestor) (T, error) { return ask(broker) })
	for _, p := range snapshot.Partitions() {
		for _, broker := range cluster.Without(p.Replicas, live) {
			failures[broker] = clients.ErrDown
		}
	}
	if len(answers) == 0 {
		return nil, nil, cmp.Or(missingErr(clients.Merge(nil, failures).Missing), errors.New("no broker is live"))
	}
	return answers, failures, nil
}

func missingErr(missing []clients.Missing) (err error) {
	for _, m := range missing {
		err = errors.Join(err, fmt.Errorf("broker %d: %s", m.Broker, show.Text(m.Reason)))
	}
	return err
}

func askForClients(ctx context.Context, client *kgo.Client) (map[int32]clients.Report, map[int32]error, error) {
	return askAllBrokers(ctx, client, func(broker kmsg.Requestor) (clients.Report, error) {
		report, err := clients.ReportOf(clients.NewRequest().RequestWith(ctx, broker))
		if errors.Is(err, kerr.ClusterAuthorizationFailed) {
			err = errors.New("this needs Describe on the cluster (CLUSTER_AUTHORIZATION_FAILED)")
		}
		return report, err
	})
}

// ListClients asks every broker.
func ListClients(ctx context.Context, client *kgo.Client, query ClientsQuery) (Clients, error) {
	reports, failures, err := askForClients(ctx, client)
	if err != nil {
		return Clients{}, err
	}
	for broker, report := range reports {
		report.Clients = slices.DeleteFunc(report.Clients, func(c clients.Client) bool {
			return !query.Selects(c.Identity) || query.Topic != "" && !slices.ContainsFunc(c.Topics, func(t clients.Topic) bool { return t.Name == query.Topic })
		})
		reports[broker] = report
	}
	l := Clients{Listing: clients.Merge(reports, failures), by: query.By}
	l.Clients = clients.Sum(l.Clients, clientGroupings[query.By])
	figure := clientOrders[query.Sort]
	slices.SortStableFunc(l.Clients, func(a, b clients.Client) int {
		return cmp.Or(cmp.Compare(figure(b.Rate), figure(a.Rate)), cmp.Compare(figure(b.Total), figure(a.Total)))
	})
	if query.Top > 0 && len(l.Clients) > query.Top {
		l.Clients, l.LeftOut = l.Clients[:query.Top], len(l.Clients)-query.Top
	}
	return l, nil
}

// Err says that the figures are not those of the whole cluster.
func (l Clients) Err() error {
	if len(l.Missing) == 0 {
		return nil
	}
	return fmt.Errorf("the figures leave out %s", show.Count(len(l.Missing), "broker"))
}

// identity returns the cells that name a client.
func (l Clients) identity(c clients.Client) []any {
	switch {
	case l.by == "id" && c.Other:
		return []any{"*", "(other ids)", "*"}
	case l.by == "id":
		return []any{"*", c.ClientID, "*"}
	case c.Other && c.Address == "":
		return []any{"(everyone else)", "*", "*"}
	case l.by == "address":
		return []any{"*", "*", c.Address}
	}
	principal := cmp.Or(c.Principal, "(not logged in)")
	switch {
	case l.by == "principal":
		return []any{principal, "*", "*"}
	case c.Other:
		return []any{principal, "(other ids)", c.Address}
	}
	return []any{principal, c.ClientID, c.Address}
}

// Print writes the table, and what it lacks.
func (l Clients) Print(out io.Writer) {
	table := show.NewTable("PRINCIPAL", "CLIENT ID", "ADDRESS", "SOFTWARE", "CONNS", "IN/S", "OUT/S", "REQ/S", "ERR/S", "THROTTLED", "TOPICS", "LAST ERROR")
	for _, c := range l.Clients {
		var topics []string
		for _, t := range c.Topics {
			topics = append(topics, t.Name)
		}
		lastError := c.LastError
		if lastError != "" {
			lastError += ", " + show.Age(time.Since(c.LastErrorAt).Truncate(time.Second)) + " ago"
		}
		table.Row(append(l.identity(c), c.Software, c.Connections, show.Size(c.Rate.BytesIn), show.Size(c.Rate.BytesOut),
			show.Rate(c.Rate.Requests), show.Rate(c.Rate.Errors), show.Rate(c.Rate.Throttled), show.Some(topics), lastError)...)
	}
	table.Write(out)
	if l.LeftOut > 0 {
		fmt.Fprintf(out, "And %d more: --top 0 shows all.\n", l.LeftOut)
	}
	for _, broker := range slices.Sorted(maps.Keys(l.RequestLogs)) {
		on := l.RequestLogs[broker]
		fmt.Fprintf(out, "Broker %d logs the requests of %s until %s.\n", broker, show.Text(on.String()), show.Time(on.Until))
	}
	for _, m := range l.Missing {
		fmt.Fprintf(out, "The clients of broker %d are unknown: %s.\n", m.Broker, show.Text(strings.TrimSuffix(m.Reason, ".")))
	}
}

// OrderedLog is the outcome of switching the request log.
type OrderedLog struct {
	Brokers []int32           `json:"brokers"`
	Missing []clients.Missing `json:"missing"`
	Applied bool              `json:"applied"`
	// Selected are the known clients that the order selects, in a dry run.
	Selected []clients.Identity `json:"selected,omitempty"`
	order    clients.LogOrder
}

// DryRunRequestLog says which brokers would get the order, and which of their clients it selects.
func DryRunRequestLog(ctx context.Context, client *kgo.Client, order clients.LogOrder) (OrderedLog, error) {
	reports, failures, err := askForClients(ctx, client)
	listing := clients.Merge(reports, failures)
	planned := OrderedLog{Brokers: slices.Sorted(maps.Keys(reports)), Missing: listing.Missing, order: order}
	for _, c := range listing.Clients {
		if !order.Stop && order.Selects(c.Identity) {
			planned.Selected = append(planned.Selected, c.Identity)
		}
	}
	return planned, err
}

// OrderRequestLog sends the order to every broker.
func OrderRequestLog(ctx context.Context, client *kgo.Client, order clients.LogOrder) (OrderedLog, error) {
	done, failures, err := askAllBrokers(ctx, client, func(broker kmsg.Requestor) (struct{}, error) {
		request := kmsg.NewPtrAlterReplicaLogDirsRequest()
		tagged.RequestLogOrder.SetJSON(&request.UnknownTags, order)
		response, err := request.RequestWith(ctx, broker)
		if err != nil {
			return struct{}{}, err
		}
		if outcome := tagged.JSON[clients.LogOutcome](tagged.RequestLogOrder, &response.UnknownTags); outcome == nil {
			err = clients.ErrNoReport
		} else if outcome.Error != "" {
			err = errors.New(outcome.Error)
		}
		return struct{}{}, err
	})
	return OrderedLog{Brokers: slices.Sorted(maps.Keys(done)), Missing: clients.Merge(nil, failures).Missing, Applied: true, order: order}, err
}

// Print says what the brokers now do, or would.
func (o OrderedLog) Print(out io.Writer) {
	brokers, whose := show.IDs(o.Brokers), show.Text(o.order.String())
	switch {
	case o.Applied && o.order.Stop:
		fmt.Fprintf(out, "The request log is off on brokers %s.\n", brokers)
	case o.Applied:
		fmt.Fprintf(out, "Brokers %s log the requests of %s for %s. Look for \"served a request\" in their logs.\n", brokers, whose, o.order.Duration)
	case o.order.Stop:
		fmt.Fprintf(out, "The request log would be off on brokers %s.\n", brokers)
	default:
		fmt.Fprintf(out, "Brokers %s would log the requests of %s for %s. That selects %s now.\n", brokers, whose, o.order.Duration, show.Count(len(o.Selected), "client"))
	}
	if !o.Applied {
		fmt.Fprintln(out, "\nThis was a dry run. Nothing has changed.")
	}
}

// Err names the brokers that did not take the order.
func (o OrderedLog) Err() error { return missingErr(o.Missing) }
