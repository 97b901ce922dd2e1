package admin

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestWhichChangesCanDeleteRecords(t *testing.T) {
	known := func(text string) *string {
		if text == "?" {
			return nil
		}
		return &text
	}
	for _, c := range []struct {
		key, was, now string
		want          bool
	}{
		{"retention.ms", "10", "9", true}, {"retention.ms", "10", "10", false}, {"retention.ms", "10", "-1", false},
		{"retention.bytes", "-1", "1000", true}, {"retention.ms", "10", "?", true},
		{"log.retention.ms", "?", "1000", true}, {"log.retention.ms", "?", "-1", false},
		{"cleanup.policy", "compact", "compact, delete", true}, {"cleanup.policy", "compact,delete", "delete", false},
		{"log.cleanup.policy", "?", "delete", true}, {"segment.ms", "10", "9", false},
		{"unclean.leader.election.enable", "false", "TRUE", true}, {"unclean.leader.election.enable", "?", "false", false},
	} {
		if got := deletesRecords(c.key, known(c.was), known(c.now)); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAnInheritedRetentionInHoursIsGivenInMilliseconds(t *testing.T) {
	for hours, want := range map[string]string{"2": "7200000", "-1": "-1"} {
		c := config{ConfigSynonyms: []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{{Name: "retention.ms"}, {Name: "log.retention.hours", Value: &hours}}}
		if got := *inherited(c); got != want {
			t.Errorf("%s hours are %s", hours, got)
		}
	}
}
