package move

import (
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func onTopic(name, key string) setting { return setting{kmsg.ConfigResourceTypeTopic, name, key} }
func onBroker(id, key string) setting  { return setting{kmsg.ConfigResourceTypeBroker, id, key} }

func TestThrottleCoversOldReplicasAsLeadersAndNewOnesAsFollowers(t *testing.T) {
	reorder := Step{ID: partition("b", 0), From: []int32{1, 2}, To: []int32{2, 1}}
	p := &Plan{Throttle: 5000, basis: newFixture(1, 2, 3).state(), Moves: []Step{
		{ID: partition("a", 0), From: []int32{1, 2}, To: []int32{1, 3}},
		{ID: partition("a", 4), From: []int32{3}, To: []int32{2}},
		reorder,
	}}
	want := throttle{onTopic("a", leaderReplicas): "0:1,0:2,4:3", onTopic("a", followerReplicas): "0:3,4:2"}
	for _, id := range []string{"1", "2", "3"} {
		want[onBroker(id, leaderRate)], want[onBroker(id, followerRate)] = "5000", "5000"
	}
	if got := p.throttle(); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	unlimited, nothingCopied := *p, *p
	unlimited.Throttle, nothingCopied.Moves = 0, []Step{reorder}
	if len(unlimited.throttle()) > 0 || len(nothingCopied.throttle()) > 0 {
		t.Errorf("got %v without a rate and %v without a copy, want no throttle", unlimited.throttle(), nothingCopied.throttle())
	}
}

func TestChangingAThrottleTouchesOnlyWhatDiffers(t *testing.T) {
	current := throttle{
		onBroker("1", leaderRate): "100", onBroker("2", leaderRate): "200",
		onTopic("old", leaderReplicas): "0:1", onTopic("always", leaderReplicas): "*",
	}
	for name, c := range map[string]struct {
		wanted throttle
		want   []string
	}{
		"unchanged": {current, nil},
		"removed":   {nil, []string{"delete 1 " + leaderRate, "delete 2 " + leaderRate, "delete old " + leaderReplicas}},
		"replaced": {
			throttle{
				onBroker("1", leaderRate): "200", onBroker("2", leaderRate): "200",
				onTopic("new", followerReplicas): "0:2", onTopic("always", leaderReplicas): "0:1",
			},
			[]string{"delete old " + leaderReplicas, "set 1 " + leaderRate + "=200", "set new " + followerReplicas + "=0:2"},
		},
	} {
		var got []string
		for _, resource := range changeThrottle(current, c.wanted).Resources {
			for _, config := range resource.Configs {
				switch target := resource.ResourceName + " " + config.Name; config.Op {
				case kmsg.IncrementalAlterConfigOpSet:
					got = append(got, "set "+target+"="+*config.Value)
				case kmsg.IncrementalAlterConfigOpDelete:
					got = append(got, "delete "+target)
				}
			}
		}
		slices.Sort(got)
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAWildcardIsNotALeftoverThrottle(t *testing.T) {
	current := throttle{onTopic("a", leaderReplicas): "*"}
	if current.exists() {
		t.Error("an operator's wildcard counts as a throttle to remove")
	}
	current[onBroker("1", leaderRate)] = "100"
	if !current.exists() {
		t.Error("a broker's rate does not count as a throttle to remove")
	}
}
