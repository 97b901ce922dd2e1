package dev

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/zkserver/childproc"
)

const stopGrace = time.Minute

// brokerProcess is a `klamm broker` that dev started.
type brokerProcess struct {
	*childproc.Process
	id       int
	addr     string
	logPath  string
	logStart int64 // what lies before is from earlier runs
}

func startBroker(p plan, id int) (*brokerProcess, error) {
	b := &brokerProcess{id: id, addr: p.brokerAddr(id), logPath: filepath.Join(p.brokerDir(id), "broker.log")}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(p.brokerDir(id), 0o755); err != nil {
		return nil, err
	}
	if err := writeSettings(p.settingsPath(id), p.settings(id)); err != nil {
		return nil, err
	}
	output, err := os.OpenFile(b.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }() // the child has its own copy
	if b.logStart, err = output.Seek(0, io.SeekEnd); err != nil {
		return nil, err
	}
	cmd := exec.Command(self, "broker", p.settingsPath(id))
	cmd.Stdout, cmd.Stderr = output, output
	// These would win over the file, and could send the broker into a real cluster.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "KAFKA_") })
	b.Process, err = childproc.Start(cmd)
	return b, err
}

// seesBrokers reports whether the broker answers, and lists a controller and that many brokers.
func (b *brokerProcess) seesBrokers(ctx context.Context, brokers int) bool {
	client, err := kgo.NewClient(kgo.SeedBrokers(b.addr), kgo.ClientID("klamm-dev"))
	if err != nil {
		return false
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{} // none; nil would mean all
	response, err := request.RequestWith(ctx, client.SeedBrokers()[0])
	return err == nil && len(response.Brokers) >= brokers && response.ControllerID >= 0
}

// stop ends a running broker, and fails if that does not go cleanly.
func (b *brokerProcess) stop() error {
	select {
	case <-b.Done():
		return nil
	default:
	}
	if err := b.Stop(stopGrace); err != nil {
		return fmt.Errorf("broker %d: %w", b.id, err)
	}
	// A broker that has only just been launched dies of the SIGTERM itself.
	if b.Wait() != nil && b.ExitDescription() != "was killed by SIGTERM" {
		return fmt.Errorf("broker %d %s while stopping%s", b.id, b.ExitDescription(), b.exitDetails())
	}
	return nil
}

// exitDetails returns the end of a sentence about the broker's exit: the cause from its log, if any,
// and the log's path.
func (b *brokerProcess) exitDetails() string {
	where := ". Its log is " + displayPath(b.logPath)
	if b.Wait() == nil || strings.HasPrefix(b.ExitDescription(), "was killed") {
		return where
	}
	file, err := os.Open(b.logPath)
	if err != nil {
		return where
	}
	defer func() { _ = file.Close() }()
	const most = 4 << 20 // a panic prints much after its cause
	size, _ := file.Seek(0, io.SeekEnd)
	tail, _ := io.ReadAll(io.NewSectionReader(file, max(b.logStart, size-most), most))
	if cause := causeIn(string(tail)); cause != "" {
		return ":\n  " + cause + "\n" + strings.TrimPrefix(where, ". ")
	}
	return where
}

// causeIn finds in a log the start of a crash report, or else the last error.
func causeIn(log string) (cause string) {
	for line := range strings.Lines(log) {
		var entry struct{ Level, Message, Error string }
		switch {
		case strings.HasPrefix(line, "panic: "), strings.HasPrefix(line, "fatal error: "), strings.HasPrefix(line, "SIG"), strings.HasPrefix(line, "klamm: "):
			return strings.TrimSpace(line)
		case json.Unmarshal([]byte(line), &entry) == nil && entry.Level == "error":
			cause = strings.TrimSuffix(entry.Message+": "+entry.Error, ": ")
		}
	}
	return cause
}
