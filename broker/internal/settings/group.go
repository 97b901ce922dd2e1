package settings

import (
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// groupSetting is a broker's setting that one group's config may override, within bounds (KIP-848).
type groupSetting struct{ inherits, low, high Span }

var groupSettings = map[string]groupSetting{
	"consumer.session.timeout.ms":     {ConsumerSessionTimeout, consumerMinSessionTimeout, consumerMaxSessionTimeout},
	"consumer.heartbeat.interval.ms":  {ConsumerHeartbeatInterval, consumerMinHeartbeatInterval, consumerMaxHeartbeatInterval},
	"consumer.assignment.interval.ms": {ConsumerAssignmentInterval, consumerMinAssignmentInterval, consumerMaxAssignmentInterval},
}

func (c checker) consumerProtocol() {
	for _, name := range sortedNames(groupSettings) {
		d := groupSettings[name]
		c.ordered(d.low, d.inherits)
		c.ordered(d.inherits, d.high)
	}
	heartbeat, session := ConsumerHeartbeatInterval, ConsumerSessionTimeout
	if !c.anyRejected(heartbeat.name, session.name) && c.Int64(heartbeat) >= c.Int64(session) {
		c.fail(heartbeat.name, "is %d; it must be below %s, which is %d (%s)", c.Int64(heartbeat), session.name, c.Int64(session), c.origin(session.name))
	}
}

// OfGroup returns a timing of the consumer protocol for a group with these overrides. An override is
// held within the broker's bounds, which may have changed since it was set. One that is no number is ignored.
func (s *Settings) OfGroup(overrides map[string]string, k Span) time.Duration {
	name := strings.TrimPrefix(k.name, "group.")
	raw, set := overrides[name]
	if !set {
		return s.Duration(k)
	}
	v, parsed := integer.parse(raw)
	if !parsed {
		return s.Duration(k)
	}
	d := groupSettings[name]
	return min(max(time.Duration(v.number)*time.Millisecond, s.Duration(d.low)), s.Duration(d.high))
}

// ValidateGroup checks a group's overrides.
func (s *Settings) ValidateGroup(overrides map[string]string) error {
	for _, name := range sortedNames(overrides) {
		d, known := groupSettings[name]
		if !known {
			return fmt.Errorf("%.100q is not a setting of groups, which have %s", name, strings.Join(sortedNames(groupSettings), ", "))
		}
		v, parsed := integer.parse(overrides[name])
		if !parsed || v.number < s.Int64(d.low) || v.number > s.Int64(d.high) {
			return fmt.Errorf("%s is %.100q; it must be a whole number from %d to %d, as %s and %s say",
				name, overrides[name], s.Int64(d.low), s.Int64(d.high), d.low.name, d.high.name)
		}
	}
	if heartbeat, session := s.OfGroup(overrides, ConsumerHeartbeatInterval), s.OfGroup(overrides, ConsumerSessionTimeout); heartbeat >= session {
		return fmt.Errorf("the heartbeat interval, %v, must be shorter than the session timeout, %v", heartbeat, session)
	}
	return nil
}

// DescribeGroup lists every setting of a group that has these overrides, by name.
func (s *Settings) DescribeGroup(overrides map[string]string) (entries []Entry) {
	for _, name := range sortedNames(groupSettings) {
		inherits := groupSettings[name].inherits
		shown := numberValue(s.OfGroup(overrides, inherits).Milliseconds()).text
		var synonyms []Synonym
		if _, parsed := integer.parse(overrides[name]); parsed {
			synonyms = append(synonyms, Synonym{name, &shown, kmsg.ConfigSourceGroupConfig})
		}
		synonyms = append(synonyms, synonymsIn(inherits.name, s.static)...)
		entries = append(entries, Entry{
			Name: name, Value: &shown, Source: sourceOf(synonyms), Type: kmsg.ConfigTypeInt, Help: brokerSettings[inherits.name].help, Synonyms: synonyms,
		})
	}
	return entries
}
