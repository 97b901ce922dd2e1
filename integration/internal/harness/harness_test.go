package harness_test

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestDriveKeepsTheFolderOnlyAfterAFailure(t *testing.T) {
	t.Setenv("HARNESS_KEEP", "")
	for _, fail := range []bool{false, true} {
		var dir string
		var child *harness.Process
		var steps []string
		passed := harness.Drive("drive", func(t harness.T) {
			dir = harness.Dir(t)
			child = harness.Spawn(t, exec.Command("sleep", "600"))
			t.Cleanup(func() { steps = append(steps, "cleanup") })
			if fail {
				t.Fatalf("on purpose")
			}
			steps = append(steps, "end")
		})
		_, err := os.Stat(dir)
		harness.Check(t, os.RemoveAll(dir))
		want := map[bool][]string{false: {"end", "cleanup"}, true: {"cleanup"}}[fail]
		if passed == fail || (err == nil) != fail || !slices.Equal(steps, want) {
			t.Errorf("with fail=%v: passed=%v, folder: %v, steps %v", fail, passed, err, steps)
		}
		select {
		case <-child.Done():
		default:
			t.Errorf("with fail=%v the child is still running", fail)
		}
	}
}

func TestARaceReportInABrokersLogFailsTheTest(t *testing.T) {
	zooKeeper := harness.Start(t, harness.Options{}).ZooKeeper
	for output, want := range map[string]bool{"": true, "WARNING: DATA RACE\non purpose\n": false} {
		var dir string
		finished := false
		passed := harness.Drive("race", func(t harness.T) {
			c := harness.Start(t, harness.Options{ZooKeeper: zooKeeper})
			dir = c.Dir
			harness.Check(t, os.WriteFile(c.Add(harness.Klamm).LogPath(), []byte(output), 0o644))
			finished = true
		})
		harness.Check(t, os.RemoveAll(dir))
		if !finished || passed != want {
			t.Errorf("after the output %q: finished=%v, passed=%v", output, finished, passed)
		}
	}
}
