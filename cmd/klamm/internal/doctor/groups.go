package doctor

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/cmd/klamm/internal/cluster"
	"github.com/klamm/klamm/cmd/klamm/internal/pipe"
	"github.com/klamm/klamm/cmd/klamm/internal/show"

	"github.com/klamm/klamm/broker/status"
)

const (
	// A group is suspect after manyRebalances within lookBack.
	manyRebalances = 5
	lookBack       = 10 * time.Minute
	// journalTail bounds the records read from a partition of the offsets topic in one look.
	journalTail = 10_000
	// maxJoins bounds the member ids remembered for one client.
	maxJoins        = 1000
	groupKeyVersion = 2
)

// history is what coordinators have journalled of recent rebalances. No request
// tells a group's generation, and most rebalances are over too soon to be seen.
type history struct {
	next   status.Offsets
	groups map[string]*turmoil
}

type turmoil struct {
	rebalances int64
	generation int32
	clients    map[string]*joins
}

// joins are the member ids that one client has had, and how many it has had at once.
type joins struct {
	ids                map[string]bool
	together           int
	session, rebalance int32
}

func (j *joins) returns() int { return len(j.ids) - j.together }

func (h *history) Flush() error { return nil }

func (h *history) Write(r *kgo.Record) error {
	var key kmsg.GroupMetadataKey
	var value kmsg.GroupMetadataValue
	if len(r.Key) < 2 || binary.BigEndian.Uint16(r.Key) != groupKeyVersion || key.ReadFrom(r.Key) != nil || value.ReadFrom(r.Value) != nil {
		return nil
	}
	t := h.groups[key.Group]
	if t == nil {
		t = &turmoil{clients: map[string]*joins{}}
		h.groups[key.Group] = t
	}
	if len(value.Members) > 0 && value.Generation != t.generation {
		t.rebalances++
	}
	t.generation = value.Generation
	present := map[string]int{}
	for _, m := range value.Members {
		name := fmt.Sprintf("%q on %s", m.ClientID, strings.TrimPrefix(m.ClientHost, "/"))
		j := t.clients[name]
		if j == nil {
			j = &joins{ids: map[string]bool{}}
			t.clients[name] = j
		}
		if present[name]++; len(j.ids) < maxJoins {
			j.ids[m.MemberID] = true
		}
		j.together, j.session, j.rebalance = max(j.together, present[name]), m.SessionTimeoutMillis, m.RebalanceTimeoutMillis
	}
	return nil
}

func (e *evidence) readRebalances(ctx context.Context) error {
	h := &e.rebalances
	if h.groups == nil {
		h.groups, h.next = map[string]*turmoil{}, status.Offsets{}
	}
	snapshot, err := cluster.Read(ctx, e.Client, cluster.OffsetsTopic)
	if err != nil {
		return err
	}
	bounds, err := cluster.ReadBounds(ctx, e.Client, e.answering(snapshot.Partitions()), cluster.End)
	if err != nil {
		return err
	}
	recent := cluster.At(time.Now().Add(-lookBack))
	from, err := recent.Resolve(ctx, e.Client, bounds)
	if err != nil {
		return err
	}
	for id := range from {
		from[id] = max(from[id], h.next[id], bounds.End[id]-journalTail)
	}
	reader := pipe.Consumer{Topics: []string{cluster.OffsetsTopic}, Uncommitted: true}
	err = reader.Read(ctx, e.Dial, from, bounds.End, h)
	maps.Copy(h.next, bounds.End) // even after a failure, so that nothing counts twice
	return cmp.Or(err, ctx.Err())
}

func (e *evidence) checkGroups(ctx context.Context) (found []Finding, err error) {
	names, err := cluster.GroupNames(ctx, e.Client, e.answered()) // the others have findings of their own
	e.groups = cluster.ReadGroups(ctx, e.Client, names)
	if slices.ContainsFunc(e.groups, func(g status.Group) bool { return g.Type != "" }) {
		err = cmp.Or(err, e.readRebalances(ctx))
	}
	for _, g := range e.groups {
		if t := e.rebalances.groups[g.Name]; t != nil && t.rebalances >= manyRebalances {
			found = append(found, t.finding(g.Name))
		}
		if strings.HasSuffix(g.State, "Rebalance") {
			found = append(found, Finding{
				Kind: "stuck-rebalance", subject: fmt.Sprint(g.Name, " ", e.rebalances.count(g.Name)),
				Problem: fmt.Sprintf("group %s is in a rebalance that does not end (%s)", g.Name, g.State),
				Cause:   "A rebalance waits for every member, and one is stuck between polls or died without leaving.",
				Cure:    "Restart the member that logs nothing; 'klamm group describe " + show.Word(g.Name) + "' lists them. Otherwise it is dropped after max.poll.interval.ms.",
			})
		}
	}
	return found, err
}

func (h *history) count(group string) int64 {
	if t := h.groups[group]; t != nil {
		return t.rebalances
	}
	return 0
}

func (t *turmoil) finding(group string) Finding {
	f := Finding{
		Kind: "rebalancing-group", subject: group, turn: t.rebalances,
		Problem: fmt.Sprintf("group %s keeps rebalancing: %d times in the last %.0f minutes", group, t.rebalances, lookBack.Minutes()),
		Cause:   "No one client keeps coming back: consumers start and stop under new names, or their subscriptions change.",
		Cure:    "During a deployment this ends by itself. Otherwise look for a crash loop, and give each consumer a group.instance.id.",
	}
	name := slices.MaxFunc(slices.Sorted(maps.Keys(t.clients)), func(a, b string) int { return t.clients[a].returns() - t.clients[b].returns() })
	if j := t.clients[name]; j.returns() >= 2 {
		f.Cause = fmt.Sprintf("Client %s has left and joined again %d times: it crashes, takes over %v between polls, or is silent for over %v.",
			name, j.returns(), time.Duration(j.rebalance)*time.Millisecond, time.Duration(j.session)*time.Millisecond)
		f.Cure = "Read that client's log. Lower max.poll.records or raise max.poll.interval.ms if it is slow; set group.instance.id if it must restart."
	}
	return f
}
