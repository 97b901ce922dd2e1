package commands

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

// everyday are the scenes that leave a cluster of two brokers as they found it.
var everyday = map[string]func(*testing.T, operator){
	"topics":         topics,
	"records":        recordsRoundTrip,
	"ranges":         ranges,
	"transactions":   rangesWithTransactions,
	"bad records":    badRecords,
	"groups":         groups,
	"a live group":   liveGroup,
	"files":          files,
	"znodes":         znodes,
	"secrets":        secrets,
	"watched znodes": watchedZnodes,
}

func TestEveryday(t *testing.T) {
	t.Parallel()
	shared := newClusters(t)
	for _, kind := range []harness.Kind{harness.Klamm, harness.Java} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			o := shared.start(t, harness.Options{Brokers: harness.Brokers(2, kind)})
			for name, scene := range everyday {
				t.Run(name, func(t *testing.T) { scene(t, o.in(t)) })
			}
			says(t, o.run("status"), "up, controller", o.Brokers[1].Addr(), "Healthy.")
			o.healthy()
			if kind == harness.Java {
				t.Run("moves", func(t *testing.T) { movesOnJava(t, o.in(t)) })
				t.Run("administration", func(t *testing.T) { administerJava(t, o.in(t)) })
			} else {
				t.Run("keys", func(t *testing.T) { keysLandAsInJava(t, o.in(t)) })
				t.Run("help", func(t *testing.T) { helpAndCompletion(t, o.in(t)) })
			}
		})
	}
}

func topics(t *testing.T, o operator) {
	says(t, o.run("topic", "create", "orders", "-p", "3", "-r", "2", "-c", "retention.ms=86400000"), "Created topic orders: 3 partitions of 2 replicas.")
	o.pipe("a\nb\n", "produce", "orders", "-p", "1")
	type partition struct {
		Partition, End, Bytes int
		ISR                   []int32
	}
	detail := decode[struct {
		Settings   map[string]string
		Partitions []partition
	}](t, o.run("topic", "describe", "orders", "--json"))
	equal(t, "settings", detail.Settings, map[string]string{"retention.ms": "86400000"})
	if p := detail.Partitions[1]; p.End != 2 || p.Bytes == 0 || len(p.ISR) != 2 || detail.Partitions[0].End != 0 {
		t.Errorf("partitions: %+v", detail.Partitions)
	}
	says(t, o.run("topic", "describe", "orders", "--all"), "3 partitions of 2 replicas", "cleanup.policy delete")
	says(t, o.run("topic", "list"), fmt.Sprintf("orders 3 2 %d B ok", detail.Partitions[1].Bytes))

	says(t, o.run("topic", "create", "orders", "--if-not-exists"), "exists already")
	says(t, o.exits(exitFailure, "", "topic", "create", "orders", "spare"), "Created topic spare", "orders was not created", "TOPIC_ALREADY_EXISTS")
	o.refuses("INVALID_REPLICATION_FACTOR", "topic", "create", "wide", "-r", "9")
	o.refuses("INVALID_PARTITIONS", "topic", "create", "none", "-p", "0")
	o.refuses("retension.ms", "topic", "create", "typo", "-c", "retension.ms=1")
	o.refuses("topic typo does not exist", "topic", "describe", "typo")
	for _, answer := range []string{"n\n", "y\n"} { // a pipe is no terminal, whatever it says
		says(t, o.exits(exitFailure, answer, "topic", "delete", "orders"), "add --yes")
	}
	o.refuses("state of groups", "topic", "delete", "--yes", "__consumer_offsets")
	says(t, o.exits(exitFailure, "", "topic", "delete", "--yes", "orders", "spare", "typo"), "Deleted topic orders.", "typo was not deleted: it does not exist")
	harness.Eventually(t, "the topics are gone", func() error {
		if left, err := o.ZooKeeper.Children("/admin/delete_topics"); err != nil || len(left) > 0 {
			return fmt.Errorf("%v %w", left, err)
		}
		return nil
	})
	if list := o.run("topic", "list"); strings.Contains(list, "orders") {
		t.Errorf("still listed:\n%s", list)
	}
}

func recordsRoundTrip(t *testing.T, o operator) {
	o.run("topic", "create", "mixed", "mixed-copy")
	o.pipe("k1\tv\t1\n\tempty key\ngone\t\n", "produce", "mixed", "-K", `\t`, "-Z", "-H", "a=b=c", "--compression", "zstd")
	o.pipe("\xff\x00\n\x1b[2J", "produce", "mixed", "--delimiter", "", "--key", "\xfe")
	o.pipe("\nno newline", "produce", "mixed", "--acks", "1", "--linger", "0", "--batch-size", "1KiB")
	harness.Eventually(t, "all six are committed", func() error {
		if end := o.EndOffsets("mixed")[0]; end != 6 {
			return fmt.Errorf("%d are", end)
		}
		return nil
	})
	var stored []string
	for _, r := range o.ReadAll("mixed")[0] {
		stored = append(stored, fmt.Sprintf("%q %v %q %v %s", r.Key, r.Key == nil, r.Value, r.Value == nil, r.Headers))
	}
	equal(t, "what a client reads", stored, []string{
		`"k1" false "v\t1" false [{a b=c}]`, `"" false "empty key" false [{a b=c}]`, `"gone" false "" true [{a b=c}]`,
		`"\xfe" false "\xff\x00\n\x1b[2J" false []`, `"" true "" false []`, `"" true "no newline" false []`,
	})
	equal(t, "a layout", o.run("consume", "mixed", "-n", "1", "-f", `%t %p %o %k %v{hex} %h\n`), "mixed 0 0 k1 760931 a=b=c \n")
	exported := o.run("consume", "mixed", "-e", "--json")
	o.pipe(exported, "produce", "mixed-copy", "--json")
	equal(t, "the copy", strings.ReplaceAll(o.run("consume", "mixed-copy", "-e", "--json"), "mixed-copy", "mixed"), exported)
}

func keysLandAsInJava(t *testing.T, o operator) {
	o.run("topic", "create", "by-java", "by-klamm", "-p", "7")
	input := ":empty\nnaïve:x\n"
	for i := range 200 {
		input += fmt.Sprintf("%s%d:x\n", strings.Repeat("k", i%9), i)
	}
	java := o.Command(harness.Kafka39, "kafka-console-producer", "--topic", "by-java", "--property", "parse.key=true", "--property", "key.separator=:")
	java.Stdin, java.Env = strings.NewReader(input), append(os.Environ(), "LC_ALL=C.UTF-8")
	harness.Run(t, java)
	o.pipe(input, "produce", "by-klamm", "-K", ":")
	placed := sortedLines(o.run("consume", "by-klamm", "-e", "-f", `%k %p\n`))
	equal(t, "records", len(placed), 202)
	equal(t, "partitions", placed, sortedLines(o.run("consume", "by-java", "-e", "-f", `%k %p\n`)))
}

func ranges(t *testing.T, o operator) {
	o.run("topic", "create", "days", "-p", "2", "-c", "retention.ms=-1")
	input := ""
	for day := range 6 {
		input += fmt.Sprintf(`{"value":"%d","time":"2020-01-0%dT12:00:00Z"}`+"\n", day, day+1)
	}
	o.pipe(input, "produce", "days", "--json", "-p", "0")
	for flags, want := range map[string]string{
		"-e":                           "012345",
		"-e -p 1":                      "",
		"-e --from end":                "",
		"-e --from -2":                 "45",
		"-e --from -20":                "012345",
		"-e --from 1h":                 "",
		"-e --from 9":                  "",
		"-n 2 --from 3":                "34",
		"--from 1 --until 3":           "12",
		"--from 4 --until 400":         "45",
		"-e --from @1578139200000":     "345",
		"--until 2020-01-02T12:00:00Z": "0",
		"--from 2020-01-02T13:00:00Z --until 2020-01-05T00:00:00Z": "23",
	} {
		equal(t, flags, o.run(append([]string{"consume", "days", "-f", "%v"}, strings.Fields(flags)...)...), want)
	}
	following := o.spawn("consume", "days", "--from", "5")
	awaitOutput(t, following, "5\n")
	o.pipe("6\n", "produce", "days", "-p", "0")
	awaitOutput(t, following, "6\n")
	harness.Check(t, following.Signal(syscall.SIGINT))
	equal(t, "followed", following.Output(), "5\n6\n")
	o.refuses("has no partition 2", "consume", "days", "-p", "2")
	o.refuses("topic dais does not exist", "consume", "dais")
	o.refuses("want start, end", "consume", "days", "--from", "yesterday")
}

func (o operator) transaction(id, topic, value string) *kgo.Client {
	client := o.Client(kgo.TransactionalID(id), kgo.TransactionTimeout(harness.Patience))
	harness.Check(o.t, client.BeginTransaction())
	harness.Check(o.t, client.ProduceSync(harness.Context(o.t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	return client
}

// The stable range ends in an aborted record whose marker lies beyond it, so nothing that is fetched says "done".
func rangesWithTransactions(t *testing.T, o operator) {
	o.run("topic", "create", "ledger")
	awaitEnd := func(want int64) {
		harness.Eventually(t, "the marker is written", func() error {
			if end := o.EndOffsets("ledger")[0]; end != want {
				return fmt.Errorf("the end is %d", end)
			}
			return nil
		})
	}
	harness.Check(t, o.transaction("first", "ledger", "kept").EndTransaction(harness.Context(t), kgo.TryCommit))
	awaitEnd(2)
	equal(t, "up to a marker", o.run("consume", "ledger", "-e"), "kept\n")
	aborted, open := o.transaction("second", "ledger", "aborted"), o.transaction("third", "ledger", "open")
	harness.Check(t, aborted.EndTransaction(harness.Context(t), kgo.TryAbort))
	awaitEnd(5)
	equal(t, "committed", o.run("consume", "ledger", "-e"), "kept\n")
	equal(t, "uncommitted", o.run("consume", "ledger", "-e", "--uncommitted"), "kept\naborted\nopen\n")
	o.healthy() // an open transaction is not a hanging one
	harness.Check(t, open.EndTransaction(harness.Context(t), kgo.TryCommit))
	awaitEnd(6)
	segment := filepath.Join(o.Leader("ledger", 0).PartitionDir("ledger", 0), "00000000000000000000")
	says(t, o.run("dump", segment+".log"), "COMMIT", "ABORT", "transactional")
}

func badRecords(t *testing.T, o operator) {
	o.run("topic", "create", "small", "-c", "max.message.bytes=2000")
	o.pipe(numbered(3000), "produce", "small") // batches must fit the topic
	says(t, o.exits(exitFailure, "a:1\nb\nc:3\n", "produce", "small", "-K", ":"), `record 2: it has no key separator ":"`, "Wrote 1 record")
	says(t, o.exits(exitFailure, "2\n"+strings.Repeat("x", 3000)+"\n3", "produce", "small"), "record 2 has 3.0 kB", "Wrote 1 record")
	for _, line := range []string{`{"valeu":"x"}`, `{"value":1}`, `{"value":{"a":"b"}}`, `{} {}`, `null`} {
		says(t, o.exits(exitFailure, line, "produce", "small", "--json"), "record 1: ")
	}
	equal(t, "stored", o.run("consume", "small", "-e"), numbered(3000)+"1\n2\n")
	o.refuses("'klamm topic create smal' makes it", "produce", "smal")
	o.refuses("has no partition 1", "produce", "small", "-p", "1")
	o.refuses("must be one of gzip", "produce", "small", "--compression", "zip")
}

func groups(t *testing.T, o operator) {
	o.run("topic", "create", "jobs")
	o.pipe(numbered(10), "produce", "jobs")
	committed := func(group string) int64 {
		offsets, err := o.Admin().FetchOffsets(harness.Context(t), group)
		harness.Check(t, err)
		return offsets["jobs"][0].At
	}
	equal(t, "the first three", o.run("consume", "jobs", "-g", "workers", "-n", "3"), numbered(3))
	equal(t, "committed", committed("workers"), 3)
	says(t, o.run("group", "list"), "workers Empty 0 7 jobs")
	says(t, o.run("group", "describe", "workers"), "lag 7", "jobs 0 3 10 7 -")
	equal(t, "a range", o.run("consume", "jobs", "-g", "workers", "--from", "8", "--until", "5"), "v-3\nv-4\n")
	says(t, o.run("group", "seek", "workers", "--to", "start", "--dry-run"), "jobs 0 5 0 10", "dry run")
	equal(t, "after a dry run", committed("workers"), 5)
	for _, step := range []struct {
		flags string
		want  int64
	}{{"--by 1", 6}, {"--by -20", 0}, {"--to 99", 10}, {"--to 1h", 0}, {"--to -2 -t jobs -p 0", 8}} {
		o.run(append([]string{"group", "seek", "workers"}, strings.Fields(step.flags)...)...)
		equal(t, step.flags, committed("workers"), step.want)
	}
	equal(t, "the rest", o.run("consume", "jobs", "-g", "workers", "-e"), "v-8\nv-9\n")
	equal(t, "nothing more", o.run("consume", "jobs", "-g", "workers", "-e"), "")
	equal(t, "from the end", o.run("consume", "jobs", "-g", "late", "--from", "end", "-e"), "")
	equal(t, "where the next run starts", committed("late"), 10)
	o.run("group", "delete", "--yes", "late")

	o.run("group", "create", "a\x1b[2Jb", "-t", "jobs", "--to", "4")
	equal(t, "a new group", committed("a\x1b[2Jb"), 4)
	says(t, o.run("status"), `a\x1b[2Jb Empty 0 6 jobs`)
	o.refuses("exists already", "group", "create", "workers", "-t", "jobs")
	o.refuses("group wrokers does not exist", "group", "seek", "wrokers", "--to", "end")
	o.refuses("add --yes", "group", "delete", "workers")
	says(t, o.run("group", "delete", "--yes", "workers"), "Deleted group workers.")
	o.refuses("group workers does not exist", "group", "describe", "workers")
	o.refuses("it does not exist", "group", "delete", "--yes", "workers")
}

func liveGroup(t *testing.T, o operator) {
	o.run("topic", "create", "live", "-p", "2")
	o.pipe("x\n", "produce", "live", "-p", "1")
	member := o.spawn("consume", "live", "-g", "live")
	awaitOutput(t, member, "x\n")
	says(t, o.run("group", "describe", "live"), "Stable, 1 member", "assignor range", "1 klamm 127.0.0.1 2")
	o.refuses("stop its consumers first", "group", "seek", "live", "--to", "end")
	o.refuses("it has members", "group", "delete", "--yes", "live")
	harness.Check(t, member.Signal(syscall.SIGTERM))
	member.Output()
	says(t, o.run("group", "describe", "live"), "Empty, 0 members", "live 1 1 1 0")
}

func files(t *testing.T, o operator) {
	o.run("topic", "create", "filed", "-c", "index.interval.bytes=1")
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		o.pipe(strings.Repeat(codec, 100)+"\nsecond\n", "produce", "filed", "--compression", codec, "--linger", "5s", "-k", "key", "-H", "h=1")
	}
	broker := o.Leader("filed", 0)
	says(t, o.run("dump", broker.DataDir), "filed-0/00000000000000000000.log 0 9 5 10 ")
	name := filepath.Join(broker.PartitionDir("filed", 0), "00000000000000000000")
	says(t, o.run("dump", name+".log", "-r"), "8-9 2", " gzip ", " snappy ", " lz4 ", " zstd ", `9 key "key" value "second" h="1"`)

	data, err := os.ReadFile(name + ".log")
	harness.Check(t, err)
	data[100] ^= 1
	damaged := filepath.Join(t.TempDir(), filepath.Base(name)+".log")
	harness.Check(t, os.WriteFile(damaged, data[:len(data)-1], 0o644))
	says(t, o.exits(exitTrouble, "", "dump", filepath.Dir(damaged)), "DAMAGED", "the batch at byte 0 (offset 0) is damaged", "cut short")
	says(t, o.exits(exitTrouble, "", "dump", damaged, "-r"), "stored checksum", `7 key "key"`, "cut short")
	o.refuses("holds no segment", "dump", t.TempDir())
}

func helpAndCompletion(t *testing.T, o operator) {
	manual, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "commands.md"))
	harness.Check(t, err)
	for _, command := range []string{
		"status", "topic list", "topic describe", "topic create", "topic delete", "group list", "group describe", "group create", "group seek",
		"topic undelete", "topic purge", "group delete", "produce", "consume", "zk", "dump", "rebalance", "decommission", "doctor",
		"topic alter", "topic trim", "settings list", "settings set", "settings unset", "settings log-level", "acl list", "acl allow", "acl deny", "acl delete",
		"user list", "user create", "user password", "user delete", "quota list", "quota set", "quota unset", "maintenance on", "maintenance off",
		"profile set", "profile use", "profile list", "profile delete", "bundle",
	} {
		says(t, o.run(append(strings.Fields(command), "--help")...), "Examples:", "klamm "+command, "--json")
		says(t, string(manual), "klamm "+command)
	}
	o.refuses(`topic has no command "lsit"`, "topic", "lsit")
	o.refuses("describe needs one topic", "topic", "describe")
	nobody := fmt.Sprint("127.0.0.1:", harness.FreePort(t))
	o.refuses("no broker answers at "+nobody, "status", "-b", nobody)

	says(t, o.run("completion", "bash"), "__start_klamm")
	equal(t, "topics", o.run("__complete", "consume", "mixed", "mi"), "mixed-copy\n:4\n")
	equal(t, "groups", o.run("__complete", "consume", "--group", "li"), "live\n:4\n")
	equal(t, "brokers", o.run("__complete", "decommission", ""), "1\n2\n:4\n")
	equal(t, "znodes", o.run("__complete", "zk", "/brokers/i"), "/brokers/ids\n:6\n")
	equal(t, "with no cluster", o.run("__complete", "consume", "-b", nobody, ""), ":4\n")
}
