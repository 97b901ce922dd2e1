package packaging

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

// closedBy returns the folders that one line of a unit hides or makes read-only, after systemd.exec(5).
func closedBy(line string) []string {
	switch directive, value, _ := strings.Cut(line, "="); {
	case value == "false", value == "no":
		return nil
	case directive == "ProtectSystem" && value == "strict", directive == "DynamicUser":
		return []string{"/"}
	case directive == "ProtectSystem":
		return []string{"/usr", "/boot", "/etc"}
	case directive == "ProtectHome":
		return []string{"/home", "/root"}
	case directive == "PrivateTmp":
		return []string{"/tmp", "/var/tmp"}
	case directive == "ReadOnlyPaths", directive == "InaccessiblePaths":
		return strings.Fields(strings.ReplaceAll(value, "-/", "/"))
	}
	return nil
}

func TestUnitLeavesKafkasUsualFoldersWritable(t *testing.T) {
	unit, err := os.ReadFile(filepath.Join(harness.Root(t), "cmd/klamm/packaging/klamm.service"))
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.SplitSeq(string(unit), "\n") {
		for _, closed := range closedBy(line) {
			for _, dir := range []string{"/home/kafka/logs", "/usr/local/kafka/logs", "/usr/share/kafka/data", "/opt/kafka/data", "/var/lib/kafka", "/tmp/kafka-logs"} {
				if strings.HasPrefix(dir, strings.TrimSuffix(closed, "/")+"/") {
					t.Errorf("%s keeps the broker from writing to %s", line, dir)
				}
			}
		}
	}
}
