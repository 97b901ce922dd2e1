package console

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/klamm/klamm/broker/internal/monitor"

	"github.com/klamm/klamm/broker/status"
)

type groupsSnapshot struct {
	groups []status.Group
	gaps   []string
	at     int64
}

type groupListView struct {
	At     int64          `json:"at"`
	Groups []groupSummary `json:"groups,omitempty"`
	Gaps   []string       `json:"gaps,omitempty"`
}

type groupSummary struct {
	ID          string   `json:"id"`
	State       string   `json:"state"`
	Coordinator int32    `json:"coordinator"`
	Members     int      `json:"members"`
	Topics      []string `json:"topics,omitempty"`
	Lag         int64    `json:"lag"`
	// Partial says that the lag of some partition is unknown.
	Partial bool `json:"partial"`
}

func (c *console) readGroups(ctx context.Context) groupsSnapshot {
	groups, err := c.monitor.Groups(ctx, monitor.LiveBrokers(c.monitor.Metadata.Image()))
	return groupsSnapshot{groups, gaps("Groups or their lag", err), time.Now().UnixMilli()}
}

func (c *console) groupList(r *http.Request) (groupListView, error) {
	found := c.groups.get(r.Context())
	view := groupListView{At: found.at, Gaps: found.gaps}
	for _, g := range found.groups {
		view.Groups = append(view.Groups, groupSummary{
			ID: g.Name, State: g.State, Coordinator: g.Coordinator, Members: len(g.Members), Topics: g.Topics(), Lag: max(0, g.Lag),
			Partial: slices.ContainsFunc(g.Partitions, func(p status.Progress) bool { return p.Lag == status.Unknown }),
		})
	}
	return view, nil
}

type groupView struct {
	ID          string            `json:"id"`
	State       string            `json:"state"`
	Protocol    string            `json:"protocol"`
	Type        string            `json:"type"`
	Coordinator int32             `json:"coordinator"`
	Members     []memberView      `json:"members"`
	Progress    []status.Progress `json:"progress"`
}

type memberView struct {
	ID       string `json:"id"`
	ClientID string `json:"clientId"`
	Host     string `json:"host"`
	// Owns holds the assigned partitions by topic.
	Owns map[string][]int32 `json:"owns"`
}

func (c *console) group(r *http.Request) (groupView, error) {
	name, groups := r.URL.Query().Get("id"), c.groups.get(r.Context()).groups
	i := slices.IndexFunc(groups, func(g status.Group) bool { return g.Name == name })
	if i < 0 {
		return groupView{}, fmt.Errorf("group %w", errNotFound)
	}
	own := []status.Group{groups[i].OnlyCommitted()} // a copy, since other requests share the snapshot
	c.monitor.AddLagSeconds(r.Context(), own, new(monitor.TimeCache))
	g := own[0]
	view := groupView{ID: g.Name, State: g.State, Protocol: g.Assignor, Type: g.Protocol, Coordinator: g.Coordinator}
	for _, m := range g.Members {
		owns := map[string][]int32{}
		for _, id := range m.Assigned {
			owns[id.Topic] = append(owns[id.Topic], id.Index)
		}
		view.Members = append(view.Members, memberView{m.ID, m.Client, m.Host, owns})
	}
	for _, p := range g.Partitions {
		p.Member = "" // the page finds the owner in Members
		view.Progress = append(view.Progress, p)
	}
	return view, nil
}
