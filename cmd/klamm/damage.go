package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/cmd/klamm/internal/repair"
)

func newDamageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "damage",
		Short: "Show records that are damaged, repaired, set aside or lost",
		Long: `Show what has happened to records on each broker. Brokers repair damage from the other
replicas by themselves, and keep a note of each incident until it is acknowledged.

It exits with 3 if there is anything but repairs.`,
		Example: `  klamm damage
  klamm damage acknowledge
  klamm damage skip orders 3`,
	}
	o := newOperator(cmd, printJSON)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return parentOnly(cmd, args)
		}
		listing, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (repair.Listing, error) {
			return repair.List(ctx, client, o.Timeout)
		})
		if err == nil && len(listing.Troubles()) > 0 {
			return errTrouble
		}
		return err
	}
	cmd.AddCommand(newAcknowledgeCommand(o), newSkipCommand(o))
	return cmd
}

func newAcknowledgeCommand(o *operator) *cobra.Command {
	return &cobra.Command{
		Use:   "acknowledge",
		Short: "Stop reporting records that were repaired, set aside or lost",
		Long: `Print the records that were repaired, set aside or lost, and have the brokers stop
reporting them. It removes no file. Damage that is still there goes on being reported.`,
		Example:           "  klamm damage acknowledge",
		Args:              arguments(0, 0, ""),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (repair.Listing, error) {
				return repair.Acknowledge(ctx, client, o.Timeout)
			})
			return err
		},
	}
}

func newSkipCommand(o *operator) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "skip TOPIC PARTITION",
		Short: "Give up damaged records of which no copy is left",
		Long: `Give up the damaged records of a partition that no running broker can supply, so that
consumers and replicas pass over their offsets. The damaged file is kept.`,
		Example:           "  klamm damage skip orders 3\n  klamm damage skip __consumer_offsets 17 --yes",
		Args:              arguments(2, 2, "a topic and a partition"),
		ValidArgsFunction: o.complete(topicNames),
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask first")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		index, err := strconv.ParseInt(args[1], 10, 32)
		if err != nil {
			return usageError(cmd, fmt.Errorf("the partition %q is not a number", args[1]))
		}
		_, err = runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (repair.Listing, error) {
			return repair.Skip(ctx, client, o.Timeout, args[0], int32(index), func(stuck repair.Listing) error {
				if *yes {
					return nil
				}
				stuck.Print(cmd.ErrOrStderr())
				if !isTerminal(os.Stdin) {
					return errors.New("this gives up those records for good; add --yes to do it")
				}
				return confirm(cmd, "Give up those records for good?")
			})
		}, kgo.RequestTimeoutOverhead(repair.OrderTimeout))
		return err
	}
	return cmd
}
