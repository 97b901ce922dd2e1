package repair

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
	"github.com/klamm/klamm/integration/internal/wire"
)

func get(t harness.T, address, path string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(harness.Context(t), http.MethodGet, "http://"+address+path, nil)
	harness.Check(t, err)
	response, err := http.DefaultClient.Do(request)
	harness.Check(t, err)
	page, err := io.ReadAll(response.Body)
	harness.Check(t, errors.Join(err, response.Body.Close()))
	return string(page)
}

func (s *stage) wantPage(path, phrase string) {
	s.t.Helper()
	if page := get(s.t, s.victim.Settings["klamm.http.address"], path); !strings.Contains(page, phrase) {
		s.t.Errorf("%s lacks %q:\n%s", path, phrase, page)
	}
}

func TestALoneReplicaThatIsLostIsReportedUntilAcknowledged(t *testing.T) {
	s := newStage(t, klamms(2), "min.insync.replicas=1")
	s.victim.Settings["klamm.http.address"] = fmt.Sprint("127.0.0.1:", harness.FreePort(t))
	for _, topic := range []string{"folder", "end", "disk"} {
		s.CreateTopicOn(topic, [][]int32{{1}}, smallSegments)
		s.fill(topic, 25)
	}
	s.place("replicated")
	want := s.fill("replicated", 5)

	s.victim.Stop()
	harness.Check(t, os.RemoveAll(s.victim.PartitionDir("folder", 0)))
	harness.Check(t, os.Remove(s.files(s.victim, "end", ".log")[2]))
	s.victim.Start()
	s.waitForIncidents("lost folder 1", "lost end 1")
	s.wantOutput("damage", 3, "0 to 249", "200 to 249")
	s.wantOutput("damage acknowledge", 0, "folder-0", "end-0")
	s.WaitHealthy()
	s.wantOutput("status", 0, "Healthy.")

	s.victim.Stop()
	s.victim.LoseDisk()
	s.victim.Start()
	s.victim.WaitForLog("records lost")
	s.victim.Restart()
	s.WaitHealthy()
	s.waitForIncidents("lost folder 1", "lost end 1", "lost disk 1")
	s.wantEverywhere("replicated", 0, want)
	s.wantOutput("status", 3, "disk-0", "records lost in 3 places")
	s.wantOutput("doctor", 3, "records-lost", "disk-0 on broker 1", "klamm damage acknowledge")
	s.wantPage("/metrics", `klamm_damage_incidents{kind="lost"} 3`)
	s.wantPage("/api/cluster", `"kind":"lost","topic":"disk"`)
	s.wantOutput("damage acknowledge", 0, "disk-0")
	s.wantOutput("status", 0, "Healthy.")
	s.wantPage("/metrics", `klamm_damage_incidents{kind="lost"} 0`)
}

func TestRecordsWithNoCopyWaitForTheOperator(t *testing.T) {
	s := newStage(t, klamms(3))
	s.place("t")
	values := s.fill("t", 30)
	ledger.CompareReplicas(t, s.Cluster, "t")
	for _, b := range s.Brokers {
		b.Stop()
		s.flipInBatch(s.files(b, "t", ".log")[1], 2)
	}
	s.flipInBatch(s.files(s.victim, "t", ".log")[1], 3) // which the others have
	for _, b := range s.Brokers {
		b.Start()
	}
	s.electPreferred()
	s.wantOutput("damage skip t 0 --yes", 1, "no broker knows of damage")
	s.wantOutput("verify t", 3, "damaged", "100 to 199")
	s.waitForIncidents("no-copy t 1", "no-copy t 2", "no-copy t 3")
	conn := wire.New(s.Leader("t", 0).Addr(), harness.Patience)
	defer conn.Close()
	if _, err := readReplica(conn, "t", 0, 0, 300); !errors.Is(err, kerr.CorruptMessage) {
		t.Errorf("a consumer gets %v", err)
	}
	s.wantOutput("status", 3, "120 to 129", "records damaged on every replica")
	s.wantOutput("doctor", 3, "klamm damage skip t 0")
	s.wantOutput("damage acknowledge", 0, "nothing to acknowledge")
	s.wantOutput("damage skip t 0", 1, "120 to 129", "add --yes")
	s.wantOutput("damage skip t 0 --yes", 0, "lost", "120 to 129")
	s.wantEverywhere("t", 0, slices.Delete(values, 120, 130))
	s.WaitVerified("t")
	s.wantOutput("status", 3, "records lost")
	if kept := s.files(s.victim, "t", ".damaged"); len(kept) != 1 {
		t.Errorf("the damaged segment is kept as %v", kept)
	}
}

func TestAnUncleanElectionSetsCommittedRecordsAside(t *testing.T) {
	s := newStage(t, klamms(2), "min.insync.replicas=1")
	other := s.Broker(2)
	s.place("t")
	want := s.fill("t", 3)
	other.Stop()
	s.fill("t", 2)
	s.victim.Stop()
	other.Start()
	harness.Eventually(t, "the stale replica leads", func() error {
		_, err := s.Admin().ElectLeaders(harness.Context(t), kadm.ElectLiveReplica, kadm.TopicsSet{"t": {0: {}}})
		if state, _ := s.ZooKeeper.PartitionState("t", 0); state.Leader != other.ID {
			return fmt.Errorf("the state is %+v: %w", state, err)
		}
		return nil
	})
	s.victim.Start()
	s.WaitHealthy()
	s.wantEverywhere("t", 0, want)
	s.waitForIncidents("set-aside t 1")
	s.wantOutput("status", 3, "30 to 49", "records set aside")
	strays, err := filepath.Glob(filepath.Join(s.victim.DataDir, "t-0*-stray"))
	if harness.Check(t, err); len(strays) != 1 {
		t.Fatalf("the stray folders are %v", strays)
	}
	s.wantOutput("dump --records "+strays[0], 0, "value-00030", "value-00049")
}

func TestWhatOnlyTheLastInSyncReplicaHeldIsReportedLost(t *testing.T) {
	s := newStage(t, klamms(2), "min.insync.replicas=1")
	for _, topic := range []string{"end", "folder"} {
		s.place(topic)
		s.fill(topic, 25)
	}
	s.Broker(2).Stop()
	s.fill("end", 3)
	s.fill("folder", 3)
	s.victim.Stop()
	harness.Check(t, os.Remove(s.files(s.victim, "end", ".log")[2]))
	harness.Check(t, os.RemoveAll(s.victim.PartitionDir("folder", 0)))
	s.Broker(2).Start()
	s.victim.Start()
	s.waitForIncidents("lost end 1", "lost folder 1")
	s.wantOutput("damage", 3, "250 to 279")
}

func TestDamageEndsWithTheRecordsThatAreDeleted(t *testing.T) {
	s := newStage(t, klamms(1), "min.insync.replicas=1")
	s.place("t")
	values := s.fill("t", 30)
	s.flipInBatch(s.files(s.victim, "t", ".log")[0], 2)
	s.wantOutput("verify", 3, "damaged")
	s.waitForIncidents("no-copy t 1")
	var trim kadm.Offsets
	trim.AddOffset("t", 0, 55, -1)
	trimmed, err := s.Admin().DeleteRecords(harness.Context(t), trim)
	harness.Check(t, errors.Join(err, trimmed.Error()))
	s.waitForIncidents("repaired t 1")
	s.wantEverywhere("t", 55, values[55:])
}

func TestVerifyFindsASegmentThatShrankUnderTheBroker(t *testing.T) {
	s := newStage(t, klamms(3))
	s.place("t")
	values := s.fill("t", 30)
	harness.Check(t, os.Truncate(s.files(s.victim, "t", ".log")[1], 1000))
	s.wantOutput("verify", 3, "damaged")
	s.waitForIncidents("repaired t 1")
	s.wantEverywhere("t", 0, values)
}
