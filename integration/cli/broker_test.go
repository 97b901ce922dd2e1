package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

// klamm prepares the binary to run in a folder of its own, free of the KAFKA_*
// settings of whoever runs the tests.
func klamm(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(harness.Binary(t), args...)
	cmd.Dir = harness.Dir(t)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "KAFKA_") && !strings.HasPrefix(entry, "KAFKA_HOME=")
	})
	return cmd
}

func assertContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("missing %q in:\n%s", part, text)
		}
	}
}

// assertFails runs cmd, which must exit with status 1 and say all these things.
func assertFails(t *testing.T, cmd *exec.Cmd, parts ...string) (stderr string) {
	t.Helper()
	p := harness.Spawn(t, cmd)
	if _ = p.Exit(); p.ExitDescription() != "exited with status 1" {
		t.Errorf("%v %s", cmd.Args, p.ExitDescription())
	}
	assertContains(t, p.Stderr(), parts...)
	return p.Stderr()
}

// waitFor waits until a running process has printed text.
func waitFor(t *testing.T, p *harness.Process, output func() string, text string) {
	t.Helper()
	harness.Eventually(t, "the output "+text, func() error {
		if strings.Contains(output(), text) {
			return nil
		}
		select {
		case <-p.Done():
			t.Fatalf("it %s before it printed %q:\n%s%s", p.ExitDescription(), text, output(), p.Stderr())
		default:
		}
		return fmt.Errorf("so far: %s", output())
	})
}

func stopWith(t *testing.T, p *harness.Process, signal syscall.Signal) {
	t.Helper()
	harness.Check(t, p.Signal(signal))
	if err := p.Exit(); err != nil {
		t.Errorf("after %s: %v\n%s", signal, err, p.Stderr())
	}
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

func occupy(t *testing.T, port int) {
	t.Helper()
	listener, err := net.Listen("tcp", loopback(port))
	harness.Check(t, err)
	t.Cleanup(func() { listener.Close() })
}

// brokerOn prepares a broker that is set up by flags alone.
func brokerOn(t *testing.T, zooKeeper string, port int) *exec.Cmd {
	t.Helper()
	return klamm(t, "broker", "--override", "zookeeper.connect="+zooKeeper,
		"--override", "listeners=PLAINTEXT://"+loopback(port), "--override", "log.dirs=data")
}

func TestHelpAndVersion(t *testing.T) {
	assertContains(t, harness.Run(t, klamm(t)), "broker", "dev", "version", "Examples:")
	assertContains(t, harness.Run(t, klamm(t, "broker", "--help")), "klamm broker server.properties", "--override key=value")
	assertContains(t, harness.Run(t, klamm(t, "dev", "--help")), "Examples:", "(default 3)", "(default 9092)", "(default 2181)")
	assertContains(t, harness.Run(t, klamm(t, "version")), "klamm ", "built with go1.")
	assertFails(t, klamm(t, "brokr"), "Did you mean this?", "broker")
	assertFails(t, klamm(t, "dev", "--broker", "1"), "unknown flag: --broker", "klamm dev --help")
	assertFails(t, klamm(t, "broker", "a.properties", "broker.id=1"), "put --override before")
}

func TestBadSettingsAreAllNamedAndNothingIsTouched(t *testing.T) {
	cmd := klamm(t, "broker", "server.properties", "--override", "compression.type=zip")
	cmd.Env = append(cmd.Env, "KAFKA_CFG_NUM_PARTITIONS=0", "KAFKA_OPTS=-Xmx1G")
	content := "log.dirs=data\nzookeeper.conect=x\nlisteners=SASL_SSL://127.0.0.1:0\nsasl.enabled.mechanisms=NTLM\nssl.key.password=Hunter2\n"
	harness.Check(t, os.WriteFile(filepath.Join(cmd.Dir, "server.properties"), []byte(content), 0o644))
	stderr := assertFails(t, cmd,
		`sasl.enabled.mechanisms is "NTLM" for listener SASL_SSL`,
		`environment variable KAFKA_CFG_NUM_PARTITIONS: num.partitions is "0"; it must be a whole number from 1`,
		`--override: compression.type is "zip"; it must be one of producer,`,
		"zookeeper.connect is not set", "server.properties:2", "did you mean zookeeper.connect?")
	if strings.Contains(stderr, "Hunter2") || strings.Contains(stderr, "KAFKA_OPTS") {
		t.Errorf("it said too much:\n%s", stderr)
	}
	if _, err := os.Stat(filepath.Join(cmd.Dir, "data")); err == nil {
		t.Error("the log dir was made")
	}
}

func TestBroker(t *testing.T) {
	zooKeeper := harness.Start(t, harness.Options{}).ZooKeeper

	t.Run("reads YAML and the environment, logs JSON, and exits 0 on SIGTERM", func(t *testing.T) {
		port := harness.FreePort(t)
		cmd := klamm(t, "broker", "broker.yaml", "--override", "broker.id=7")
		cmd.Env = append(cmd.Env, "KAFKA_BROKER_ID=6", "KAFKA_BROKER_RACK=from-environment")
		content := fmt.Sprintf("broker: {id: 5, rack: from-file}\nlisteners: PLAINTEXT://%s\nlog:\n  dirs: [data]\n  retension.hours: 1\nzookeeper.connect: %s/yaml\n",
			loopback(port), zooKeeper.Connect())
		harness.Check(t, os.WriteFile(filepath.Join(cmd.Dir, "broker.yaml"), []byte(content), 0o644))
		p := harness.Spawn(t, cmd)
		waitFor(t, p, p.Stderr, `"broker started"`)
		registration, err := zooKeeper.Get("/yaml/brokers/ids/7")
		harness.Check(t, err)
		assertContains(t, registration, "from-environment", loopback(port))

		stopWith(t, p, syscall.SIGTERM)
		if ids, err := zooKeeper.Children("/yaml/brokers/ids"); err != nil || len(ids) > 0 {
			t.Errorf("still registered: %v, %v", ids, err)
		}
		assertContains(t, p.Stderr(), "broker.yaml:5", "did you mean log.retention.hours?")
		for line := range strings.Lines(p.Stderr() + p.Stdout()) {
			var entry struct{ Level, Time, Message string }
			if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Level == "" || entry.Time == "" || entry.Message == "" {
				t.Errorf("not a JSON log entry: %s", line)
			}
		}
	})

	t.Run("logs text on a terminal, and exits 0 on Ctrl-C", func(t *testing.T) {
		screen, terminal := openTerminal(t)
		cmd := brokerOn(t, zooKeeper.Connect()+"/terminal", harness.FreePort(t))
		cmd.Env, cmd.Stderr = append(cmd.Env, "NO_COLOR=1"), terminal
		transcript, err := os.Create(filepath.Join(cmd.Dir, "screen"))
		harness.Check(t, err)
		defer transcript.Close()
		go func() { _, _ = io.Copy(transcript, screen) }()
		shown := func() string { text, _ := os.ReadFile(transcript.Name()); return string(text) }

		p := harness.Spawn(t, cmd)
		waitFor(t, p, shown, " INF broker started")
		stopWith(t, p, syscall.SIGINT)
		if strings.Contains(shown(), `"level"`) || strings.Contains(shown(), "\x1b") {
			t.Errorf("JSON or colour on the terminal:\n%s", shown())
		}
	})

	t.Run("makes its chroot and passes over ZooKeeper hosts that are down", func(t *testing.T) {
		connect := fmt.Sprintf("%s,%s,%s/two/levels", loopback(harness.FreePort(t)), zooKeeper.Connect(), loopback(harness.FreePort(t)))
		p := harness.Spawn(t, brokerOn(t, connect, harness.FreePort(t)))
		waitFor(t, p, p.Stderr, `"broker started"`)
		if ids, err := zooKeeper.Children("/two/levels/brokers/ids"); err != nil || !slices.Equal(ids, []string{"1001"}) {
			t.Errorf("registered as %v, want the generated id 1001: %v", ids, err)
		}
		if top, err := zooKeeper.Children("/"); err != nil || slices.Contains(top, "brokers") || slices.Contains(top, "controller") {
			t.Errorf("outside the chroot: %v, %v", top, err)
		}
		stopWith(t, p, syscall.SIGTERM)
	})

	t.Run("names a port in use", func(t *testing.T) {
		port := harness.FreePort(t)
		occupy(t, port)
		assertFails(t, brokerOn(t, zooKeeper.Connect()+"/taken", port), loopback(port), "in use")
	})
}

func TestBrokerWithZooKeeperDown(t *testing.T) {
	down := loopback(harness.FreePort(t))
	impatient := brokerOn(t, down, harness.FreePort(t))
	impatient.Args = append(impatient.Args, "--override", "zookeeper.connection.timeout.ms=300")
	assertFails(t, impatient, "ZooKeeper", down)

	patient := brokerOn(t, down, harness.FreePort(t))
	patient.Args = append(patient.Args, "--override", "zookeeper.connection.timeout.ms=3600000")
	p := harness.Spawn(t, patient)
	waitFor(t, p, p.Stderr, "klamm is starting")
	stopWith(t, p, syscall.SIGTERM)
}
