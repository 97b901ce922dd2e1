package journal

import (
	"slices"
	"testing"
)

type recorder struct {
	name   string
	events chan string
}

func (r *recorder) Load()   { r.events <- "load " + r.name }
func (r *recorder) Resign() { r.events <- "resign " + r.name }

func TestAShardLoadsOnlyAfterTheLastHasResigned(t *testing.T) {
	shards, events := NewShards[*recorder](), make(chan string, 10)
	named := func(name string) func(*recorder) *recorder {
		return func(*recorder) *recorder { return &recorder{name, events} }
	}
	shards.Resign(0)
	shards.Replace(0, named("first"))
	got := []string{<-events}
	shards.Replace(0, func(latest *recorder) *recorder { return latest })
	shards.Replace(0, named("second"))
	got = append(got, <-events, <-events)
	shards.Close()
	shards.Replace(1, named("late"))
	close(events)
	for event := range events {
		got = append(got, event)
	}
	if want := []string{"load first", "resign first", "load second", "resign second"}; !slices.Equal(got, want) || shards.Get(1) != nil {
		t.Errorf("got %q, want %q", got, want)
	}
}
