package broker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/doctor"
	"github.com/klamm/klamm/broker/internal/monitor"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/broker/security"
)

// examine scans the cluster for the console, as 'klamm doctor' would with this broker's login on the
// inter-broker listener. Each scan has its own client, so it follows changed addresses and credentials.
func (a *builder) examine(ctx context.Context, series *doctor.Series, listener string, credentials wire.Credentials) (doctor.Report, []doctor.Finding, error) {
	self, listed := a.metadata.Image().Endpoint(a.id, listener)
	if !listed {
		return doctor.Report{}, nil, errors.New("the controller does not count this broker in")
	}
	var how security.Client
	if credentials != nil {
		how = credentials()
	}
	const timeout = 2 * monitor.Timeout
	options := []kgo.Opt{
		kgo.SeedBrokers(self.Address()), kgo.ClientID(fmt.Sprintf("broker-%d-doctor", a.id)), kgo.DisableClientMetrics(),
		kgo.RequestTimeoutOverhead(monitor.Timeout), kgo.RetryTimeout(timeout), kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, monitor.Timeout)
			defer cancel()
			return how.Dial(ctx, network, address)
		}),
	}
	if how.Login != nil {
		options = append(options, kgo.SASL(how.Login))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return doctor.Report{}, nil, err
	}
	defer client.Close()
	d := &doctor.Doctor{
		Client: client, ZooKeeper: a.zooKeeper, Bootstrap: self.Address(), Connect: a.settings.String(settings.ZooKeeperConnect), Notes: io.Discard,
		Timeout: timeout, Grace: doctor.DefaultGrace, DiskLimit: doctor.DefaultDiskLimit, CertificateDays: doctor.DefaultCertificateDays,
	}
	if !a.zooKeeper.Connected(ctx) {
		d.ZooKeeper, d.NoZooKeeper = nil, fmt.Errorf("broker %d cannot reach ZooKeeper", a.id)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	return series.Scan(ctx, d)
}
