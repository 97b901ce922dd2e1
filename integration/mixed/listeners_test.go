package mixed

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// alter sets the dynamic settings, each written "key=value", of a broker id or with "" of all brokers.
func alter(t *testing.T, b *harness.Broker, resource string, settings ...string) error {
	changes := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: resource}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		changes.Configs = append(changes.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: &value})
	}
	response, err := b.Request(harness.Context(t), &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{changes}})
	harness.Check(t, err)
	result := response.(*kmsg.IncrementalAlterConfigsResponse).Resources[0]
	if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
		return fmt.Errorf("%w: %s", err, *result.ErrorMessage)
	}
	return nil
}

// brokersSeenAt logs in at an address, and returns the addresses that it is told.
func brokersSeenAt(address string) (map[int32]string, error) {
	conn := wire.New(address, harness.Patience)
	defer conn.Close()
	conn.Login("alice", harness.Password("alice"))
	response, err := conn.Do(&kmsg.MetadataRequest{Version: 9})
	if err != nil {
		return nil, err
	}
	seen := map[int32]string{}
	for _, b := range response.(*kmsg.MetadataResponse).Brokers {
		seen[b.NodeID] = fmt.Sprint(b.Host, ":", b.Port)
	}
	return seen, nil
}

// Each broker's file has the listener OLD. Kafka, and then klamm, replaces it dynamically with NEW, which
// asks for a login. In the end klamm takes the place of Kafka.
func TestDynamicListenersUnderEitherController(t *testing.T) {
	for _, controller := range []harness.Kind{harness.Klamm, harness.Java} {
		t.Run(string(controller), func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Options{Settings: map[string]string{
				"password.encoder.secret": "s3cret", "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,OLD:PLAINTEXT"}})
			java, klamm := c.Add(harness.Java), c.Add(harness.Klamm)
			old, added := map[int32]string{}, map[int32]string{}
			for _, b := range c.Brokers {
				old[b.ID], added[b.ID] = fmt.Sprint("127.0.0.1:", harness.FreePort(t)), fmt.Sprint("127.0.0.1:", harness.FreePort(t))
				b.Settings["listeners"] += ",OLD://" + old[b.ID]
				b.Settings["advertised.listeners"] = b.Settings["listeners"]
			}
			first, second := klamm, java
			if controller == harness.Java {
				first, second = java, klamm
			}
			first.Start()
			c.Controller()
			second.Start()
			c.WaitForBrokers()
			wantNewListeners := func() {
				t.Helper()
				for _, b := range c.Brokers {
					harness.Eventually(t, fmt.Sprintf("%s serves NEW and not OLD", b), func() error {
						if seen, err := brokersSeenAt(added[b.ID]); !maps.Equal(seen, added) {
							return errors.Join(err, fmt.Errorf("it names %v, not %v", seen, added))
						}
						conn, err := net.Dial("tcp", old[b.ID])
						if errors.Is(err, syscall.ECONNREFUSED) {
							return nil
						} else if err == nil {
							conn.Close()
						}
						return errors.Join(err, errors.New("OLD does not refuse connections"))
					})
				}
			}

			epochs := map[*harness.Broker]int64{}
			for _, b := range c.Brokers {
				epochs[b] = b.Epoch()
				wantBadListenersRefused(t, b, added[b.ID])
				listeners := "PLAINTEXT://" + b.Addr() + ",NEW://" + added[b.ID]
				harness.Check(t, alter(t, b, fmt.Sprint(b.ID), "listeners="+listeners, "advertised.listeners="+listeners,
					"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,NEW:SASL_PLAINTEXT",
					"listener.name.new.sasl.enabled.mechanisms=PLAIN", "listener.name.new.plain.sasl.jaas.config="+harness.PlainJAAS(),
					"listener.name.new.plain.connections.max.reauth.ms=3600000"))
			}
			wantNewListeners()
			for b, epoch := range epochs {
				if b.Epoch() != epoch {
					t.Errorf("%s has registered anew", b)
				}
			}

			preflight := exec.Command(harness.Binary(t), "preflight")
			for key, value := range java.Settings {
				preflight.Args = append(preflight.Args, "--override", key+"="+value)
			}
			if output, err := preflight.CombinedOutput(); err != nil {
				t.Errorf("preflight ends with %v, and prints:\n%s", err, output)
			}
			java.Swap(harness.Klamm)
			wantNewListeners()
			harness.Check(t, alter(t, java, fmt.Sprint(java.ID), "leader.replication.throttled.rate=1000000"))
		})
	}
}

func wantBadListenersRefused(t *testing.T, b *harness.Broker, free string) {
	id, own := fmt.Sprint(b.ID), b.Settings["listeners"]
	for what, err := range map[string]error{
		"listeners for all brokers":             alter(t, b, "", "listeners="+own),
		"a store without a listener's prefix":   alter(t, b, id, "ssl.truststore.type=PEM"),
		"a malformed listener":                  alter(t, b, id, "listeners=nonsense"),
		"a listener without a protocol":         alter(t, b, id, "listeners="+own+",NEW://"+free),
		"a name twice":                          alter(t, b, id, "listeners="+own+",OLD://"+free),
		"advertising what is not a listener":    alter(t, b, id, "listeners=PLAINTEXT://"+b.Addr()),
		"advertising every interface":           alter(t, b, id, "advertised.listeners=PLAINTEXT://0.0.0.0:9092"),
		"no advertised listener for brokers":    alter(t, b, id, "advertised.listeners=OLD://"+free),
		"another protocol for an open listener": alter(t, b, id, "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,OLD:SSL"),
	} {
		if !errors.Is(err, kerr.InvalidRequest) {
			t.Errorf("%s answers %s with %v", b, what, err)
		}
	}
}
