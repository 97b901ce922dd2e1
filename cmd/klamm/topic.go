package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/cmd/klamm/internal/view"
)

func newTopicCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "topic",
		Aliases: []string{"topics"},
		Short:   "List, describe, create, alter, trim, delete and undelete topics",
		Example: `  klamm topic create orders --partitions 6
  klamm topic list
  klamm topic describe orders`,
		RunE: parentOnly,
	}
	o := newOperator(cmd, printJSON)
	cmd.AddCommand(withDeletedFlag(o, newTopicListCommand(o)), newTopicDescribeCommand(o), newTopicCreateCommand(o), withPurgeFlag(o, newTopicDeleteCommand(o)))
	cmd.AddCommand(newTopicUndeleteCommand(o), newTopicPurgeCommand(o))
	cmd.AddCommand(newTopicAlterCommand(o), newTopicTrimCommand(o))
	return cmd
}

func newTopicListCommand(o *operator) *cobra.Command {
	var internal bool
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List topics with their size and health",
		Example: `  klamm topic list
  klamm topic list --json | jq -r '.[].topic'`,
		Args:              arguments(0, 0, ""),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.Topics, error) {
				return view.ListTopics(ctx, client, internal)
			})
			return err
		},
	}
	cmd.Flags().BoolVarP(&internal, "all", "a", false, "include the brokers' own topics")
	return cmd
}

func newTopicDescribeCommand(o *operator) *cobra.Command {
	var allSettings bool
	cmd := &cobra.Command{
		Use:   "describe TOPIC",
		Short: "Show a topic's partitions, offsets and settings",
		Example: `  klamm topic describe orders
  klamm topic describe orders --all`,
		Args:              arguments(1, 1, "one topic"),
		ValidArgsFunction: o.complete(topicNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.TopicDetail, error) {
				return view.DescribeTopic(ctx, client, args[0], allSettings)
			})
			return err
		},
	}
	cmd.Flags().BoolVarP(&allSettings, "all", "a", false, "include the settings that the topic inherits")
	return cmd
}

func newTopicCreateCommand(o *operator) *cobra.Command {
	var settings []string
	topic := view.NewTopic{Settings: map[string]*string{}}
	cmd := &cobra.Command{
		Use:   "create TOPIC...",
		Short: "Create topics",
		Example: `  klamm topic create orders --partitions 6 --replicas 3
  klamm topic create prices -c cleanup.policy=compact -c min.insync.replicas=2`,
		Args:              arguments(1, -1, "a topic"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, setting := range settings {
				key, value, found := strings.Cut(setting, "=")
				if !found {
					return usageError(cmd, fmt.Errorf("--config %q is not key=value", setting))
				}
				topic.Settings[key] = &value
			}
			if !cmd.Flags().Changed("partitions") {
				topic.Partitions = -1
			}
			if !cmd.Flags().Changed("replicas") {
				topic.Replicas = -1
			}
			_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.Changes, error) {
				if flagIsOn(cmd, "dry-run") {
					return view.DryRunCreateTopics(ctx, client, args, topic)
				}
				return view.CreateTopics(ctx, client, args, topic, o.Timeout)
			})
			return err
		},
	}
	addChangeFlags(cmd, false)
	flags := cmd.Flags()
	flags.Int32VarP(&topic.Partitions, "partitions", "p", 0, "the `number` of partitions (default: the brokers' num.partitions)")
	flags.Int16VarP(&topic.Replicas, "replicas", "r", 0, "the `number` of replicas (default: the brokers' default.replication.factor)")
	flags.StringArrayVarP(&settings, "config", "c", nil, "a setting, as `key=value`; may be repeated")
	flags.BoolVar(&topic.IfNotExists, "if-not-exists", false, "leave a topic that exists as it is, and succeed")
	completeFlag(cmd, "config", assignments(o.complete(topicSettingNames)))
	return cmd
}

func newTopicDeleteCommand(o *operator) *cobra.Command {
	return newDeleteCommand(o, &cobra.Command{
		Use:               "delete TOPIC...",
		Short:             "Delete topics with all their records",
		Long:              "Delete topics with all their records. Without --purge, 'klamm topic undelete' brings\none back for a day.",
		Example:           "  klamm topic delete scratch\n  klamm topic delete scratch-1 scratch-2 --yes",
		Args:              arguments(1, -1, "a topic"),
		ValidArgsFunction: o.complete(topicNames),
	}, "Delete %s with all records?", view.DeleteTopics, view.DryRunDeleteTopics)
}

// newDeleteCommand needs a yes. The question has a %s for the names.
func newDeleteCommand(o *operator, cmd *cobra.Command, question string, remove, dryRun func(context.Context, *kgo.Client, []string) (view.Changes, error)) *cobra.Command {
	addChangeFlags(cmd, true)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flagIsOn(cmd, "dry-run") {
			remove = dryRun
		} else if err := requireYes(cmd, fmt.Sprintf(question, strings.Join(args, ", "))); err != nil {
			return err
		}
		_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.Changes, error) {
			return remove(ctx, client, args)
		})
		return err
	}
	return cmd
}
