package groups

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

// history is a file to which every member of a group appends "member event partition" from its
// rebalance callbacks. The order of the lines is the order of the events, with no clock involved.
type history struct {
	t    *testing.T
	path string
}

// historyVariable gives members the path.
const historyVariable = "MEMBER_HISTORY"

// The events.
const (
	assigned = "assigned"
	revoked  = "revoked"
	lost     = "lost"
	died     = "died" // written by the test
)

type event struct{ member, kind, partition string }

func newHistory(t *testing.T, dir string) *history {
	h := &history{t, harness.WriteFile(t, dir, "history-*.txt", "")}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the group's history: %v", h.events())
		}
	})
	return h
}

func appendLine(path string, words ...any) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, words...)
	return errors.Join(err, file.Close())
}

func (h *history) noteDeath(member string) { harness.Check(h.t, appendLine(h.path, member, died, "-")) }

func (h *history) events() (events []event) {
	content, err := os.ReadFile(h.path)
	harness.Check(h.t, err)
	for line := range strings.Lines(string(content)) {
		if words := strings.Fields(line); strings.HasSuffix(line, "\n") { // the last may be half written
			events = append(events, event{words[0], words[1], words[2]})
		}
	}
	return events
}

// owners returns each partition's owner after these events. It fails the test if one ever had two, or
// if the group fenced a member.
func (h *history) owners(events []event) map[string]string {
	h.t.Helper()
	owners := map[string]string{}
	for i, e := range events {
		switch owner := owners[e.partition]; {
		case e.kind == died:
			maps.DeleteFunc(owners, func(_, owner string) bool { return owner == e.member })
		case e.kind == lost:
			h.t.Fatalf("event %d: %s lost %s", i, e.member, e.partition)
		case e.kind == assigned && owner != "" && owner != e.member:
			h.t.Fatalf("event %d: %s was given %s, which %s still owned", i, e.member, e.partition, owner)
		case e.kind == assigned:
			owners[e.partition] = e.member
		case owner == e.member:
			delete(owners, e.partition)
		}
	}
	return owners
}

// onlyMovesRevoke runs a change, and fails if a member gave up a partition that it owned before and owns after.
func (h *history) onlyMovesRevoke(change func()) {
	h.t.Helper()
	earlier := h.events()
	change()
	all := h.events()
	before, after := h.owners(earlier), h.owners(all)
	for _, e := range all[len(earlier):] {
		if e.kind == revoked && before[e.partition] == e.member && after[e.partition] == e.member {
			h.t.Fatalf("%s gave up %s, which did not move", e.member, e.partition)
		}
	}
}
