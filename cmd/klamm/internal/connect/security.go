package connect

import (
	"context"
	"fmt"
	"net"
	"os"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/trouble"
)

// fromCommandConfig makes something of the properties file, and names that in any error.
func fromCommandConfig[T any](t *Target, follow func(security.Settings) (T, error)) (result T, err error) {
	t.reading.Do(func() { t.clientFile, t.unreadable = security.ReadClientFile(t.CommandConfig, os.Environ()) })
	if err = t.unreadable; err == nil {
		result, err = follow(t.clientFile)
	}
	if err != nil && t.CommandConfig != "" {
		err = fmt.Errorf("--command-config %s: %w", t.CommandConfig, err)
	}
	return result, err
}

func (t *Target) kafkaSecurity() (options []kgo.Opt, err error) {
	client, err := fromCommandConfig(t, security.NewClient)
	if client.Encrypt != nil {
		options = append(options, kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, t.Timeout/3)
			defer cancel()
			return client.Dial(ctx, network, address)
		}))
	}
	if client.Login != nil {
		options = append(options, kgo.SASL(client.Login))
	}
	return options, err
}

func (t *Target) zooKeeperSecurity() (coordinator.Security, error) {
	return fromCommandConfig(t, func(get security.Settings) (coordinator.Security, error) {
		return security.ZooKeeper(get, trouble.Reporter{}, zerolog.Nop())
	})
}
