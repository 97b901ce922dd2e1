package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/broker/undo"
	"github.com/klamm/klamm/cmd/klamm/internal/view"
)

func newTopicUndeleteCommand(o *operator) *cobra.Command {
	var order undo.Order
	cmd := &cobra.Command{
		Use:   "undelete TOPIC",
		Short: "Bring back a deleted topic",
		Long: `Bring back a deleted topic with its records, settings and groups' offsets. Brokers
keep it for a day, unless file.delete.delay.ms is set or a disk runs short.
'klamm topic list --deleted' shows what they have.`,
		Example: `  klamm topic undelete orders --dry-run
  klamm topic undelete orders
  klamm topic undelete orders --as orders-old   # the name has been taken`,
		RunE: func(cmd *cobra.Command, args []string) error {
			order.Topic = args[0]
			_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.Undeleted, error) {
				return view.Undelete(ctx, client, order, o.Timeout)
			})
			return err
		},
	}
	cmd.Flags().StringVar(&order.As, "as", "", "bring it back under another `name`")
	cmd.Flags().BoolVar(&order.AcceptLoss, "accept-loss", false, "go on although committed records or offsets may be missing")
	completeFlag(cmd, "as", cobra.NoFileCompletions)
	return addDeletedTopicFlags(o, cmd, &order)
}

func newTopicPurgeCommand(o *operator) *cobra.Command {
	var order undo.Order
	cmd := &cobra.Command{
		Use:   "purge TOPIC",
		Short: "Erase a deleted topic now",
		Long:  "Erase the deleted topics of that name, so that they cannot be brought back. A topic\nthat has the name now is left alone.",
		Example: `  klamm topic purge orders --dry-run
  klamm topic purge orders --yes`,
		RunE: func(cmd *cobra.Command, args []string) error {
			order.Topic = args[0]
			if !order.DryRun {
				if err := requireYes(cmd, fmt.Sprintf("Erase the deleted topic %s for good?", show.Text(order.Topic))); err != nil {
					return err
				}
			}
			_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.Purged, error) {
				return view.Purge(ctx, client, order, o.Timeout)
			})
			return err
		},
	}
	addYesFlag(cmd)
	return addDeletedTopicFlags(o, cmd, &order)
}

func addDeletedTopicFlags(o *operator, cmd *cobra.Command, order *undo.Order) *cobra.Command {
	cmd.Flags().BoolVar(&order.DryRun, "dry-run", false, "show what would be done, and change nothing")
	cmd.Flags().Func("id", "the topic's `id`, if several deleted topics had the name", func(text string) error { return order.ID.UnmarshalText([]byte(text)) })
	cmd.Args = arguments(1, 1, "one topic")
	cmd.ValidArgsFunction = o.complete(deletedTopics(func(t undo.Deleted) string { return t.Topic }, nil))
	completeFlag(cmd, "id", func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		return o.complete(deletedTopics(func(t undo.Deleted) string { return t.ID.String() }, args))(cmd, args, typed)
	})
	return cmd
}

// deletedTopics lists a word for each deleted topic, or for each that had one of the names.
func deletedTopics(word func(undo.Deleted) string, names []string) func(context.Context, *kgo.Client) []string {
	return func(ctx context.Context, client *kgo.Client) (words []string) {
		topics, _ := view.ListDeleted(ctx, client, true, completionTimeout)
		for _, t := range topics {
			if len(names) == 0 || slices.Contains(names, t.Topic) {
				words = append(words, word(t))
			}
		}
		return slices.Compact(slices.Sorted(slices.Values(words)))
	}
}

// withMode adds a flag that makes a command run something else.
func withMode(cmd *cobra.Command, flag, usage string, run func(*cobra.Command, []string) error) *cobra.Command {
	chosen, usual := cmd.Flags().Bool(flag, false, usage), cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *chosen {
			return run(cmd, args)
		}
		return usual(cmd, args)
	}
	return cmd
}

func withDeletedFlag(o *operator, list *cobra.Command) *cobra.Command {
	return withMode(list, "deleted", "list the deleted topics that can be brought back", func(cmd *cobra.Command, _ []string) error {
		_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.DeletedTopics, error) {
			return view.ListDeleted(ctx, client, false, o.Timeout)
		})
		return err
	})
}

func withPurgeFlag(o *operator, remove *cobra.Command) *cobra.Command {
	usual := remove.RunE
	return withMode(remove, "purge", "erase the records now, so that the topic cannot be brought back", func(cmd *cobra.Command, args []string) error {
		if flagIsOn(cmd, "dry-run") {
			return usual(cmd, args)
		}
		if err := requireYes(cmd, fmt.Sprintf("Delete %s and erase all records for good?", show.Text(strings.Join(args, ", ")))); err != nil {
			return err
		}
		_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.Changes, error) {
			return view.DeleteAndPurge(ctx, client, args, o.Timeout)
		})
		return err
	})
}

func withUndoFlag(o *operator, seek *cobra.Command, dryRun *bool) *cobra.Command {
	return withMode(seek, "undo", "take back the last reset, whoever made it", func(cmd *cobra.Command, args []string) error {
		if slices.ContainsFunc([]string{"to", "by", "topic", "partition"}, cmd.Flags().Changed) {
			return usageError(cmd, errors.New("--undo takes back a whole reset, so it goes without --to, --by, --topic and --partition"))
		}
		_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.UndoneSeek, error) {
			return view.UndoSeek(ctx, client, args[0], *dryRun, o.Timeout)
		})
		return err
	})
}
