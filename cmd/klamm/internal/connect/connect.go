// Package connect turns a command's flags into a Kafka client or a ZooKeeper
// session. It is the one place that knows how a cluster is reached, so every
// command takes the same flags and variables. Once the flags are parsed, a
// Target may be used from any goroutine.
package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/coordinator"
)

// The defaults are the addresses of klamm dev.
const (
	defaultBrokers   = "127.0.0.1:9092"
	defaultZooKeeper = "127.0.0.1:2181"
	defaultTimeout   = 15 * time.Second
)

// Target is the cluster that a command talks to.
type Target struct {
	// Brokers and ZooKeeper are empty unless a flag or a variable names them.
	Brokers, ZooKeeper string
	// CommandConfig is the path of a client's properties file, or empty.
	CommandConfig string
	// Timeout bounds one request with its retries.
	Timeout time.Duration
}

// AddKafkaFlags adds the flags that Kafka reads.
func (t *Target) AddKafkaFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&t.Brokers, "bootstrap-server", "b", "", "brokers, as `host:port,...` (default $KLAMM_BOOTSTRAP_SERVER, or "+defaultBrokers+")")
	t.Brokers = os.Getenv("KLAMM_BOOTSTRAP_SERVER")
	t.addTimeout(flags)
	t.addCommandConfig(flags)
}

// AddZooKeeperFlags adds the flags that ZooKeeperOptions reads.
func (t *Target) AddZooKeeperFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&t.ZooKeeper, "zookeeper", "z", "", "ZooKeeper, as `host:port,.../chroot` (default $KLAMM_ZOOKEEPER, or "+defaultZooKeeper+")")
	t.ZooKeeper = os.Getenv("KLAMM_ZOOKEEPER")
	t.addTimeout(flags)
	t.addCommandConfig(flags)
}

func (t *Target) addTimeout(flags *pflag.FlagSet) {
	if flags.Lookup("timeout") == nil {
		flags.DurationVar(&t.Timeout, "timeout", defaultTimeout, "how long to wait for an answer")
	}
}

func (t *Target) check() error {
	if t.Timeout < time.Second {
		return fmt.Errorf("--timeout is %v, and must be at least 1s", t.Timeout)
	}
	return nil
}

// Bootstrap is the brokers that are asked first.
func (t *Target) Bootstrap() string { return cmp.Or(t.Brokers, defaultBrokers) }

// KafkaOptions are the options of every client. Later options override them.
func (t *Target) KafkaOptions() ([]kgo.Opt, error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	seeds := strings.FieldsFunc(t.Bootstrap(), func(r rune) bool { return r == ',' || r == ' ' })
	if len(seeds) == 0 {
		return nil, errors.New("--bootstrap-server names no broker")
	}
	for i, seed := range seeds { // as copied from advertised.listeners
		if _, address, found := strings.Cut(seed, "://"); found {
			seeds[i] = address
		}
	}
	secured, err := t.kafkaSecurity()
	return append(secured,
		kgo.SeedBrokers(seeds...),
		kgo.ClientID("klamm"),
		kgo.DialTimeout(t.Timeout/3),
		kgo.RequestTimeoutOverhead(max(t.Timeout/3, time.Second)), // so that one frozen broker leaves time to ask another
		kgo.RetryTimeout(t.Timeout),
		kgo.MetadataMinAge(100*time.Millisecond),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries, 10)) * 50 * time.Millisecond }),
		kgo.DisableClientMetrics(),
	), err
}

// Kafka returns a client that has reached a broker. Close it.
func (t *Target) Kafka(ctx context.Context, more ...kgo.Opt) (*kgo.Client, error) {
	options, err := t.KafkaOptions()
	if err != nil {
		return nil, err
	}
	client, err := kgo.NewClient(append(options, more...)...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		client.Close()
		if t.Brokers == "" {
			return nil, fmt.Errorf("no broker answers at %s: %w\nName one with --bootstrap-server, or start a cluster with 'klamm dev'", defaultBrokers, err)
		}
		return nil, fmt.Errorf("no broker answers at %s: %w", t.Brokers, err)
	}
	return client, nil
}

// ZooKeeperOptions say how to reach ZooKeeper.
func (t *Target) ZooKeeperOptions() (coordinator.Options, error) {
	secured, err := t.zooKeeperSecurity()
	return coordinator.Options{Connect: cmp.Or(t.ZooKeeper, defaultZooKeeper), ConnectionTimeout: t.Timeout, Security: secured}, cmp.Or(t.check(), err)
}

// Inspect opens a ZooKeeper session without creating any znode. Close it.
func (t *Target) Inspect(ctx context.Context) (*coordinator.Client, error) {
	options, err := t.ZooKeeperOptions()
	if err != nil {
		return nil, err
	}
	return coordinator.Inspect(ctx, options)
}
