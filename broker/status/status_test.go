package status

import (
	"slices"
	"testing"
)

func TestLagCountsOnlyOffsetsThatCanStillBeRead(t *testing.T) {
	id := ID{"orders", 0}
	for name, c := range map[string]struct {
		committed    int64
		starts, ends Offsets
		want         int64
	}{
		"commit inside the log":   {40, Offsets{id: 10}, Offsets{id: 100}, 60},
		"commit before the start": {40, Offsets{id: 90}, Offsets{id: 100}, 10},
		"everything deleted":      {40, Offsets{id: 100}, Offsets{id: 100}, 0},
		"commit past the end":     {140, Offsets{id: 0}, Offsets{id: 100}, 0},
		"start unknown":           {40, nil, Offsets{id: 100}, Unknown},
		"start unknown, all read": {100, nil, Offsets{id: 100}, 0},
		"end unknown":             {40, Offsets{id: 0}, nil, Unknown},
		"nothing committed":       {-1, Offsets{id: 0}, Offsets{id: 100}, Unknown},
	} {
		g := Group{Members: []Member{{ID: "m", Assigned: []ID{id}}}}
		g.SetCommitted(Offsets{id: c.committed})
		g.SetLag(c.starts, c.ends)
		if g.Partitions[0].Lag != c.want || g.Lag != c.want {
			t.Errorf("%s: partition lag %d and group lag %d, want %d", name, g.Partitions[0].Lag, g.Lag, c.want)
		}
	}
}

func TestGroupListsAssignedAndCommittedPartitions(t *testing.T) {
	a9, a10, b0, c0 := ID{"a", 9}, ID{"a", 10}, ID{"b", 0}, ID{"c", 0}
	g := Group{Members: []Member{{ID: "m", Assigned: []ID{a10, b0}}}}
	g.SetCommitted(Offsets{a10: 1, a9: 2, c0: 3, {"d", 0}: -1})
	g.SetLag(Offsets{a9: 0, a10: 0, b0: 0}, Offsets{a9: 5, a10: 5, b0: 5})
	want := []Progress{{a9, 2, 5, 3, Unknown, ""}, {a10, 1, 5, 4, Unknown, "m"}, {b0, Unknown, 5, Unknown, Unknown, "m"}, {c0, 3, Unknown, Unknown, Unknown, ""}}
	if topics := g.OnlyCommitted().Topics(); !slices.Equal(topics, []string{"a", "c"}) {
		t.Errorf("topics with a commit: %v", topics)
	}
	if !slices.Equal(g.Partitions, want) || g.Lag != 7 {
		t.Errorf("got %#v with lag %d, want %#v with lag 7", g.Partitions, g.Lag, want)
	}
}

func TestASumThatLacksAPartitionIsPartial(t *testing.T) {
	read, other := ID{"orders", 0}, ID{"orders", 1}
	for name, c := range map[string]struct {
		committed, start, end int64
		problem               string
		partial               bool
	}{
		"both known":                 {5, 0, 5, "", false},
		"no leader":                  {5, Unknown, Unknown, "", true},
		"records without a commit":   {Unknown, 0, 5, "", true},
		"no records and no commit":   {Unknown, 5, 5, "", false},
		"some offsets were not read": {5, 0, 5, "it failed", true},
	} {
		g := Group{Members: []Member{{ID: "m", Assigned: []ID{read, other}}}, Problem: c.problem}
		g.SetCommitted(Offsets{read: 3, other: c.committed})
		g.SetLag(Offsets{read: 0, other: c.start}, Offsets{read: 10, other: c.end})
		if g.Lag != 7 || g.LagPartial != c.partial {
			t.Errorf("%s: lag %d, partial %v", name, g.Lag, g.LagPartial)
		}
	}
}

func TestPartitionProblem(t *testing.T) {
	klammDefault, kafkaDefault := MinISRConfig{2, true}, MinISRConfig{1, true}
	for name, c := range map[string]struct {
		health Health
		config MinISRConfig
		want   string
	}{
		"all in sync":                  {Health{Replicas: 3, ISR: 3}, klammDefault, ""},
		"no leader":                    {Health{Offline: true, Replicas: 1, ISR: 1}, klammDefault, offline},
		"two of three":                 {Health{Replicas: 3, ISR: 2}, klammDefault, underReplicated},
		"one of three":                 {Health{Replicas: 3, ISR: 1}, klammDefault, underMinISR},
		"one of three on Kafka":        {Health{Replicas: 3, ISR: 1}, kafkaDefault, underReplicated},
		"one of two, minimum unset":    {Health{Replicas: 2, ISR: 1}, klammDefault, underReplicated},
		"one of two, minimum set to 2": {Health{Replicas: 2, ISR: 1}, MinISRConfig{Value: 2}, underMinISR},
		"minimum above the replicas":   {Health{Replicas: 1, ISR: 1}, MinISRConfig{Value: 2}, ""},
		"minimum unknown":              {Health{Replicas: 3, ISR: 1}, MinISRConfig{}, underReplicated},
		"new replicas are filling":     {Health{Replicas: 3, Adding: 2, ISR: 1}, klammDefault, ""},
	} {
		if got := c.health.WithMinISR(c.config).Problem(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
