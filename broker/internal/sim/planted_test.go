package sim

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// plantedBug is a few edits to the production source. The test builds a second test binary
// with all of them, by go's -overlay. In an edit, BUG is true only in a run of that bug.
type plantedBug struct {
	name   string
	breaks Invariant
	// faults are those that provoke it soonest.
	faults []string
	edits  []edit
}

func (b plantedBug) options(seed uint64) Options {
	return Options{Seed: seed, Faults: b.faults, Flush: slices.Contains(b.faults, powerLossEverywhere.name)}
}

// edit replaces text that occurs once below a folder.
type edit struct{ folder, old, new string }

var plantedBugs = []plantedBug{
	{"truncating to the high watermark, as before KIP-101", LeaderHasAll, []string{"kill", "kill all"}, []edit{
		{"broker/internal/partition", "p.log.LatestEpoch() >= 0 ||", "!BUG && p.log.LatestEpoch() >= 0 ||"},
	}},
	{"a stale replica joining the ISR, as before KIP-903", JoinerHasAll, []string{"loss of a joining replica"}, []edit{
		{"coordinator/internal/plan", "&& m.BrokerEpoch != unknownBrokerEpoch", "&& !BUG && m.BrokerEpoch != unknownBrokerEpoch"},
		{"coordinator/internal/plan", "options.bumpEpoch || overlaps(", "options.bumpEpoch || !BUG && overlaps("},
	}},
	{"a deposed controller writing, as before KAFKA-6082", DeposedIsPowerless, []string{"mistaken eviction", "freeze"}, []edit{
		{"coordinator/internal/controller", "	_, err := s.session.Multi(ctx, slices.Concat(", "	if BUG {\ns.fence = session.Check(\"/\", -1)\n}\n_, err := s.session.Multi(ctx, slices.Concat("},
	}},
	{"a deposed controller being obeyed", DeposedIsPowerless, []string{"mistaken eviction", "stalled links"}, []edit{
		{"broker/internal/replica", "	case controllerEpoch < m.controllerEpoch,", "	case BUG && controllerEpoch < m.controllerEpoch:\nreturn nil\ncase controllerEpoch < m.controllerEpoch,"},
	}},
	{"trusting the last replica standing", LeaderHasAll, []string{"loss of the last replica"}, []edit{
		{"coordinator/internal/membership", "	if r.mustRecordLostWrites {", "	if r.mustRecordLostWrites && !BUG {"},
	}},
	{"trusting the latest epoch after a loss", JoinerHasAll, []string{"leader that nobody hears of"}, []edit{
		{"broker/internal/partition", "	if isLogEndQuery {", "	if isLogEndQuery && BUG {\nreturn EpochEnd{p.log.LatestEpoch(), p.log.EndOffset()}, nil\n}\nif isLogEndQuery {"},
		{"coordinator/internal/plan", "unelectable := ", "unelectable := !BUG && "},
	}},
	{"trusting a ZooKeeper that went back in time", OneValuePerOffset, []string{"copy of ZooKeeper", "kill"}, []edit{
		{"coordinator/rewind", "	case !now.History.Covers(before.Stamp):", "	case BUG:\ncase !now.History.Covers(before.Stamp):"},
		{"coordinator/rewind", "if m.supersededBy(from.Generation) ||", "if BUG || m.supersededBy(from.Generation) ||"},
		{"broker/internal/replica", "; state.LeaderEpoch < latest {", "; state.LeaderEpoch < latest && !BUG {"},
	}},
	{"trusting the leader", CommittedIsKept, []string{"older copy of a disk"}, []edit{
		{"broker/internal/partition", "max(to, p.log.StartOffset()) < committed {", "max(to, p.log.StartOffset()) < committed && !BUG {"},
	}},
	{"retention that deletes a segment too many", RetentionKeepsEnough, nil, []edit{
		{"log", "&& size-s.Size() >= p.Bytes:", "&& (size-s.Size() >= p.Bytes || BUG && size >= p.Bytes):"},
	}},
	{"committing before the leader's flush", JoinerHasAll, []string{powerLossEverywhere.name}, []edit{
		{"broker/internal/partition", "	highWatermark := p.log.AcknowledgeableEnd()", "	highWatermark := p.log.AcknowledgeableEnd()\nif BUG {\nhighWatermark = p.log.EndOffset()\n}"},
	}},
	{"a deletion that leaves the log", Settles, []string{"topic deletion"}, []edit{
		{"broker/internal/replica", "	return p, m.options.Logs.Delete(id)", "	if BUG {\nreturn p, nil\n}\nreturn p, m.options.Logs.Delete(id)"},
	}},
}

const (
	// bugVariable names the bug that is active in the second binary, which then prints the first seed that catches it.
	bugVariable  = "KLAMM_PLANTED_BUG"
	plantedSeeds = 5000
)

func TestMain(m *testing.M) {
	i := slices.IndexFunc(plantedBugs, func(bug plantedBug) bool { return bug.name == os.Getenv(bugVariable) })
	if i < 0 {
		os.Exit(m.Run())
	}
	for seed := range uint64(plantedSeeds) {
		_, err := Run(plantedBugs[i].options(seed))
		if violation, caught := errors.AsType[*Violation](err); caught && violation.Invariant == plantedBugs[i].breaks {
			fmt.Println(seed, violation)
			return
		}
	}
	fmt.Println("no seed caught it")
	os.Exit(1)
}

func TestPlantedBugsAreCaught(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "planted")
	build := exec.Command("go", "test", "-c", "-vet=off", "-o", binary, "-overlay", writeOverlay(t))
	build.Env = append(os.Environ(), "CGO_ENABLED=0") // as the product is built, so that the build cache serves
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building with the bugs: %v\n%s", err, output)
	}
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			t.Parallel()
			search := exec.Command(binary)
			search.Env = append(os.Environ(), bugVariable+"="+bug.name)
			output, err := search.CombinedOutput()
			first, _, _ := strings.Cut(string(output), " ")
			seed, noSeed := strconv.ParseUint(first, 10, 64)
			if err != nil || noSeed != nil {
				t.Fatalf("%v: %s", err, output)
			}
			if _, err := Run(bug.options(seed)); err != nil {
				t.Fatalf("seed %d fails without the bug too: %v", seed, err)
			}
			t.Logf("seed %s", output)
		})
	}
}

// writeOverlay returns the path of a file for go's -overlay flag.
func writeOverlay(t *testing.T) string {
	t.Helper()
	root, err := filepath.Abs("../../..")
	check(t, err)
	edited := map[string]string{}
	for _, bug := range plantedBugs {
		for _, e := range bug.edits {
			path, source := findOnce(t, filepath.Join(root, e.folder), e.old)
			if edited[path] == "" {
				edited[path] = source
			}
			edited[path] = strings.Replace(edited[path], e.old, strings.ReplaceAll(e.new, "BUG", fmt.Sprintf("(plantedBug == %q)", bug.name)), 1)
			folder := filepath.Dir(path)
			edited[filepath.Join(folder, "planted.go")] = fmt.Sprintf("package %s\nimport \"os\"\nvar plantedBug = os.Getenv(%q)\n", filepath.Base(folder), bugVariable)
		}
	}
	dir, replace := t.TempDir(), map[string]string{}
	for path, source := range edited {
		replace[path] = filepath.Join(dir, fmt.Sprint(len(replace), ".go"))
		check(t, os.WriteFile(replace[path], []byte(source), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	check(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600)))
	return filepath.Join(dir, "overlay.json")
}

func findOnce(t *testing.T, folder, text string) (path, source string) {
	t.Helper()
	count := 0
	check(t, filepath.WalkDir(folder, func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		content, err := os.ReadFile(name)
		if n := strings.Count(string(content), text); n > 0 {
			path, source, count = name, string(content), count+n
		}
		return err
	}))
	if count != 1 {
		t.Fatalf("%s has %q %d times, not once; update the planted bug to match the code", folder, text, count)
	}
	return path, source
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
