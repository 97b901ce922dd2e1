package consumergroup_test

import (
	"fmt"
	"testing"
	"time"
)

// The records that a group leaves behind in its old partition must not expire, or overwrite, the znodes that it goes on using.
func TestAGrownJournalLeavesMovedGroupsAlone(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	const moves, stays = "a", "b"
	for _, group := range []string{moves, stays} {
		req := commitRequest(group, "orders", 1)
		req.Version, req.Topics[0].Partitions[0].Timestamp = 1, 1
		must(t, b.send(req))
	}
	b.Close()
	r.partitions, r.config.RetentionCheckInterval = 2, 20*time.Millisecond
	b = r.leader(2)
	r.await("/consumers/"+stays, absent)
	brief := commitRequest(stays, "orders", 1)
	brief.Version, brief.RetentionTimeMillis = 2, 1
	must(t, b.send(brief)) // so that one whole check is over
	r.await("/consumers/"+stays, absent)
	b.expect(moves, 1)
	must(t, b.deleteGroup(moves))
	equal(t, "groups", fmt.Sprint(b.list()), "[]")
}
