package compat

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

// A script is played to Kafka and then to klamm, and what they answer must be equal.
type script struct {
	name string
	play func(*side)
}

// The scripts share two clusters. Each uses names of its own, so any can run alone.
var scripts = []script{
	{"cluster", askAboutTheCluster},
	{"metadata", askForMetadata},
	{"security", askAboutSecurity},
	{"quotas", manageQuotas},
	{"credentials", alterCredentials},
	{"tokens", useTokens},
	{"create topics", createTopics},
	{"create partitions", createPartitions},
	{"delete topics", deleteTopics},
	{"configs", describeAndAlterConfigs},
	{"produce", produceToEdges},
	{"batches", produceSloppyBatches},
	{"idempotence", produceIdempotently},
	{"fetch", fetchFromEdges},
	{"fetch sessions", fetchInSessions},
	{"offsets", listOffsets},
	{"delete records", deleteRecords},
	{"log dirs", describeAndMoveLogs},
	{"commits", commitOffsets},
	{"groups", joinAndLeaveGroups},
	{"transactions", runTransactions},
	{"reassignment", reassignAndElect},
	{"control", sendControlRequests},
	{"random", playRandomly},
	{"znodes", readZnodes},
}

var underACLs = flag.Bool("acls", false, "play the scripts of TestAnswersMatchKafka to brokers that check every request against ACLs")

const aclAuthorizer = "kafka.security.authorizer.AclAuthorizer"

func TestAnswersMatchKafka(t *testing.T) {
	t.Parallel()
	zooKeeper := harness.Start(t, harness.Options{}).ZooKeeper
	change := func(options *harness.Options) {
		withTokens(options)
		if *underACLs { // with no super user, so that nobody skips the checks
			options.Settings["authorizer.class.name"], options.Settings["allow.everyone.if.no.acl.found"] = aclAuthorizer, "true"
		}
	}
	kafka, klamm := newSide(t, zooKeeper, harness.Java, change), newSide(t, zooKeeper, harness.Klamm, change)
	playVersions(kafka, klamm, inKafka39)
	if playAll(t, kafka, klamm, scripts, deliberate) {
		klamm.checkAsked(t, inKafka39)
	}
}

// playAll reports whether every script was chosen and passed. The scripts may show the
// differences that are expected or tolerated, and must show the expected ones.
func playAll(t *testing.T, kafka, klamm *side, scripts []script, expected []departure, tolerated ...departure) bool {
	played, allowed := 0, newAllowance(slices.Concat(expected, tolerated)...)
	for _, sc := range scripts {
		t.Run(sc.name, func(t *testing.T) {
			played++
			compare(t, kafka.play(t, sc), klamm.play(t, sc), allowed)
		})
	}
	if played < len(scripts) || t.Failed() {
		return false
	}
	for _, e := range allowed.unused(expected) {
		t.Errorf("the brokers no longer differ in %s", e)
	}
	return true
}

// compare reports each kind of difference once, with the versions that show it.
func compare(t *testing.T, kafka, klamm []exchange, allowed allowance) {
	if len(kafka) != len(klamm) {
		t.Fatalf("the script took %d steps with Kafka and %d with klamm", len(kafka), len(klamm))
	}
	var reports []string
	versions := map[string][]int16{}
	for i, want := range kafka {
		if lines := unlisted(want, klamm[i], allowed); len(lines) > 0 {
			// An error code explains the rest.
			if codes := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !strings.Contains(line, "ErrorCode: ") }); len(codes) > 0 {
				lines = codes
			}
			report := fmt.Sprintf("%s: %s\n\t%s", want.api, want.label, strings.Join(lines[:min(len(lines), 6)], "\n\t"))
			if versions[report] == nil {
				reports = append(reports, report)
			}
			versions[report] = append(versions[report], want.version)
		}
	}
	for _, report := range reports {
		t.Errorf("v%v %s", versions[report], report)
	}
	t.Logf("compared %d replies", len(kafka))
}

func unlisted(kafka, klamm exchange, allowed allowance) (lines []string) {
	paths := slices.AppendSeq(slices.Collect(maps.Keys(kafka.fields)), maps.Keys(klamm.fields))
	slices.Sort(paths)
	var missing []string
	for _, path := range slices.Compact(paths) {
		want, got := kafka.fields.get(path), klamm.fields.get(path)
		if want == got || slices.ContainsFunc(missing, func(whole string) bool { return isPartOf(path, whole) }) {
			continue
		}
		if want == absent || got == absent {
			missing = append(missing, path) // its parts need no mention
		}
		if !allowed.allows(difference{api: kafka.api, version: kafka.version, label: kafka.label, field: path, kafka: want, klamm: got}) {
			lines = append(lines, fmt.Sprintf("%s: Kafka %s, klamm %s", path, want, got))
		}
	}
	return lines
}

func isPartOf(path, whole string) bool {
	rest, ok := strings.CutPrefix(path, whole)
	return ok && strings.IndexAny(rest, ".[/ ") == 0
}

func TestAChangedFieldIsNoticed(t *testing.T) {
	reply := func(code int16, order ...int32) exchange {
		topic := kmsg.DeleteRecordsResponseTopic{Topic: "t"}
		for _, index := range order {
			topic.Partitions = append(topic.Partitions, kmsg.DeleteRecordsResponseTopicPartition{Partition: index, ErrorCode: code * int16(index)})
		}
		return exchange{fields: newMasks().flatten(&kmsg.DeleteRecordsResponse{Topics: []kmsg.DeleteRecordsResponseTopic{topic}})}
	}
	for want, other := range map[string]exchange{
		"": reply(3, 1, 0),
		".Topics[t].Partitions[1].ErrorCode: Kafka 3, klamm 6":        reply(6, 0, 1),
		".Topics[t].Partitions[1]: Kafka present, klamm absent":       reply(3, 0),
		".Topics[t].Partitions[1 again]: Kafka absent, klamm present": reply(3, 0, 1, 1),
	} {
		if got := strings.Join(unlisted(reply(3, 0, 1), other, newAllowance()), "\n"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
