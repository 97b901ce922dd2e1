package monitor

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/clients"
)

// Clients returns the clients of all brokers, and names each broker that gave no report.
func (m *Monitor) Clients(ctx context.Context) clients.Listing {
	type answer struct {
		report clients.Report
		err    error
	}
	image := m.Metadata.Image()
	live := LiveBrokers(image)
	answers, _ := fromEach(ctx, live, func(ctx context.Context, broker int32) (a answer, _ error) {
		if broker == m.BrokerID {
			return answer{report: m.Ledger.Report()}, nil
		}
		a.report, a.err = clients.ReportOf(send[*kmsg.DescribeLogDirsResponse](ctx, m, broker, clients.NewRequest()))
		return a, nil
	})
	reports, failures := map[int32]clients.Report{}, map[int32]error{}
	for i, broker := range live {
		if answers[i].err != nil {
			failures[broker] = answers[i].err
		} else {
			reports[broker] = answers[i].report
		}
	}
	for _, broker := range image.Assigned() {
		if image.Broker(broker) == nil {
			failures[broker] = clients.ErrDown
		}
	}
	return clients.Merge(reports, failures)
}
