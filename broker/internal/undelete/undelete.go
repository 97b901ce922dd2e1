package undelete

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/undo"
	"github.com/klamm/klamm/consumergroup"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/deleted"
)

// minHold is the least time for which the records of a topic that has come back do not expire.
const minHold = time.Hour

const acceptLossHint = "Start those brokers, or take what is there with --accept-loss"

// undeletion is one order to bring a topic back.
type undeletion struct {
	*Service
	order  undo.Order
	from   deleted.Topic
	result undo.Undeleted
	// first is the first partition that no earlier attempt has brought back.
	first   int
	choices []choice
	// outOfReach are the brokers that may have copies beyond those that were chosen from.
	outOfReach []int32
}

func (s *Service) undelete(ctx context.Context, from deleted.Topic, order undo.Order) (*undo.Undeleted, error) {
	u := &undeletion{Service: s, order: order, from: from}
	u.result.Topic = cmp.Or(order.As, from.Topic)
	u.result.HeldUntil = time.Now().Add(max(minHold, time.Since(time.UnixMilli(from.DeletedAt))))
	err := u.checkName(ctx)
	if err == nil {
		err = u.choose(s.surveyWhenDeleted(ctx, from.ID))
	}
	switch {
	case err != nil:
	case order.DryRun:
		err = u.useOffsets(ctx, consumergroup.CountNoted)
	default:
		err = u.attempt(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &u.result, nil
}

func (u *undeletion) checkName(ctx context.Context) (err error) {
	name := u.result.Topic
	if err := u.Topics.CheckName(name); err != nil {
		return err
	}
	settle(ctx, func() bool {
		u.first, err = u.store.Progress(ctx, u.from, name)
		return !errors.Is(err, coordinator.ErrTopicDeleting)
	})
	switch {
	case errors.Is(err, coordinator.ErrTopicExists):
		return fmt.Errorf("a topic named %s exists; delete it first, or give this one another name with --as", name)
	case errors.Is(err, coordinator.ErrTopicDeleting):
		return fmt.Errorf("the deletion of %s still waits for a broker; start it, or give the topic another name with --as", name)
	}
	return err
}

// choose fails if a partition would lose records, unless the operator has accepted that.
func (u *undeletion) choose(held holdings) error {
	u.choices, u.result.From = held.plan(u.from, u.first)
	u.result.Absent, u.result.AbortedTransactions = held.absentReplicas(u.from), 0
	u.outOfReach = held.outOfReach(u.from)
	for _, c := range u.choices {
		u.result.AbortedTransactions += c.best.OpenTransactions
	}
	if u.result.From.Incomplete == 0 || u.order.AcceptLoss {
		return nil
	}
	lines := []string{fmt.Sprintf("%d of its %d partitions may lack committed records:", u.result.From.Incomplete, len(u.choices))}
	for _, loss := range u.result.From.Losses {
		lines = append(lines, fmt.Sprintf("  partition %d: %s", loss.Partition, loss.Reason))
	}
	hint := "Take what is there with --accept-loss"
	if len(u.result.Absent) > 0 {
		hint = acceptLossHint
	} else if len(u.outOfReach) > 0 {
		hint = "Restart those brokers with their disks mended, or take what is there with --accept-loss"
	}
	return errors.New(strings.Join(append(lines, hint), "\n"))
}

func (u *undeletion) attempt(ctx context.Context) error {
	a, err := u.store.Begin(ctx, u.from, u.result.Topic, u.result.HeldUntil)
	if err != nil {
		return err // the next clean-up removes what it may have written
	}
	if err := u.finish(ctx, a); err != nil {
		switch abandoned, abandonErr := u.abandon(ctx, a.ID, a.Undeleted); {
		case abandonErr != nil:
			u.audit(ctx, errors.Join(err, audit.ErrInDoubt))
			return fmt.Errorf("%w; it may have come back all the same, so look, and run this again if not", err)
		case !abandoned:
			u.audit(ctx, errors.Join(err, audit.ErrInDoubt))
			return fmt.Errorf("%w; some or all of its partitions have come back, so run this again", err)
		}
		return cmp.Or(u.checkName(ctx), err) // a client may have created the topic meanwhile
	}
	u.result.ID, u.result.Applied = a.ID, true
	if u.result.From.Incomplete > 0 {
		u.Logger.Warn().Str("topic", a.Topic).Int("partitions", u.result.From.Incomplete).Interface("losses", u.result.From.Losses).
			Msg("undeleted a topic that may lack committed records")
	}
	u.audit(ctx, nil)
	return nil
}

func (u *undeletion) audit(ctx context.Context, err error) {
	audit.Record(ctx, audit.Change{Action: "topic.undelete", Resource: u.result.Topic, New: u.result}, err)
}

func (u *undeletion) finish(ctx context.Context, a *deleted.Attempt) error {
	step := Step{Kind: restoreReplicas, From: a.From, Topic: a.Topic, ID: a.ID}
	if err := u.choose(holdingsOf(u.askAll(ctx, step))); err != nil {
		return err
	}
	step.Kind, step.Epoch, step.Partitions = abortTransactions, a.MarkerEpoch, map[int32][]int32{}
	partitions := make([]deleted.Partition, len(u.choices))
	for index, c := range u.choices {
		partitions[index] = c.Partition
		if c.best.OpenTransactions > 0 {
			step.Partitions[c.ISR[0]] = append(step.Partitions[c.ISR[0]], int32(index))
		}
	}
	for leader := range step.Partitions {
		if _, err := u.ask(ctx, leader, step); err != nil {
			return fmt.Errorf("broker %d could not abort the open transactions: %w", leader, err)
		}
	}
	if u.first == 0 { // otherwise they are back, and may have moved on
		if err := u.useOffsets(ctx, consumergroup.RestoreNoted); err != nil {
			return err
		}
	}
	if !u.Member.IsController() { // a Java controller would not take up a new topic that has states
		return errors.New("the controller has changed; run this again")
	}
	// A broker or a disk that is away may have what is missing, and keeps it for as long as the record stays.
	return u.store.Finish(ctx, a, partitions, u.result.From.Incomplete > 0 && len(u.outOfReach) > 0)
}

// useOffsets fails if some groups have no coordinator, unless the operator has accepted losses.
func (u *undeletion) useOffsets(ctx context.Context, action consumergroup.NoteAction) error {
	var unanswered []int32
	settle(ctx, func() bool {
		reports := u.askAll(ctx, Step{Kind: restoreOffsets, From: u.from.ID, Topic: u.result.Topic, Offsets: action})
		u.result.Groups, u.result.WithoutOffsets, unanswered = 0, nil, nil
		var searched []int32
		for _, report := range reports {
			searched, u.result.Groups = append(searched, report.Journals...), u.result.Groups+report.Groups
		}
		image := u.Link.Metadata.Image()
		if journal := image.Topic(consumergroup.OffsetsTopic); journal != nil {
			for _, p := range journal.Partitions {
				if !slices.Contains(searched, p.Index) {
					u.result.WithoutOffsets = append(u.result.WithoutOffsets, p.Index)
					if !reports[p.Leader].keepsNothing {
						unanswered = append(unanswered, p.Index)
					}
				}
			}
		}
		return len(unanswered) == 0
	})
	if len(unanswered) == 0 || u.order.AcceptLoss {
		return nil
	}
	return fmt.Errorf("the offsets of some groups cannot be brought back now, since no coordinator serves %d partitions of %s, among them %d.\n%s",
		len(unanswered), consumergroup.OffsetsTopic, unanswered[0], acceptLossHint)
}
