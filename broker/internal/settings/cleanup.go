package settings

import "math"

// cleanupSettings are the topic settings that decide which records are thrown away.
var cleanupSettings = []string{"cleanup.policy", "retention.ms", "retention.bytes", "min.compaction.lag.ms"}

// HasInvalidCleanup reports whether a topic's or a broker's dynamic config has an unusable value for one of them.
func HasInvalidCleanup(config map[string]string, ofTopic bool) bool {
	for _, name := range cleanupSettings {
		d := topicSettings[name].setting
		if !ofTopic {
			name = inheritance[name]
			d = lookup(name)
		}
		if raw, ok := config[name]; ok {
			if _, err := d.read(raw); err != nil {
				return true
			}
		}
	}
	return false
}

// KeepAllRecords suspends retention and compaction. The policy stays, because recovery and produce checks go by it.
func (t *Topic) KeepAllRecords() {
	t.Log.RetentionMs, t.Log.RetentionBytes, t.Log.MinCompactionLagMs = -1, -1, math.MaxInt64
}
