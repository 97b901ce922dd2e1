package preflight

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestWhatKafkaTakesFromElsewhereIsNoDifference(t *testing.T) {
	const jaas = "listener.name.client.plain.sasl.jaas.config"
	describe := func(settings string) described {
		d := described{}
		for setting := range strings.FieldsSeq(settings) {
			name, value, _ := strings.Cut(setting, "=")
			d.add(name, &value, kmsg.ConfigSourceStaticBrokerConfig, name == jaas)
		}
		return d
	}
	for _, c := range []struct {
		theirs, ours string
		blocks       bool
	}{
		{"", "zookeeper.ssl.client.enable=true", false},
		{"zookeeper.ssl.client.enable=true", "", true},
		{"", jaas + "=x", false},
		{jaas + "=x", "", true},
		{"host.name=a port=1", "listeners=PLAINTEXT://a:1", false},
		{"host.name=a port=1", "listeners=PLAINTEXT://:1", true},
		{"listeners=PLAINTEXT://a:2 port=1", "listeners=PLAINTEXT://a:2", false},
	} {
		var r Report
		r.compareDescribed(describe(c.theirs), describe(c.ours))
		if blocked := len(r.Obstacles) > 0; blocked != c.blocks {
			t.Errorf("from %q to %q: %+v", c.theirs, c.ours, r)
		}
	}
}
