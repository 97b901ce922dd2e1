package packaging

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"gopkg.in/yaml.v3"

	"github.com/klamm/klamm/integration/internal/harness"
)

type service struct {
	Environment    map[string]string
	Ports, Volumes []string
	Healthcheck    struct{ Test []string }
	Build          struct{ Dockerfile string }
}

// network stands in for Docker's: each port of each container is a free port on loopback.
type network struct {
	t         *testing.T
	services  map[string]service
	zooKeeper string
	ports     map[string]string // by service:port
}

var hostAndPort = regexp.MustCompile(`[\w.-]*:\d+`)

func (n *network) inside(name, port string) string {
	if _, known := n.services[name]; !known {
		n.t.Fatalf("no service is named %q", name)
	}
	if strings.HasPrefix(name, "zookeeper-") && port == "2181" {
		return n.zooKeeper
	}
	if n.ports[name+":"+port] == "" {
		n.ports[name+":"+port] = fmt.Sprintf("127.0.0.1:%d", harness.FreePort(n.t))
	}
	return n.ports[name+":"+port]
}

// published follows an address of the host through the services' port mappings.
func (n *network) published(address string) string {
	for name, s := range n.services {
		for _, mapping := range s.Ports {
			if port, ok := strings.CutPrefix(mapping, address+":"); ok {
				return n.inside(name, port)
			}
		}
	}
	n.t.Fatalf("no service publishes %s", address)
	return ""
}

// translate rewrites the addresses in one of a service's settings.
func (n *network) translate(self, setting string) string {
	return hostAndPort.ReplaceAllStringFunc(setting, func(address string) string {
		switch host, port, _ := strings.Cut(address, ":"); host {
		case "":
			return n.inside(self, port)
		case "127.0.0.1":
			return n.published(address)
		default:
			return n.inside(host, port)
		}
	})
}

func TestComposeEnvironmentsMakeACluster(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(filepath.Join(harness.Root(t), "compose.yaml"))
	harness.Check(t, err)
	var file struct{ Services map[string]service }
	harness.Check(t, yaml.Unmarshal(text, &file))
	c := harness.Start(t, harness.Options{})
	n := &network{t, file.Services, c.ZooKeeper.Addrs()[0], map[string]string{}}

	brokers := map[string]*harness.Process{}
	for _, name := range []string{"broker-1", "broker-2", "broker-3"} {
		s := file.Services[name]
		_, err := os.Stat(filepath.Join(harness.Root(t), s.Build.Dockerfile))
		harness.Check(t, err)
		_, mount, _ := strings.Cut(s.Volumes[0], ":")
		if !strings.HasPrefix(s.Environment["KAFKA_LOG_DIRS"], mount+"/") {
			t.Fatalf("the records of %s are not on its volume", name)
		}
		cmd := exec.Command(harness.Binary(t), "broker")
		cmd.Env = ownEnvironment()
		for key, value := range s.Environment {
			cmd.Env = append(cmd.Env, key+"="+strings.Replace(n.translate(name, value), mount, filepath.Join(c.Dir, name), 1))
		}
		brokers[name] = harness.Spawn(t, cmd)
	}
	for name, process := range brokers {
		check := file.Services[name].Healthcheck.Test
		url := n.translate(name, strings.Replace(check[len(check)-1], "127.0.0.1", "", 1))
		harness.Eventually(t, name+" is healthy", func() error { return fetch(url) })
		if strings.Contains(process.Stderr(), "environment variable") {
			t.Errorf("%s complains of its settings:\n%s", name, process.Stderr())
		}
	}

	fromHost, fromNetwork := n.published("127.0.0.1:9092"), n.inside("broker-1", "9092")
	for seed, want := range map[string][]string{
		fromHost:    {fromHost, n.published("127.0.0.1:9093"), n.published("127.0.0.1:9094")},
		fromNetwork: {fromNetwork, n.inside("broker-2", "9092"), n.inside("broker-3", "9092")},
	} {
		client, err := kgo.NewClient(kgo.SeedBrokers(seed))
		harness.Check(t, err)
		defer client.Close()
		harness.Eventually(t, "a client is sent to addresses that it can reach", func() error {
			cluster, err := kadm.NewClient(client).BrokerMetadata(t.Context())
			var got []string
			for _, b := range cluster.Brokers {
				got = append(got, fmt.Sprintf("%s:%d", b.Host, b.Port))
			}
			if fmt.Sprint(got) != fmt.Sprint(want) {
				return fmt.Errorf("%s lists %v, want %v: %w", seed, got, want, err)
			}
			return nil
		})
	}
	roundTrip(t, fromHost, fromNetwork)
	harness.Check(t, fetch("http://"+n.published("127.0.0.1:9192")+"/safe-to-stop"))
}
