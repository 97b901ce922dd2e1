package interbroker

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func protocol(t *testing.T, text string) Protocol {
	t.Helper()
	p, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestParse(t *testing.T) {
	for text, want := range map[string]Protocol{
		"2.4": Oldest, "2.4.1": Oldest, "2.4-IV1": Oldest, "2.6-IV0": Kafka26, "2.7": Kafka27, "2.7-IV1": Kafka26, "2.8.2": Kafka28, "2.8-IV0": Kafka27,
		"3.0": Kafka30, "3.2": Kafka32, "3.3-IV3": Kafka33, "3.9": Latest, "3.9-IV0": Latest, "3.9.1": Latest,
	} {
		if got := protocol(t, text); got != want {
			t.Errorf("%s is read as %s, not %s", text, got, want)
		}
	}
	for _, text := range []string{"", "2.3", "2.4-IV0", "0.11.0", "2.9", "4.0", "3", "3.9x", "3.10"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q is read as %s", text, got)
		}
	}
	for p := Oldest; p <= Latest; p++ {
		if got := protocol(t, p.FullName()); got != p {
			t.Errorf("%s is read as %s", p.FullName(), got)
		}
	}
}

func TestDecide(t *testing.T) {
	p := func(text string) Protocol { return protocol(t, text) }
	from24 := &Record{Oldest, Oldest}
	for name, c := range map[string]struct {
		evidence Evidence
		want     string
	}{
		"a new cluster":                        {Evidence{}, "3.9"},
		"a new cluster with a setting":         {Evidence{Setting: new(Kafka28)}, "2.8"},
		"the oldest peer":                      {Evidence{AtLeast: Kafka33, Peers: []Protocol{Latest, p("3.6")}}, "3.6"},
		"a peer that does not tell":            {Evidence{AtLeast: Kafka33, Peers: []Protocol{Latest}, PeerSilent: true}, "3.3"},
		"all Java brokers down":                {Evidence{AtLeast: Kafka28, AtMost: Kafka32}, "2.8"},
		"a setting that ZooKeeper allows":      {Evidence{AtLeast: Kafka28, AtMost: Kafka32, Setting: new(p("3.1"))}, "3.1"},
		"a setting that it contradicts":        {Evidence{AtLeast: Oldest, AtMost: Kafka26, Setting: new(Latest)}, "2.4"},
		"a setting above a peer":               {Evidence{AtLeast: Kafka33, Setting: new(Latest), Peers: []Protocol{p("3.4")}}, "3.4"},
		"a later broker's setting":             {Evidence{Recorded: from24, AtLeast: Oldest, AtMost: Kafka26, Setting: new(Kafka26)}, "2.4"},
		"newer peers while an old one is off":  {Evidence{Recorded: from24, AtLeast: Oldest, Peers: []Protocol{Latest}}, "2.4"},
		"Kafka was upgraded since":             {Evidence{Recorded: from24, AtLeast: Kafka33, Peers: []Protocol{Latest}}, "3.3"},
		"Kafka is half upgraded":               {Evidence{Recorded: from24, AtLeast: Kafka33, Peers: []Protocol{Latest, Oldest}}, "2.4"},
		"signs that were there from the first": {Evidence{Recorded: &Record{Oldest, Kafka33}, AtLeast: Kafka33}, "2.4"},
		"an older broker has come back":        {Evidence{Recorded: &Record{p("3.6"), Kafka33}, AtLeast: Kafka33, Peers: []Protocol{p("3.4")}}, "3.4"},
		"after the end":                        {Evidence{Recorded: &Record{}, AtLeast: Oldest, Setting: new(Oldest), Peers: []Protocol{Oldest}}, "3.9"},
	} {
		if got := c.evidence.Decide().Protocol; got.String() != c.want {
			t.Errorf("%s: the protocol is %s, want %s", name, got, c.want)
		}
	}
}

func TestCheckServed(t *testing.T) {
	var broker kmsg.ApiVersionsResponse
	for key, version := range map[kmsg.Key]int16{
		kmsg.LeaderAndISR: 5, kmsg.UpdateMetadata: 7, kmsg.StopReplica: 3, kmsg.Fetch: 12, kmsg.OffsetForLeaderEpoch: 4, kmsg.ListOffsets: 6, kmsg.WriteTxnMarkers: 1,
	} {
		broker.ApiKeys = append(broker.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MaxVersion: version})
	}
	if err := Kafka28.CheckServed(&broker); err != nil {
		t.Error(err)
	}
	if err := Kafka30.CheckServed(&broker); err == nil || !strings.Contains(err.Error(), "ListOffsets up to version 6") {
		t.Errorf("got %v", err)
	}
}

func TestKafka360KnowsNoStrayFolders(t *testing.T) {
	if protocol(t, "3.6.0").Has(StrayFolders) || !protocol(t, "3.7.0").Has(StrayFolders) {
		t.Error("3.7 must be the first protocol with -stray folders")
	}
}
