// Package groups tests consumer groups with real clients and tools.
package groups

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

// A client makes the command for one member of a group. Every member program
// takes the bootstrap list, group, topic and client id; prints "partition offset"
// for each record before it commits it; and leaves the group on SIGTERM. Where
// there is no committed offset it starts at the end, so a lost one skips records.
//
// Those of Java, librdkafka and franz-go also take settings, and a pattern that begins
// with ^ for a topic. They write their part of the group's history.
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
	return librdkafkaWith("partition.assignment.strategy=" + assignor)
}

func librdkafkaWith(settings ...string) client {
	return func(t *testing.T, args ...string) *exec.Cmd {
		return python(t, "librdkafka_member.py", append(args, settings...)...)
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
