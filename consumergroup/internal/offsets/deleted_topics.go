package offsets

import (
	"context"
	"encoding/base64"
	"slices"
	"time"

	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/log"
)

// maxRestoringOffsets bounds the offsets that are on their way at once, so that clients' commits find room in the backlog.
const maxRestoringOffsets = 2000

func deletedPrefix(topicID [16]byte) string {
	return "klamm.deleted:" + base64.RawURLEncoding.EncodeToString(topicID[:]) + ":"
}

// deletedNote is the note that is being filled for one topic.
type deletedNote struct {
	offsets []noted
	group   string
	bytes   int
}

// NoteOffsets notes every group's offsets of these topics, given by name, before they are deleted. It never blocks.
func (s *Store) NoteOffsets(ids map[string][16]byte) {
	s.updateAndStartWork(func(state *reconcile.State) {
		notes := map[string]*deletedNote{}
		var writes []*reconcile.Write
		finish := func(topic string) {
			writes = append(writes, &reconcile.Write{Kind: reconcile.TopicDeletion, Records: noteRecords(deletedPrefix(ids[topic]), notes[topic].offsets)})
			delete(notes, topic)
		}
		for group, c := range state.AllCommitted() {
			if _, deleted := ids[c.Topic]; !deleted || s.options.HasMoved(group) {
				continue
			}
			if notes[c.Topic] == nil {
				notes[c.Topic] = &deletedNote{}
			}
			note, offset := notes[c.Topic], noted{Partition: c.Partition, Offset: c.Offset, LeaderEpoch: c.LeaderEpoch, Metadata: []byte(c.Metadata)}
			if len(note.offsets) == 0 || note.group != group {
				note.group, offset.Group = group, new([]byte(group))
			}
			note.offsets, note.bytes = append(note.offsets, offset), note.bytes+noteBytes(group, "", c.Metadata)
			if note.bytes > maxNoteBytes {
				finish(c.Topic)
			}
		}
		for topic := range notes {
			finish(topic)
		}
		for _, w := range writes {
			state.Submit(w)
		}
	})
}

// NotedOffsets returns a deleted topic's offsets by group, as commits to a topic of that name.
func (s *Store) NotedOffsets(ctx context.Context, topicID [16]byte, name string) (map[string][]reconcile.Change, error) {
	found, prefix, now := map[string][]reconcile.Change{}, deletedPrefix(topicID), time.Now().UnixMilli()
	err := s.scan(ctx, func(record log.Record) {
		var offsets []noted
		if record.Value != nil || !readNote(record, prefix, &offsets) {
			return
		}
		var group string
		for _, n := range offsets {
			if n.Group != nil {
				group = string(*n.Group)
			}
			if !s.options.HasMoved(group) {
				found[group] = append(found[group], reconcile.Change{TopicPartition: log.TopicPartition{Topic: name, Partition: n.Partition}, Value: n.value(now)})
			}
		}
	})
	return found, err
}

// CommitAll commits for any groups, with members or without. With withdraw it deletes those of the offsets that still stand.
func (s *Store) CommitAll(ctx context.Context, commits map[string][]reconcile.Change, withdraw bool) error {
	var writes Writes
	count := 0
	for group, changes := range commits {
		s.updateAndStartWork(func(state *reconcile.State) {
			if withdraw {
				changes = slices.DeleteFunc(changes, func(c reconcile.Change) bool {
					now, found := state.Committed(group, c.TopicPartition)
					return !found || now.Offset != c.Offset
				})
				for i := range changes {
					changes[i].Delete = true
				}
			}
			writes = append(writes, state.SubmitSplit(reconcile.Commit, group, changes, time.Time{})...)
		})
		count += len(changes)
		if count >= maxRestoringOffsets {
			if err := writes.Wait(ctx); err != nil {
				return err
			}
			writes, count = nil, 0
		}
	}
	return writes.Wait(ctx)
}
