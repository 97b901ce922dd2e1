package ensemble

import (
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	wideTopic      = "customer-order-events"
	widePartitions = 200
	unreadable     = "Unreasonable length"
)

// The default is enough for the first release to stop the ensemble, as TestAnEnsembleThatWasHitIsRevived shows.
var wideGroups = flag.Int("groups", 150, "how many groups of 200 assignments the ending broker has")

// assignments is one broker that coordinates many groups, each of which owns all of a wide topic.
type assignments struct {
	*harness.Cluster
	t      testing.TB
	groups []string
}

func startAssignments(t *testing.T, kind harness.Kind, servers, groups int) *assignments {
	a := &assignments{t: t, Cluster: harness.Start(t, harness.Options{
		Brokers: []harness.Kind{kind}, ZooKeepers: servers, Stock: true, ZooKeeperSettings: []string{"maxClientCnxns=60"},
		Settings: map[string]string{"group.initial.rebalance.delay.ms": "0", "zookeeper.session.timeout.ms": "10000"},
	})}
	a.CreateTopic(wideTopic, widePartitions, 1)
	client := a.Client()
	for i := range groups {
		a.groups = append(a.groups, fmt.Sprintf("order-fulfilment-service-eu-%05d", i))
		joinAlone(t, client, a.groups[i], wideTopic, widePartitions)
	}
	a.waitForEntries(1, widePartitions)
	return a
}

func (a *assignments) waitForEntries(ids, owners int32) {
	a.t.Helper()
	for _, group := range a.groups {
		for folder, want := range map[string]int32{"ids": ids, "owners/" + wideTopic: owners} {
			path := "/consumers/" + group + "/" + folder
			harness.Eventually(a.t, fmt.Sprintf("%s has %d children", path, want), func() error {
				return a.ZooKeeper.Do(func(conn *zk.Conn) error {
					_, stat, err := conn.Exists(path)
					if err == nil && stat.NumChildren != want {
						return fmt.Errorf("it has %d", stat.NumChildren)
					}
					return err
				})
			})
		}
	}
}

// checkEnsemble wants every server to read its own transaction log and serve again.
func (a *assignments) checkEnsemble() {
	a.t.Helper()
	for _, restart := range []func(){func() {}, a.ZooKeeper.KillAll} {
		restart()
		a.ZooKeeper.StartAll()
		for node := range a.ZooKeeper.Addrs() {
			if strings.Contains(a.ZooKeeper.Log(node), unreadable) {
				a.t.Fatalf("ZooKeeper %d logs %q", node, unreadable)
			}
		}
	}
}

// ZOOKEEPER-4306: the end of a session is one transaction that lists all its ephemeral znodes.
func TestAnyEndOfABrokerWithManyAssignmentsSparesTheEnsemble(t *testing.T) {
	a := startAssignments(t, harness.Klamm, 3, *wideGroups)
	b := a.Brokers[0]
	for i, end := range []func(){b.Stop, b.Kill, b.Freeze} {
		if i > 0 {
			b.Start()
			a.waitForEntries(1, widePartitions)
		}
		end()
		b.WaitUnregistered()
		a.waitForEntries(0, 0)
		a.checkEnsemble()
	}
	b.Thaw()
	a.waitForEntries(1, widePartitions)
}

func TestTrimMakesAReleasedBrokerSafeToUpgrade(t *testing.T) {
	a := startAssignments(t, harness.Released, 1, 150)
	b := a.Brokers[0]
	for _, check := range [][]string{{"preflight", settingsFile(b)}, {"doctor", "--timeout", "1m"}} {
		if out, status := a.Klamm(check...); status == 0 || !strings.Contains(out, "klamm zk trim") {
			t.Errorf("%s exits %d and says:\n%s", check[0], status, out)
		}
	}
	if out, status := a.Klamm("zk", "trim"); status != 0 || !strings.Contains(out, "broker 1, which held 30150") {
		t.Fatalf("trim exits %d and says:\n%s", status, out)
	}
	b.Stop()
	a.checkEnsemble()
	b.Kind = harness.Klamm
	b.Start()
	a.waitForEntries(1, widePartitions)
}

// The steps are those of docs/operations.md.
func TestAnEnsembleThatWasHitIsRevived(t *testing.T) {
	a := startAssignments(t, harness.Released, 3, 150)
	b := a.Brokers[0]
	b.Kill()
	harness.Eventually(t, "a server cannot read the end of the session", func() error {
		if !strings.Contains(a.ZooKeeper.Log(0)+a.ZooKeeper.Log(1)+a.ZooKeeper.Log(2), unreadable) {
			return errors.New("none has said so")
		}
		return nil
	})
	a.ZooKeeper.KillAll()
	a.ZooKeeper.SetFlags("-Djute.maxbuffer=67108864")
	a.ZooKeeper.StartAll()
	b.Kind = harness.Klamm
	b.Start()
	a.waitForEntries(1, widePartitions)
	a.WaitHealthy(wideTopic)
}
