package undelete

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/undo"
	"github.com/klamm/klamm/coordinator/deleted"
	"github.com/klamm/klamm/coordinator/sched"
)

const (
	// settleTimeout is how long an order waits for what is under way: a deletion, or the loading of a coordinator.
	settleTimeout = 10 * time.Second
	settlePoll    = 50 * time.Millisecond
)

// Execute carries out an operator's order. It lists only the topics that are visible.
func (s *Service) Execute(ctx context.Context, order undo.Order, visible func(topic string) bool) (outcome undo.Outcome) {
	select {
	case s.ordering <- struct{}{}:
		defer func() { <-s.ordering }()
	case <-ctx.Done():
		return undo.Outcome{Error: ctx.Err().Error()}
	}
	if !s.Member.IsController() {
		return undo.Outcome{NotController: true}
	}
	records, err := s.cleanUp(ctx)
	records = slices.DeleteFunc(records, func(t deleted.Topic) bool {
		return order.Topic != "" && t.Topic != order.Topic || order.ID != deleted.ID{} && t.ID != order.ID || !visible(t.Topic)
	})
	switch {
	case err != nil:
	case order.Action == undo.List:
		outcome.Topics = s.list(ctx, records, order.NamesOnly)
	case order.Topic == "":
		err = errors.New("the order names no topic")
	case order.Action == undo.Purge:
		outcome, err = s.purge(ctx, records, order.DryRun)
	case order.Action != undo.Undelete:
		err = fmt.Errorf("this broker does not know the action %.40q", order.Action)
	case len(records) == 1:
		outcome.Undeleted, err = s.undelete(ctx, records[0], order)
	default:
		err = notOne(records)
	}
	if err != nil {
		outcome.Error = err.Error()
	}
	return outcome
}

// notOne does not guess, since the latest deletion is often that of an empty topic that a client had created again.
func notOne(records []deleted.Topic) error {
	if len(records) == 0 {
		return errors.New("no such deleted topic is kept; 'klamm topic list --deleted' shows those that are")
	}
	var some []string
	for _, t := range records[:min(len(records), 3)] {
		some = append(some, fmt.Sprintf("%s, deleted %v ago", t.ID, time.Since(time.UnixMilli(t.DeletedAt)).Round(time.Second)))
	}
	return fmt.Errorf("%d deleted topics had that name, so choose one with --id: %s. 'klamm topic list --deleted' shows their sizes", len(records), strings.Join(some, "; "))
}

func (s *Service) list(ctx context.Context, records []deleted.Topic, namesOnly bool) (topics []undo.Deleted) {
	var held holdings
	if !namesOnly && len(records) > 0 {
		held = s.surveyWhenDeleted(ctx, deleted.ID{})
	}
	for _, t := range records {
		summary := describe(t)
		if !namesOnly {
			_, summary = held.plan(t, 0)
		}
		topics = append(topics, summary)
	}
	return topics
}

// settle repeats a check until it passes or settleTimeout is over.
func settle(ctx context.Context, settled func() bool) {
	for deadline, pause := time.Now().Add(settleTimeout), settlePoll; !settled() && time.Now().Before(deadline) && sched.Sleep(ctx, pause); {
		pause = min(2*pause, time.Second)
	}
}

// surveyWhenDeleted waits for the brokers that are still deleting the topic. One that does not finish counts as absent.
func (s *Service) surveyWhenDeleted(ctx context.Context, id deleted.ID) holdings {
	var reports map[int32]Report
	settle(ctx, func() (settled bool) {
		reports, settled = s.askAll(ctx, Step{Kind: survey, From: id}), true
		for broker, report := range reports {
			if report.Deleting {
				delete(reports, broker)
				settled = false
			}
		}
		return settled
	})
	return holdingsOf(reports)
}

func (s *Service) purge(ctx context.Context, records []deleted.Topic, dryRun bool) (outcome undo.Outcome, _ error) {
	outcome.Topics = s.list(ctx, records, false)
	if dryRun {
		return outcome, nil
	}
	for i, t := range records {
		err := s.store.Purge(ctx, t)
		audit.Record(ctx, audit.Change{Action: "topic.purge", Resource: t.Topic, Old: outcome.Topics[i]}, err)
		if err != nil {
			return undo.Outcome{}, err
		}
		// A broker erases what has no record before it answers a survey.
		held := s.surveyWhenDeleted(ctx, t.ID)
		outcome.Unconfirmed = append(outcome.Unconfirmed, held.outOfReach(t)...)
		for key := range held.copies {
			outcome.Unconfirmed = append(outcome.Unconfirmed, key.broker)
		}
	}
	slices.Sort(outcome.Unconfirmed)
	outcome.Unconfirmed = slices.Compact(outcome.Unconfirmed)
	return outcome, nil
}
