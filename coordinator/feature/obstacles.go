package feature

import (
	"fmt"
	"strings"
)

// String gives the reasons in words, or "" for none.
func (o Obstacles) String() string {
	var reasons []string
	if o.SwitchedOff {
		reasons = append(reasons, "switched off by an operator")
	}
	for _, kind := range []struct {
		ids       []int32
		one, many string
	}{
		{o.Java, "is Java", "are Java"},
		{o.Older, "runs an older klamm", "run an older klamm"},
		{o.Down, "is down, has replicas and may be Java or an older klamm", "are down, have replicas and may be Java or an older klamm"},
	} {
		ids := strings.ReplaceAll(strings.Trim(fmt.Sprint(kind.ids), "[]"), " ", ", ")
		if len(kind.ids) == 1 {
			reasons = append(reasons, "broker "+ids+" "+kind.one)
		} else if len(kind.ids) > 1 {
			reasons = append(reasons, "brokers "+ids+" "+kind.many)
		}
	}
	if o.Migrating {
		reasons = append(reasons, "the migration from an older Kafka has not ended")
	}
	return strings.Join(reasons, "; ")
}
