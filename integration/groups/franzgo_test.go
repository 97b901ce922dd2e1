package groups

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm/klamm/integration/internal/harness"
)

const franzGoArgument = "franz-go-member"

// franzGo runs this test binary again, so that there is a process to kill.
func franzGo(t *testing.T, args ...string) *exec.Cmd {
	self, err := os.Executable()
	harness.Check(t, err)
	return exec.Command(self, append([]string{franzGoArgument}, args...)...)
}

// franzGoWith takes the few of librdkafka's settings that franzGoOption knows.
func franzGoWith(settings ...string) client {
	return func(t *testing.T, args ...string) *exec.Cmd { return franzGo(t, append(args, settings...)...) }
}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == franzGoArgument {
		runFranzGoMember(os.Args[2], os.Args[3], os.Args[4], os.Args[5], os.Args[6:])
		return
	}
	m.Run()
}

func franzGoOption(setting string) kgo.Opt {
	switch name, value, _ := strings.Cut(setting, "="); {
	case setting == "group.protocol=consumer":
		return kgo.ServerSideBalancer()
	case setting == "group.remote.assignor=range":
		return kgo.Balancers(kgo.RangeBalancer())
	case setting == "auto.offset.reset=earliest":
		return kgo.ConsumeStartOffset(kgo.NewOffset().AtStart())
	case name == "group.instance.id":
		return kgo.InstanceID(value)
	case name == "sasl.username":
		return kgo.SASL(plain.Auth{User: value, Pass: harness.Password(value)}.AsMechanism())
	case name == "session.timeout.ms":
		timeout, _ := time.ParseDuration(value + "ms") // NewClient refuses 0
		return kgo.SessionTimeout(timeout)
	}
	panic("unknown setting " + setting)
}

func runFranzGoMember(bootstrap, group, topic, name string, settings []string) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	note := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, consumer *kgo.Client, partitions map[string][]int32) {
			if event == revoked { // as the callback that this one replaces does
				if err := consumer.CommitMarkedOffsets(context.Background()); err != nil {
					fmt.Fprintln(os.Stderr, "committing:", err)
				}
			}
			for topic, indexes := range partitions {
				for _, index := range indexes {
					if err := appendLine(os.Getenv(historyVariable), name, event, fmt.Sprint(topic, "-", index)); err != nil {
						panic(err)
					}
				}
			}
		}
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(bootstrap, ",")...), kgo.ClientID(name), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic),
		// Commits that come faster than a busy machine answers them queue up, and hold up a revocation.
		kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()), kgo.AutoCommitMarks(), kgo.AutoCommitInterval(time.Second),
		kgo.SessionTimeout(4 * time.Second), kgo.HeartbeatInterval(200 * time.Millisecond), kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.MetadataMinAge(200 * time.Millisecond),
		kgo.OnPartitionsAssigned(note(assigned)), kgo.OnPartitionsRevoked(note(revoked)), kgo.OnPartitionsLost(note(lost)),
	}
	if strings.HasPrefix(topic, "^") {
		options = append(options, kgo.ConsumeRegex())
	}
	for _, setting := range settings {
		options = append(options, franzGoOption(setting))
	}
	consumer, err := kgo.NewClient(options...)
	if err != nil {
		panic(err)
	}
	defer consumer.Close()
	for ctx.Err() == nil {
		fetches := consumer.PollFetches(ctx)
		fetches.EachError(func(_ string, _ int32, err error) { fmt.Fprintln(os.Stderr, err) })
		fetches.EachRecord(func(r *kgo.Record) {
			fmt.Println(r.Partition, r.Offset)
			consumer.MarkCommitRecords(r)
		})
	}
}
