package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/cmd/klamm/internal/view"
)

func newGroupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "group",
		Aliases: []string{"groups"},
		Short:   "List, describe, create, seek and delete consumer groups",
		Example: `  klamm group list
  klamm group describe billing
  klamm group seek billing --to 2h`,
		RunE: parentOnly,
	}
	o := newOperator(cmd, printJSON)
	cmd.AddCommand(newGroupListCommand(o), newGroupDescribeCommand(o), newGroupCreateCommand(o), newGroupSeekCommand(o), newGroupDeleteCommand(o))
	return cmd
}

func newGroupListCommand(o *operator) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List groups with their lag",
		Example: `  klamm group list
  klamm group list --json | jq -r '.[] | select(.lag > 1000) | .group'`,
		Args:              arguments(0, 0, ""),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.Groups, error) {
				return view.ListGroups(ctx, client)
			})
			return err
		},
	}
}

func newGroupDescribeCommand(o *operator) *cobra.Command {
	return &cobra.Command{
		Use:               "describe GROUP",
		Short:             "Show a group's members, offsets, lag and last rebalances",
		Example:           "  klamm group describe billing",
		Args:              arguments(1, 1, "one group"),
		ValidArgsFunction: o.complete(groupNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.GroupDetail, error) {
				return view.DescribeGroup(ctx, client, args[0])
			})
			return err
		},
	}
}

func newGroupCreateCommand(o *operator) *cobra.Command {
	seek := view.Seek{Create: true}
	cmd := &cobra.Command{
		Use:   "create GROUP --topic TOPIC",
		Short: "Give a new group its first offsets",
		Long:  "Give a new group offsets, so that its first consumer starts there.\n\n" + cluster.PositionHelp,
		Example: `  klamm group create audit --topic orders
  klamm group create audit --topic orders --topic refunds --to 2026-03-01`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cobra.CheckErr(seek.To.Set("start"))
	return addSeekFlags(o, cmd, &seek)
}

func newGroupSeekCommand(o *operator) *cobra.Command {
	var seek view.Seek
	cmd := &cobra.Command{
		Use:   "seek GROUP --to POSITION",
		Short: "Move a group's offsets",
		Long: `Move a group's offsets, in all its topics unless --topic names some. The group
must have no members. An offset outside a partition becomes its start or end.

` + cluster.PositionHelp,
		Example: `  klamm group seek billing --to start
  klamm group seek billing --to 2h --dry-run
  klamm group seek billing --topic orders --partition 3 --by 1   # skip one record
  klamm group seek billing --undo`,
		ValidArgsFunction: o.complete(groupNames),
	}
	cmd.Flags().Int64Var(&seek.By, "by", 0, "shift by a `number` of offsets, forwards or back, in place of --to")
	return withUndoFlag(o, addSeekFlags(o, cmd, &seek), &seek.DryRun)
}

func addSeekFlags(o *operator, cmd *cobra.Command, seek *view.Seek) *cobra.Command {
	flags := cmd.Flags()
	flags.Var(&seek.To, "to", "where consumers will go on")
	flags.StringSliceVarP(&seek.Topics, "topic", "t", nil, "the `topics`; may be repeated")
	flags.Int32SliceVarP(&seek.Partitions, "partition", "p", nil, "only these `partitions` (default all)")
	flags.Lookup("partition").DefValue = ""
	flags.BoolVar(&seek.DryRun, "dry-run", false, "show the new offsets, and change nothing")
	completeFlag(cmd, "topic", o.complete(topicNames))
	completeFlag(cmd, "to", fixedChoices("start", "end"))
	cmd.Args = arguments(1, 1, "one group")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case seek.To.Given() == flags.Changed("by"):
			return usageError(cmd, errors.New("give either --to or --by"))
		case len(seek.Topics) == 0 && (seek.Create || len(seek.Partitions) > 0):
			return usageError(cmd, errors.New("name a --topic"))
		}
		seek.Group = args[0]
		_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.SeekResult, error) {
			return view.SeekGroup(ctx, client, *seek)
		})
		return err
	}
	return cmd
}

func newGroupDeleteCommand(o *operator) *cobra.Command {
	return newDeleteCommand(o, &cobra.Command{
		Use:               "delete GROUP...",
		Short:             "Delete groups with their offsets",
		Example:           "  klamm group delete billing-old",
		Args:              arguments(1, -1, "a group"),
		ValidArgsFunction: o.complete(groupNames),
	}, "Delete %s with all offsets?", view.DeleteGroups, view.DryRunDeleteGroups)
}
