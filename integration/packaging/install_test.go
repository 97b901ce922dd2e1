package packaging

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker"
	"github.com/klamm/klamm/integration/internal/harness"
)

// runIn sets no deadline, since a first build may take minutes.
func runIn(t *testing.T, dir string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
	return string(out)
}

// ownEnvironment is the test's, without settings meant for the user's own brokers.
func ownEnvironment() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "KAFKA_") })
}

func TestArchiveCarriesARecord(t *testing.T) {
	t.Parallel()
	dist := harness.Dir(t)
	runIn(t, harness.Root(t), "make", "dist", "DIST="+dist, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	listed, err := os.ReadFile(filepath.Join(dist, "SHA256SUMS"))
	harness.Check(t, err)
	checksum, name, _ := strings.Cut(strings.TrimSpace(string(listed)), "  ")
	archive, err := os.ReadFile(filepath.Join(dist, name))
	if harness.Check(t, err); fmt.Sprintf("%x", sha256.Sum256(archive)) != checksum {
		t.Errorf("%s does not have the checksum %s", name, checksum)
	}
	runIn(t, dist, "tar", "-xzf", name)
	home := filepath.Join(dist, strings.TrimSuffix(name, ".tar.gz"))
	binary := filepath.Join(home, "klamm")

	if version, said := strings.Split(name, "_")[1], runIn(t, dist, binary, "version"); !strings.Contains(said, version) {
		t.Errorf("the archive is of %s, but its binary says %s", version, said)
	}
	if runtime.GOOS == "linux" {
		file, err := elf.Open(binary)
		harness.Check(t, err)
		defer file.Close()
		if file.Section(".interp") != nil {
			t.Error("the binary is not static")
		}
	}
	for file, part := range map[string]string{
		"config/klamm.service": "klamm broker /etc/klamm/server.properties", "THIRD_PARTY_LICENSES": "github.com/go-zookeeper/zk",
		"LICENSE": "Apache License", "docs/operations.md": "# Operations",
		"monitoring/alerts.yaml": "alert: KlammBrokerDown", "monitoring/dashboard.json": `"panels"`,
	} {
		if text, err := os.ReadFile(filepath.Join(home, file)); !strings.Contains(string(text), part) {
			t.Errorf("%s lacks %q: %v", file, part, err)
		}
	}
	for _, sample := range []string{"server.properties", "server.yaml"} {
		config, err := broker.LoadConfig(filepath.Join(home, "config", sample), nil, nil)
		if harness.Check(t, err); len(config.Warnings()) > 0 {
			t.Errorf("%s: %q", sample, config.Warnings())
		}
	}
	carryRecord(t, binary)
}

// It installs the last commit, so a change that is not yet committed is not in it.
func TestInstallFromACloneCarriesARecord(t *testing.T) {
	t.Parallel()
	git, dir := harness.Program(t, "git"), harness.Dir(t)
	if _, err := os.Stat(filepath.Join(harness.Root(t), ".git")); err != nil {
		harness.Missing(t, "this is not a git repository")
	}
	runIn(t, dir, git, "clone", "--quiet", "--depth", "1", "file://"+harness.Root(t), "clone")
	runIn(t, filepath.Join(dir, "clone"), "env", "GOBIN="+filepath.Join(dir, "bin"), "make", "install")
	harness.Check(t, os.RemoveAll(filepath.Join(dir, "clone")))
	carryRecord(t, filepath.Join(dir, "bin", "klamm"))
}

// carryRecord runs `klamm dev` outside the checkout, with Kafka's download as its source of ZooKeeper.
func carryRecord(t *testing.T, binary string) {
	kafkaHome := filepath.Dir(filepath.Dir(harness.Kafka39.Launcher(t, "kafka-topics")))
	port := strconv.Itoa(harness.FreePort(t))
	cmd := exec.Command(binary, "dev", "--brokers", "1", "--port", port, "--zookeeper-port", strconv.Itoa(harness.FreePort(t)))
	cmd.Dir, cmd.Env = harness.Dir(t), append(ownEnvironment(), "KAFKA_HOME="+kafkaHome)
	dev := harness.Spawn(t, cmd)
	var console []string
	harness.Eventually(t, "klamm dev names its console", func() error {
		if console = regexp.MustCompile(`The console is at (\S+)\n`).FindStringSubmatch(dev.Stdout()); console == nil {
			return fmt.Errorf("it printed:\n%s%s", dev.Stdout(), dev.Stderr())
		}
		return nil
	})
	roundTrip(t, "127.0.0.1:"+port, "127.0.0.1:"+port)
	harness.Check(t, fetch(console[1]+"/main.js"))
	harness.Check(t, dev.Signal(syscall.SIGINT))
	dev.Output()
}

// roundTrip writes a record through one address and reads it through the other.
func roundTrip(t *testing.T, in, out string) {
	t.Helper()
	ctx := harness.Context(t)
	producer, err := kgo.NewClient(kgo.SeedBrokers(in), kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(50*time.Millisecond))
	harness.Check(t, err)
	defer producer.Close()
	harness.Check(t, producer.ProduceSync(ctx, &kgo.Record{Topic: "demo", Value: []byte("hello")}).FirstErr())
	consumer, err := kgo.NewClient(kgo.SeedBrokers(out), kgo.ConsumeTopics("demo"), kgo.MetadataMinAge(50*time.Millisecond))
	harness.Check(t, err)
	defer consumer.Close()
	if got := harness.Values(consumer.PollFetches(ctx).Records()); !slices.Equal(got, []string{"hello"}) {
		t.Errorf("read %q", got)
	}
}

func fetch(url string) error {
	response, err := http.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	return nil
}
