package console

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/klamm/klamm/broker/internal/survey"
)

type groupsFound struct {
	groups []survey.Group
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

func (c *console) findGroups(ctx context.Context) groupsFound {
	groups, err := c.survey.Groups(ctx, survey.LiveBrokers(c.survey.Metadata.Image()))
	return groupsFound{groups, gaps("Groups or their lag", err), time.Now().UnixMilli()}
}

func (c *console) groupList(r *http.Request) (groupListView, error) {
	found := c.groups.get(r.Context())
	view := groupListView{At: found.at, Gaps: found.gaps}
	for _, g := range found.groups {
		summary := groupSummary{ID: g.ID, State: g.State, Coordinator: g.Coordinator, Members: len(g.Members)}
		for _, at := range g.Progress {
			summary.Topics = append(summary.Topics, at.Topic)
			summary.Lag, summary.Partial = summary.Lag+max(0, at.Lag), summary.Partial || at.Lag == survey.Unknown
		}
		summary.Topics = slices.Compact(summary.Topics)
		view.Groups = append(view.Groups, summary)
	}
	return view, nil
}

func (c *console) group(r *http.Request) (survey.Group, error) {
	id := r.URL.Query().Get("id")
	for _, g := range c.groups.get(r.Context()).groups {
		if g.ID == id {
			return g, nil
		}
	}
	return survey.Group{}, fmt.Errorf("group %w", errNotFound)
}
