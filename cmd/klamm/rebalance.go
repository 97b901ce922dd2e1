package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/cmd/klamm/internal/move"
)

const (
	defaultThrottle = 50_000_000
	defaultSample   = 10 * time.Second
	// leastThrottle catches a rate whose unit was forgotten.
	leastThrottle = 1000
)

const movingHelp = `

It shows the plan and asks, sets a throttle, waits for the moves, elects the new
leaders and removes the throttle. After Ctrl-C the moves go on, throttled: run the
same command again to finish, or with --cancel to take them back.`

func newRebalanceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rebalance",
		Short: "Even out bytes and traffic over brokers and log dirs",
		Long: `Spread each partition over as many racks as it can have, and give every broker and log dir
about the same bytes and traffic, with few moves. Within that, it evens out the numbers
of replicas and leaders.` + movingHelp,
		Example: `  klamm rebalance --dry-run
  klamm rebalance --throttle 200MB --yes
  klamm rebalance --topic orders`,
		Args:              arguments(0, 0, ""),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	m := newMover(cmd, newOperator(cmd, "print the plan as JSON"))
	cmd.Flags().DurationVar(&m.goal.Sample, "sample", defaultSample, "how long to measure traffic first; 0 leaves it out")
	cmd.Flags().StringSliceVarP(&m.goal.Topics, "topic", "t", nil, "even out only these `topics`; may be repeated")
	cmd.MarkFlagsMutuallyExclusive("cancel", "topic")
	completeFlag(cmd, "topic", m.complete(topicNames))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return m.run(cmd) }
	return cmd
}

func newDecommissionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "decommission BROKER...",
		Short: "Move every replica off some brokers",
		Long: `Move every replica off these brokers, live or dead, to the least loaded brokers
that keep each partition spread over racks. Nothing else moves. Stop the brokers
afterwards: while they run, new topics and 'klamm rebalance' use them.` + movingHelp,
		Example: `  klamm decommission 4
  klamm decommission 4 5 --throttle 200MB --yes`,
		Args: arguments(1, -1, "a broker's id"),
	}
	m := newMover(cmd, newOperator(cmd, "print the plan as JSON"))
	cmd.ValidArgsFunction = m.complete(brokerNames)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		for _, word := range strings.Split(strings.Join(args, ","), ",") {
			id, err := strconv.ParseUint(word, 10, 31)
			if err != nil {
				return usageError(cmd, fmt.Errorf("%q is not a broker's id", word))
			}
			m.goal.Leaving = append(m.goal.Leaving, int32(id))
		}
		m.goal.Leaving = slices.Compact(slices.Sorted(slices.Values(m.goal.Leaving)))
		return m.run(cmd)
	}
	return cmd
}

type mover struct {
	*operator
	goal                move.Goal
	yes, dryRun, cancel bool
}

func newMover(cmd *cobra.Command, o *operator) *mover {
	m := &mover{operator: o, goal: move.Goal{Throttle: defaultThrottle}}
	flags := cmd.Flags()
	flags.Var(&m.goal.Throttle, "throttle", "the most that a broker copies in a second; 0 is no limit")
	flags.BoolVarP(&m.yes, "yes", "y", false, "do not ask first")
	flags.BoolVar(&m.dryRun, "dry-run", false, "show the plan, and change nothing")
	flags.BoolVar(&m.cancel, "cancel", false, "take back every move under way in the cluster, and remove the throttle")
	return m
}

func (m *mover) run(cmd *cobra.Command) error {
	if m.goal.Throttle > 0 && m.goal.Throttle < leastThrottle {
		return usageError(cmd, fmt.Errorf("--throttle is %v a second; did you mean %dMB?", m.goal.Throttle, int64(m.goal.Throttle)))
	}
	if m.goal.Sample < 0 {
		return usageError(cmd, errors.New("--sample must be 0 or more"))
	}
	client, err := m.Kafka(cmd.Context())
	if err != nil {
		return err
	}
	defer client.Close()
	runner := move.Runner{Client: client, Timeout: m.Timeout, Bar: &move.Bar{Out: cmd.ErrOrStderr(), Terminal: isTerminal(os.Stderr)}}
	if m.cancel {
		count, err := runner.Cancel(cmd.Context(), m.dryRun)
		if err != nil {
			return err
		}
		return m.print(cmd, cancelled{count, !m.dryRun})
	}
	plan, err := m.confirmPlan(cmd, client)
	if plan == nil {
		return err
	}
	ctx, stop := untilStopped(cmd.Context())
	defer stop()
	if err := runner.Run(ctx, plan); ctx.Err() != nil {
		return errors.New("interrupted. Moves that have started go on, and the throttle stays.\nRun the same command again to finish, or with --cancel to take them back")
	} else if err != nil {
		return err
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "Done. The throttle is off.")
	m.printEmptied(cmd)
	return nil
}

// confirmPlan prints the plan, and returns it if it is to be run.
func (m *mover) confirmPlan(cmd *cobra.Command, client *kgo.Client) (*move.Plan, error) {
	plan, err := move.NewPlan(cmd.Context(), client, m.goal, func() {
		fmt.Fprintf(cmd.ErrOrStderr(), "Measuring traffic for %v.\n", m.goal.Sample)
	})
	if err != nil {
		return nil, err
	}
	err = m.print(cmd, plan)
	switch {
	case err != nil || m.dryRun:
		return nil, err
	case plan.Empty():
		m.printEmptied(cmd)
		return nil, nil
	case m.yes:
	case !isTerminal(os.Stdin):
		return nil, errors.New("nothing was changed: there is no terminal to ask at, so add --yes to run this plan")
	default:
		if err := confirm(cmd, "Go ahead?"); err != nil {
			return nil, err
		}
	}
	return plan, nil
}

func (m *mover) printEmptied(cmd *cobra.Command) {
	for _, id := range m.goal.Leaving {
		fmt.Fprintf(cmd.ErrOrStderr(), "Broker %d holds no replica and can be shut down for good.\n", id)
	}
}

type cancelled struct {
	Count   int  `json:"cancelled"`
	Applied bool `json:"applied"`
}

func (c cancelled) Print(out io.Writer) {
	if !c.Applied {
		fmt.Fprintf(out, "It would cancel %s, and remove the throttle.\n%s\n", show.Count(c.Count, "move"), dryRunNote)
		return
	}
	fmt.Fprintf(out, "Cancelled %s. The throttle is off.\n", show.Count(c.Count, "move"))
}
