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

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"

	"github.com/klamm/klamm/broker/status"
)

const (
	// A group is reported after manyRebalances within lookBack.
	manyRebalances = 5
	lookBack       = 10 * time.Minute
	// journalTail bounds the records read from one partition of the offsets topic in one scan.
	journalTail = 10_000
	// maxJoins bounds the member ids remembered for one client.
	maxJoins        = 1000
	groupKeyVersion = 2
	// consumerProtocolLeader leads every record of a group that uses the consumer protocol (KIP-848).
	consumerProtocolLeader = "klamm-consumer-protocol"
)

// history counts recent rebalances from the group records in __consumer_offsets. No request returns a
// group's generation, and most rebalances end too quickly to be seen by polling.
type history struct {
	next   status.Offsets
	groups map[string]*groupHistory
}

type groupHistory struct {
	rebalances int64
	generation int32
	clients    map[string]*clientJoins
}

// clientJoins holds the member ids that one client has had, and the most that it has had at once.
type clientJoins struct {
	ids                map[string]bool
	concurrent         int
	session, rebalance int32
}

func (j *clientJoins) rejoins() int { return len(j.ids) - j.concurrent }

func (h *history) add(r *kgo.Record) {
	var key kmsg.GroupMetadataKey
	var value kmsg.GroupMetadataValue
	if len(r.Key) < 2 || binary.BigEndian.Uint16(r.Key) != groupKeyVersion || key.ReadFrom(r.Key) != nil || value.ReadFrom(r.Value) != nil {
		return
	}
	// The records of the consumer protocol name no real member, and its rebalances stop nobody.
	if value.Leader != nil && *value.Leader == consumerProtocolLeader {
		return
	}
	t := h.groups[key.Group]
	if t == nil {
		t = &groupHistory{clients: map[string]*clientJoins{}}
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
			j = &clientJoins{ids: map[string]bool{}}
			t.clients[name] = j
		}
		present[name]++
		if len(j.ids) < maxJoins {
			j.ids[m.MemberID] = true
		}
		j.concurrent, j.session, j.rebalance = max(j.concurrent, present[name]), m.SessionTimeoutMillis, m.RebalanceTimeoutMillis
	}
}

func (e *evidence) readRebalances(ctx context.Context) error {
	h := &e.rebalances
	if h.groups == nil {
		h.groups, h.next = map[string]*groupHistory{}, status.Offsets{}
	}
	snapshot, err := cluster.Read(ctx, e.Client, cluster.OffsetsTopic)
	if err != nil {
		return err
	}
	bounds, err := cluster.ReadBounds(ctx, e.Client, e.withReachableLeader(snapshot.Partitions()), cluster.End)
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
	maps.Copy(h.next, bounds.End) // even if the read fails, so that nothing counts twice
	return h.read(ctx, e.Client.Opts(), from, bounds.End)
}

// read adds the records between two offsets of each partition. They are recent, so compaction has left the last.
func (h *history) read(ctx context.Context, options []kgo.Opt, from, until status.Offsets) error {
	unread := map[int32]kgo.Offset{}
	for id, offset := range from {
		if offset < until[id] {
			unread[id.Index] = kgo.NewOffset().At(offset)
		}
	}
	if len(unread) == 0 {
		return nil
	}
	client, err := kgo.NewClient(append(slices.Clone(options), kgo.KeepControlRecords(), kgo.FetchMaxWait(500*time.Millisecond),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{cluster.OffsetsTopic: maps.Clone(unread)}))...)
	if err != nil {
		return err
	}
	defer client.Close()
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		for r := range fetches.RecordsAll() {
			end := until[status.ID{Topic: r.Topic, Index: r.Partition}]
			if r.Offset < end && !r.Attrs.IsControl() {
				h.add(r)
			}
			if r.Offset >= end-1 {
				delete(unread, r.Partition)
			}
		}
		if err := fetches.Err(); err != nil && !kerr.IsRetriable(err) {
			return err
		}
	}
	return nil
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

func (t *groupHistory) finding(group string) Finding {
	f := Finding{
		Kind: "rebalancing-group", subject: group, eventCount: t.rebalances,
		Problem: fmt.Sprintf("group %s keeps rebalancing: %d times in the last %.0f minutes", group, t.rebalances, lookBack.Minutes()),
		Cause:   "No one client keeps coming back: consumers start and stop under new names, or their subscriptions change.",
		Cure:    "During a deployment this ends by itself. Otherwise look for a crash loop, and give each consumer a group.instance.id.",
	}
	name := slices.MaxFunc(slices.Sorted(maps.Keys(t.clients)), func(a, b string) int { return t.clients[a].rejoins() - t.clients[b].rejoins() })
	if j := t.clients[name]; j.rejoins() >= 2 {
		f.Cause = fmt.Sprintf("Client %s has left and joined again %d times: it crashes, takes over %v between polls, or is silent for over %v.",
			name, j.rejoins(), time.Duration(j.rebalance)*time.Millisecond, time.Duration(j.session)*time.Millisecond)
		f.Cure = "Read that client's log. Lower max.poll.records or raise max.poll.interval.ms if it is slow; set group.instance.id if it must restart."
	}
	return f
}
