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
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/security"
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
	// Brokers and ZooKeeper are empty unless something names them. Until the first options are asked for,
	// only the flags have been read.
	Brokers, ZooKeeper string
	// CommandConfig is the path of a client's properties file, or empty.
	CommandConfig string
	// Timeout bounds one request with its retries.
	Timeout time.Duration

	// profile is the name of the one in use, if any.
	profile    string
	flags      *pflag.FlagSet
	resolving  sync.Once
	unresolved error

	// The client file is read once, since it may be a pipe.
	reading    sync.Once
	clientFile security.Settings
	unreadable error
}

// AddKafkaFlags adds the flags that Kafka reads.
func (t *Target) AddKafkaFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&t.Brokers, "bootstrap-server", "b", "", "brokers, as `host:port,...` (default $KLAMM_BOOTSTRAP_SERVER, or "+defaultBrokers+")")
	t.addSharedFlags(flags)
}

// AddZooKeeperFlags adds the flags that ZooKeeperOptions reads.
func (t *Target) AddZooKeeperFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&t.ZooKeeper, "zookeeper", "z", "", "ZooKeeper, as `host:port,.../chroot` (default $KLAMM_ZOOKEEPER, or "+defaultZooKeeper+")")
	t.addSharedFlags(flags)
}

func (t *Target) addSharedFlags(flags *pflag.FlagSet) {
	if t.flags == nil {
		t.flags = flags
		flags.StringVar(&t.profile, "profile", "", "the cluster, by the `name` that 'klamm profile' gave it (default $KLAMM_PROFILE)")
		flags.StringVar(&t.CommandConfig, "command-config", "", "a Kafka client's properties `file`, for brokers, TLS and logins (default $KLAMM_COMMAND_CONFIG)")
		flags.DurationVar(&t.Timeout, "timeout", defaultTimeout, "how long to wait for an answer")
	}
}

func (t *Target) check() error {
	if t.Timeout < time.Second {
		return fmt.Errorf("--timeout is %v, and must be at least 1s", t.Timeout)
	}
	t.resolving.Do(func() { t.unresolved = t.resolve() })
	return t.unresolved
}

// Bootstrap is the brokers that are asked first.
func (t *Target) Bootstrap() string { return cmp.Or(t.Brokers, defaultBrokers) }

// KafkaOptions are the options of every client. Later options override them.
func (t *Target) KafkaOptions() ([]kgo.Opt, error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	if t.profile != "" && t.Brokers == "" {
		return nil, fmt.Errorf("profile %s names no brokers; give --bootstrap-server", t.profile)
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
	if err := t.check(); err != nil {
		return coordinator.Options{}, err
	}
	if t.profile != "" && t.ZooKeeper == "" {
		return coordinator.Options{}, fmt.Errorf("profile %s names no ZooKeeper; give --zookeeper", t.profile)
	}
	secured, err := t.zooKeeperSecurity()
	return coordinator.Options{Connect: cmp.Or(t.ZooKeeper, defaultZooKeeper), ConnectionTimeout: t.Timeout, Security: secured}, err
}

// Inspect opens a ZooKeeper session without creating any znode. Close it.
func (t *Target) Inspect(ctx context.Context) (*coordinator.Client, error) {
	options, err := t.ZooKeeperOptions()
	if err != nil {
		return nil, err
	}
	return coordinator.Inspect(ctx, options)
}
