// Package groups tests consumer groups with real clients and tools.
package groups

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

// A client makes the command for one member of a group. Every member program
// takes the bootstrap list, group, topic and client id; prints "partition offset"
// for each record before it commits it; and leaves the group on SIGTERM. Where
// there is no committed offset it starts at the end, so a lost one skips records.
type client func(t *testing.T, args ...string) *exec.Cmd

// installed returns a path that install-clients.sh fills.
func installed(t *testing.T, elements ...string) string {
	path := filepath.Join(append([]string{harness.Root(t), ".tools", "clients"}, elements...)...)
	if _, err := os.Stat(path); err != nil {
		harness.Missing(t, "%s is missing: run integration/groups/install-clients.sh", path)
	}
	return path
}

func java(release harness.Release, settings ...string) client {
	return func(t *testing.T, args ...string) *exec.Cmd {
		source, err := filepath.Abs("testdata/Member.java")
		harness.Check(t, err)
		return release.JavaCommand(t, source, append(args, settings...)...)
	}
}

func python(t *testing.T, script string, args ...string) *exec.Cmd {
	cmd := exec.Command(harness.Program(t, "python3"), append([]string{"-B", "testdata/" + script}, args...)...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+installed(t, "python"))
	return cmd
}

func librdkafka(assignor string) client {
	return func(t *testing.T, args ...string) *exec.Cmd {
		return python(t, "librdkafka_member.py", append(args, assignor)...)
	}
}

func kafkaPython(t *testing.T, args ...string) *exec.Cmd {
	return python(t, "kafka_python_member.py", args...)
}

func kafkaJS(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.Command(harness.Program(t, "node"), append([]string{"testdata/kafkajs_member.js"}, args...)...)
	cmd.Env = append(os.Environ(), "NODE_PATH="+installed(t, "node", "node_modules"))
	return cmd
}

func sarama(t *testing.T, args ...string) *exec.Cmd {
	return exec.Command(installed(t, "sarama", "member"), args...)
}

const franzGoArgument = "franz-go-member"

// franzGo runs this test binary again, so that there is a process to kill.
func franzGo(t *testing.T, args ...string) *exec.Cmd {
	self, err := os.Executable()
	harness.Check(t, err)
	return exec.Command(self, append([]string{franzGoArgument}, args...)...)
}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == franzGoArgument {
		runFranzGoMember(os.Args[2], os.Args[3], os.Args[4], os.Args[5])
		return
	}
	m.Run()
}

func runFranzGoMember(bootstrap, group, topic, name string) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	consumer, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(bootstrap, ",")...), kgo.ClientID(name), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()), kgo.AutoCommitMarks(), kgo.AutoCommitInterval(100*time.Millisecond),
		kgo.SessionTimeout(4*time.Second), kgo.HeartbeatInterval(200*time.Millisecond), kgo.FetchMaxWait(500*time.Millisecond),
	)
	if err != nil {
		panic(err)
	}
	defer consumer.Close()
	for ctx.Err() == nil {
		consumer.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
			fmt.Println(r.Partition, r.Offset)
			consumer.MarkCommitRecords(r)
		})
	}
}
