package preflight

import "github.com/klamm/klamm/broker/internal/settings"

// NoteDefaults names the settings that are left to a default which is not Kafka's.
func (r *Report) NoteDefaults(s *settings.Settings) {
	if !s.IsSet(settings.MinInSyncReplicas) {
		r.Note(Settings, "min.insync.replicas is not set, so a partition of three or more replicas refuses acks=all writes with fewer than two in sync; Kafka's default of 1 takes them")
	}
	if !s.IsSet(settings.DefaultReplicationFactor) {
		r.Note(Settings, "default.replication.factor is not set, so a new topic gets up to three replicas; Kafka gives it one")
	}
}
