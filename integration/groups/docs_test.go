package groups

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/integration/internal/harness"
)

// documented is one row of a table in docs/zookeeper.md.
type documented struct {
	segments []string
	// fields are the keys of its sample, if that is a JSON object.
	fields []string
}

var (
	tableRow    = regexp.MustCompile("(?m)^\\| `(/[^`]*)`[^|]*\\| (?:`([^`]*)`)?")
	placeholder = regexp.MustCompile(`<\w+>`)
)

func jsonFields(content string) []string {
	var object map[string]any
	if json.Unmarshal([]byte(content), &object) != nil {
		return nil
	}
	return slices.Sorted(maps.Keys(object))
}

// covers reports whether a znode is the row's, or else one of its parents.
func (d documented) covers(znode string) (itself, parent bool) {
	segments := strings.Split(znode, "/")
	if len(segments) > len(d.segments) {
		return false, false
	}
	matches, _ := path.Match(strings.Join(d.segments[:len(segments)], "/"), znode)
	return matches && len(segments) == len(d.segments), matches && len(segments) < len(d.segments)
}

func TestEveryZnodeIsDocumented(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "zookeeper.md"))
	harness.Check(t, err)
	var rows []documented
	for _, row := range tableRow.FindAllStringSubmatch(string(page), -1) {
		rows = append(rows, documented{strings.Split(placeholder.ReplaceAllString(row[1], "*"), "/"), jsonFields(row[2])})
	}

	s := newScene(t, harness.Klamm)
	s.produce()
	s.settle(s.start("worker", franzGo))
	_, err = s.admin.AlterTopicConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "retention.ms", Value: new("86400000")}}, topic)
	harness.Check(t, err)
	_, err = s.admin.AlterBrokerConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "log.retention.ms", Value: new("86400000")}})
	harness.Check(t, err)

	_, err = s.Broker(1).Request(harness.Context(t), setOnGroup("consumer.session.timeout.ms", "50000"))
	harness.Check(t, err)
	harness.Check(t, s.checkZnode("/klamm/group_configs/"+group, `{"config":{"consumer.session.timeout.ms":"50000"},"version":1}`))

	for pending := []string{"/"}; len(pending) > 0; pending = pending[1:] {
		znode := pending[0]
		names, err := s.ZooKeeper.Children(znode)
		content, getErr := s.ZooKeeper.Get(znode)
		if znode == "/zookeeper" || errors.Is(errors.Join(err, getErr), harness.ErrNoNode) {
			continue
		}
		harness.Check(t, errors.Join(err, getErr))
		for _, name := range names {
			pending = append(pending, path.Join(znode, name))
		}
		if znode != "/" && !slices.ContainsFunc(rows, func(row documented) bool {
			itself, parent := row.covers(znode)
			return (parent && content == "") || (itself && (content == "" || slices.Equal(row.fields, jsonFields(content))))
		}) {
			t.Errorf("docs/zookeeper.md has no row like %s %s", znode, content)
		}
	}
}
