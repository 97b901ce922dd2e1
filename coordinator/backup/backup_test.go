package backup

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
)

var (
	taken   = time.Unix(1_800_000_000, 0)
	topicID = [16]byte{1}
)

// sample has the topic t on brokers 1 and 2, and whatever more is given as path, data.
func sample(more ...string) *snapshot {
	p := restorePlan{nodes: map[string][]byte{}}
	p.put(znode.ClusterIDPath, znode.EncodeClusterID("ours"))
	p.put(znode.ControllerEpochPath, []byte("5"))
	p.put(znode.ProducerIDBlockPath, []byte(`{"block_end":"999"}`))
	p.put(znode.TopicPath("t"), znode.Topic{ID: topicID, Partitions: []znode.Assignment{{Replicas: []int32{1, 2}}}}.Encode())
	p.put(znode.StatePath("t", 0), znode.State{Leader: 1, LeaderEpoch: 7, ISR: []int32{1, 2}}.Encode())
	for i := 0; i < len(more); i += 2 {
		p.put(more[i], []byte(more[i+1]))
	}
	b := &snapshot{Format: format, Taken: taken}
	for _, at := range p.paths() {
		b.Nodes = append(b.Nodes, newNode(at, p.nodes[at]))
	}
	return b
}

func reread(t *testing.T, b *snapshot) ([]byte, *snapshot, error) {
	var file bytes.Buffer
	if err := b.Write(&file); err != nil {
		t.Fatal(err)
	}
	read, err := readSnapshot(bytes.NewReader(file.Bytes()))
	return file.Bytes(), read, err
}

func TestAFileIsReadWholeOrNotAtAll(t *testing.T) {
	b := sample("/config/empty", "", "/config/binary", "\xff\x00", "/config/text", "<é>\x00")
	file, read, err := reread(t, b)
	if err != nil {
		t.Fatal(err)
	}
	for i, n := range b.Nodes {
		if got := read.Nodes[i].data(); !bytes.Equal(got, n.data()) || (got == nil) != (n.data() == nil) {
			t.Errorf("%s comes back as %#v, not %#v", n.Path, got, n.data())
		}
	}
	for size := range len(file) {
		if _, err := readSnapshot(bytes.NewReader(file[:size])); err == nil {
			t.Errorf("%d of %d bytes pass for a backup", size, len(file))
		}
	}
	for _, at := range []string{"", "/", "x", "/hbase", "/config", "/config/a/b", "/config/../config/x", "/config/x/"} {
		b := sample("/config/topics", "")
		b.Nodes = append(b.Nodes, savedNode{Path: at})
		if _, _, err := reread(t, b); err == nil {
			t.Errorf("the path %q is accepted", at)
		}
	}
}

func mustPlan(t *testing.T, b *snapshot, age time.Duration, inventories ...Inventory) *restorePlan {
	t.Helper()
	p, err := newPlan(b, inventories, taken.Add(age))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestCountersLeapToTheClock(t *testing.T) {
	p := mustPlan(t, sample(), time.Hour, Inventory{"ours", 2, []Replica{{"t", 0, znode.FormatID(topicID), 900_000_000}}})
	for at, want := range map[string]string{
		znode.ControllerEpochPath: "65556000",
		znode.ProducerIDBlockPath: `{"block_end":"6555600001000","block_start":"6555600000001","broker":0,"version":1}`,
		znode.StatePath("t", 0):   `{"controller_epoch":65556000,"leader":-1,"version":1,"leader_epoch":900000001,"isr":[],"klamm_restored":true}`,
	} {
		if got := string(p.nodes[at]); got != want {
			t.Errorf("%s holds %s, not %s", at, got, want)
		}
	}
}

func TestEveryRestorePassesTheOneBeforeWhicheverFileItUses(t *testing.T) {
	old, recent := sample(), sample(znode.ControllerEpochPath, "50000", znode.ProducerIDBlockPath, `{"block_end":"99999999"}`)
	recent.Taken = taken.Add(24 * time.Hour)
	files, age := []*snapshot{old, recent}, 25*time.Hour
	var before [3]int64
	// Files 2 and on are backups of the trees that the restores left.
	for _, i := range []int{0, 1, 1, 0, 2, 1, 6, 0} {
		age += time.Minute
		p := mustPlan(t, files[i], age)
		state, err := znode.DecodeState(p.nodes[znode.StatePath("t", 0)], 0)
		id, _, idErr := znode.NextProducerIDBlock(p.nodes[znode.ProducerIDBlockPath], 0, 0)
		now := [3]int64{int64(p.controllerEpoch), int64(state.LeaderEpoch), id / rewind.ProducerIDsPerTick}
		for j := range now {
			if err != nil || idErr != nil || now[j] < before[j]+100 {
				t.Fatalf("file %d takes the counters from %v to %v (%v, %v)", i, before, now, err, idErr)
			}
		}
		next := &snapshot{Format: format, Taken: taken.Add(age + time.Second)}
		for _, at := range p.paths() {
			next.Nodes = append(next.Nodes, newNode(at, p.nodes[at]))
		}
		files, before = append(files, next), now
	}
}

func TestOrdersAndNoticesAreDropped(t *testing.T) {
	dropped := []string{
		znode.DeletionPath("t"), znode.ReassignmentPath, znode.PreferredElectionPath, znode.ConfigChangePrefix + "0000000007",
		"/kafka-acl-changes/acl_changes_0000000003", znode.LastISRPath("t", 0), znode.LossPath(1), znode.RestoredPath + "/1", znode.MarkPath(1), znode.HistoryPath,
		znode.DroppedPath("t"),
	}
	for _, at := range dropped {
		if _, kept := mustPlan(t, sample(at, "x"), 0).nodes[at]; kept {
			t.Errorf("%s is restored", at)
		}
	}
}

func TestAssignmentsFollowTheLogs(t *testing.T) {
	holds := func(broker int32, id [16]byte, partitions ...int32) Inventory {
		inventory := Inventory{ClusterID: "ours", Broker: broker}
		for _, partition := range partitions {
			inventory.Replicas = append(inventory.Replicas, Replica{"t", partition, znode.FormatID(id), 0})
		}
		return inventory
	}
	for name, c := range map[string]struct {
		inventories []Inventory
		want, note  string
	}{
		"no inventory":          {nil, "[[1 2]]", ""},
		"a lost disk":           {[]Inventory{holds(1, topicID), holds(2, topicID, 0)}, "[[1 2]]", ""},
		"a move":                {[]Inventory{holds(1, topicID), holds(2, topicID, 0), holds(3, topicID, 0)}, "[[3 2]]", "moved"},
		"a move, maybe":         {[]Inventory{holds(2, topicID, 0), holds(3, topicID, 0)}, "[[1 2 3]]", "moved"},
		"growth with a gap":     {[]Inventory{holds(1, topicID, 0), holds(2, topicID, 0, 2)}, "[[1 2] [2] [2]]", "lists t-1"},
		"a namesake, not a log": {[]Inventory{holds(1, topicID), holds(2, topicID), holds(3, [16]byte{2}, 0, 1)}, "[[1 2]]", "another topic named t"},
	} {
		p := mustPlan(t, sample(), 0, c.inventories...)
		topic, err := znode.DecodeTopic(p.nodes[znode.TopicPath("t")])
		var got [][]int32
		for _, a := range topic.Partitions {
			got = append(got, a.Replicas)
		}
		notes := strings.Join(p.Notes, " ")
		if err != nil || fmt.Sprint(got) != c.want || !strings.Contains(notes, c.note) || (notes == "") != (c.note == "") {
			t.Errorf("%s: the replicas are %v (%v), with the notes %q", name, got, err, notes)
		}
	}
}

func TestRefusals(t *testing.T) {
	for want, c := range map[string]struct {
		backup      *snapshot
		age         time.Duration
		inventories []Inventory
	}{
		"ahead of this machine's clock": {sample(), -time.Hour, nil},
		"no room to rise":               {sample(znode.ControllerEpochPath, "2100000000"), 0, nil},
		"needs the right time":          {sample(), -10 * 365 * 24 * time.Hour, nil},
		"/latest_producer_id_block":     {sample(znode.ProducerIDBlockPath, `{"block_end":"9223372036854770000"}`), 0, nil},
		"/controller_epoch":             {sample(znode.ControllerEpochPath, "x"), 0, nil},
		`from cluster "theirs"`:         {sample(), 0, []Inventory{{ClusterID: "theirs"}}},
		"given twice":                   {sample(), 0, []Inventory{{ClusterID: "ours"}, {ClusterID: "ours"}}},
		"which cannot be":               {sample(), 0, []Inventory{{"ours", 1, []Replica{{Topic: "../ids"}}}}},
		"which is not one":              {sample(), 0, []Inventory{{"ours", 1, []Replica{{Topic: "new", TopicID: "short"}}}}},
	} {
		if _, err := newPlan(c.backup, c.inventories, taken.Add(c.age)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// Without a record of the protocol, a broker takes that znode to mean that klamm's first release has run here.
func TestABackupOfKafkaIsRestoredWithoutTheZnodeOfKlammsBrokers(t *testing.T) {
	if _, found := mustPlan(t, sample(), time.Hour).nodes[znode.IncarnationsPath]; found {
		t.Error("it is restored from a backup that lacks it")
	}
	if _, found := mustPlan(t, sample(znode.IncarnationsPath, ""), time.Hour).nodes[znode.IncarnationsPath]; !found {
		t.Error("it is not restored from a backup that has it")
	}
}

func TestTheFeaturesStayAsTheyWere(t *testing.T) {
	saved := feature.Record{State: feature.State{Epoch: 1, Finalized: feature.LevelsOf(feature.Group)}, OtherRegistrations: 6}
	p := mustPlan(t, sample(znode.FeatureRecordPath, string(znode.EncodeFeatureRecord(saved))), time.Hour)
	restored, err := znode.DecodeFeatureRecord(p.nodes[znode.FeatureRecordPath])
	// The first broker is up, in a tree where no other kind has registered.
	if obstacles := restored.Obstacles(feature.Group, feature.Cluster{Assigned: []int32{2}}); err != nil || !obstacles.None() {
		t.Errorf("it would go off because %s (%v)", obstacles, err)
	}
}
