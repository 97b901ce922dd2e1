package swap

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
)

// priceKeys is KEYS in testdata/Clients.java.
const priceKeys = 50

// applications is that program, run as a user who has only the ACLs that it needs.
type applications struct {
	*harness.Cluster
	t       *testing.T
	process *harness.Process
	input   io.WriteCloser
}

type counts struct {
	Finished bool
	// Switched is how many consumers have the group protocol that was last asked for.
	Switched                    int
	Protocol                    string
	Sent, Acknowledged, Audited int64
	Committed, Transactions     [width]int64
}

func startApplications(t *testing.T, c *harness.Cluster) *applications {
	return startClients(t, c, harness.Kafka39)
}

// startClients runs the program with a release's clients, and with more arguments.
func startClients(t *testing.T, c *harness.Cluster, release harness.Release, more ...string) *applications {
	prefixed := func() *kadm.ACLBuilder { return kadm.NewACLs().ResourcePatternType(kadm.ACLPatternPrefixed) }
	allow(t, c, "alice", literal().Topics("orders", "copies", "prices"), kadm.OpRead, kadm.OpWrite)
	allow(t, c, "alice", prefixed().Groups("readers-", "copiers"), kadm.OpRead)
	allow(t, c, "alice", prefixed().TransactionalIDs("copier-"), kadm.OpWrite)
	if c.JavaRelease.Protocol(t) < interbroker.Kafka28 { // KIP-679
		allow(t, c, "alice", literal().Clusters(), kadm.OpIdempotentWrite)
	}
	c.CreateTopic("orders", width, width, "segment.bytes=65536")
	c.CreateTopic("copies", width, width, "segment.bytes=65536")
	c.CreateTopic("prices", width, width, "cleanup.policy=compact", "segment.ms=2000", "min.cleanable.dirty.ratio=0.01")

	cmd := release.JavaCommand(t, "testdata/Clients.java", append([]string{c.Bootstrap(), c.ClientFile("alice"), fmt.Sprint(c.JavaRelease != harness.Kafka24)}, more...)...)
	cmd.Env = append(os.Environ(), c.Env()...)
	input, err := cmd.StdinPipe()
	harness.Check(t, err)
	return &applications{Cluster: c, t: t, process: harness.Spawn(t, cmd), input: input}
}

// waitFor returns the first counts that pass, of those printed after the call.
func (a *applications) waitFor(what string, pass func(counts) bool) (latest counts) {
	a.t.Helper()
	from := len(a.process.Stdout())
	harness.Eventually(a.t, what, func() error {
		select {
		case <-a.process.Done():
			a.t.Fatalf("a client gave up:\n%s", a.process.Stderr()[max(0, len(a.process.Stderr())-4000):])
		default:
		}
		lines := strings.Split(a.process.Stdout()[from:], "\n")
		if len(lines) < 3 || json.Unmarshal([]byte(lines[len(lines)-2]), &latest) != nil || !pass(latest) {
			return fmt.Errorf("the counts are %+v", latest)
		}
		return nil
	})
	return latest
}

// switchProtocol has each consumer of a group closed, and made anew with that group.protocol.
func (a *applications) switchProtocol(protocol string) {
	a.t.Helper()
	_, err := fmt.Fprintln(a.input, protocol)
	harness.Check(a.t, err)
	a.waitFor("the consumers have the protocol "+protocol, func(now counts) bool { return now.Protocol == protocol && now.Switched == 2*width })
}

// through is how many orders have passed every client.
func (c counts) through() int64 { return min(c.Acknowledged, c.Audited, slices.Min(c.Committed[:])) }

// waitForProgress waits until that many new orders have passed every client, and each copier has committed.
func (a *applications) waitForProgress(orders int64) {
	a.t.Helper()
	before := a.waitFor("the clients report", func(counts) bool { return true })
	a.waitFor("every client makes progress", func(now counts) bool {
		for i := range width {
			if now.Transactions[i] == before.Transactions[i] {
				return false
			}
		}
		return now.through() >= before.Sent+orders
	})
}

func (a *applications) verify() {
	harness.Check(a.t, a.input.Close())
	end := a.waitFor("every client reaches the end", func(now counts) bool { return now.Finished && now.through() >= now.Sent })
	stored := 0
	for _, records := range a.ReadAll("orders") {
		stored += len(records)
	}
	a.verifyPrices(end.Sent)
	ledger.CompareReplicas(a.t, a.Cluster, "orders")
	ledger.CompareReplicas(a.t, a.Cluster, "copies")
	end = a.waitFor("the clients report", func(counts) bool { return true })
	if int64(stored) != end.Sent || end.Audited != end.Sent || slices.Max(end.Committed[:]) != end.Sent {
		a.t.Errorf("orders holds %d records, and the counts are %+v", stored, end)
	}
	a.t.Logf("%d orders were stored, read by %d groups and copied in %v transactions, each once", end.Sent, width, end.Transactions)
}

func (a *applications) verifyPrices(sent int64) {
	latest, kept := map[string]int64{}, int64(0)
	for _, records := range a.ReadAll("prices") {
		for _, r := range records {
			n, err := strconv.ParseInt(string(r.Value), 10, 64)
			harness.Check(a.t, err)
			if previous, seen := latest[string(r.Key)]; seen && n <= previous {
				a.t.Errorf("the price of %s goes from %d to %d", r.Key, previous, n)
			}
			latest[string(r.Key)] = n
			kept++
		}
	}
	for n := sent - priceKeys; n < sent; n++ {
		if key := fmt.Sprint("key-", n%priceKeys); latest[key] != n {
			a.t.Errorf("the last price of %s is %d, not %d", key, latest[key], n)
		}
	}
	if kept >= sent {
		a.t.Errorf("prices was never compacted: it has %d of %d records", kept, sent)
	}
}
