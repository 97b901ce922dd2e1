package consumergroup

import (
	"context"
	"maps"
	"strings"

	"github.com/klamm/klamm/consumergroup/internal/offsets"
)

// NoteAction is what to do with the offsets that were noted at a topic's deletion.
type NoteAction string

// The actions. WithdrawNoted takes RestoreNoted back.
const (
	CountNoted    NoteAction = "count"
	RestoreNoted  NoteAction = "restore"
	WithdrawNoted NoteAction = "withdraw"
)

// NoteOffsets keeps every group's offsets of these topics, whose ids are given by name, for an
// undelete. Call it before PartitionsDeleted. It never blocks.
func (c *Coordinator) NoteOffsets(ids map[string][16]byte) {
	for _, s := range c.shards.All() {
		s.noteOffsets(ids)
	}
}

func (s *shard) noteOffsets(ids map[string][16]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.resigned:
	case s.offsets != nil:
		s.offsets.NoteOffsets(ids)
	case s.deletedIDs == nil:
		s.deletedIDs = maps.Clone(ids)
	default:
		maps.Copy(s.deletedIDs, ids)
	}
}

// UseNotedOffsets applies an action to a deleted topic's offsets, as those of the topic with that name, which need
// not exist yet. It returns the journal partitions where it succeeded, and how many groups they had for the topic.
func (c *Coordinator) UseNotedOffsets(ctx context.Context, deletedID [16]byte, name string, action NoteAction) (partitions []int32, groups int) {
	c.searching.Lock()
	defer c.searching.Unlock()
	for _, s := range c.shards.All() {
		if s.lockIfLoaded() != 0 {
			continue
		}
		partition := s.leadership.Partition
		s.mu.Unlock()
		commits, err := s.offsets.NotedOffsets(ctx, deletedID, name)
		if err == nil && (action == RestoreNoted || action == WithdrawNoted) {
			err = s.offsets.CommitAll(ctx, commits, action == WithdrawNoted)
		}
		if err != nil {
			s.logger.Warn().Err(err).Str("topic", name).Msg("cannot bring back the offsets of a deleted topic")
			continue
		}
		partitions, groups = append(partitions, partition), groups+len(commits)
	}
	return partitions, groups
}

// Reset is a change of a group's offsets that none of its consumers made.
type Reset = offsets.Reset

// LastReset searches the journal for a group's last reset, and returns it or an error code.
func (c *Coordinator) LastReset(ctx context.Context, group string) (Reset, int16) {
	s, code := c.lockIfLoaded(group)
	if code != 0 {
		return Reset{}, code
	}
	s.mu.Unlock()
	c.searching.Lock()
	defer c.searching.Unlock()
	reset, err := s.offsets.LastReset(ctx, group)
	if err != nil {
		return Reset{}, fetchCode(err)
	}
	return reset, 0
}

// asOutsider names a client in the note of a reset. It is "" for the zero Client.
func asOutsider(c Client) string {
	if c == (Client{}) {
		return ""
	}
	const maxID = 200
	return c.ID[:min(len(c.ID), maxID)] + " at " + strings.TrimPrefix(c.Host, "/")
}
