package api

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/broker/internal/server"
)

// kafkaSpelling turns kmsg's names into those of Kafka's protocol guide.
var kafkaSpelling = strings.NewReplacer("ISR", "Isr", "ID", "Id", "ACL", "Acl", "SCRAM", "Scram", "SASL", "Sasl", "PartitionAssignments", "PartitionReassignments")

func TestTheDocsListEveryAPIWithItsVersions(t *testing.T) {
	routes := Routes(Parts{})
	slices.SortFunc(routes, func(a, b server.Route) int { return cmp.Compare(a.Key, b.Key) })
	const columns = 2
	rows := make([]string, (len(routes)+columns-1)/columns)
	for i, route := range routes {
		versions := fmt.Sprintf("%d-%d", route.MinVersion, route.MaxVersion)
		if route.MinVersion == route.MaxVersion {
			versions = fmt.Sprint(route.MinVersion)
		}
		rows[i%len(rows)] += fmt.Sprintf("| %d | %s | %s ", route.Key, kafkaSpelling.Replace(route.Key.Name()), versions)
	}
	table := strings.Repeat("| Key | API | Versions ", columns) + "|\n" + strings.Repeat("|---", 3*columns) + "|\n" + strings.Join(rows, "|\n") + "|\n"

	page, err := os.ReadFile("../../../docs/compatibility.md")
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(page), "\n\n"+table+"\n") {
		t.Errorf("docs/compatibility.md should hold this table:\n%s", table)
	}
}
