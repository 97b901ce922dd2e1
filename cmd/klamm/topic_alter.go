package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/cmd/klamm/internal/admin"
)

func newTopicAlterCommand(o *operator) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "alter TOPIC...",
		Short: "Change topics' settings, partitions or replicas",
		Long: `Change settings, add partitions, or change the number of replicas. It asks first if a
setting can lose records: a shorter retention, a further cleanup.policy, or unclean elections.

With --replicas it chooses brokers by rack and load, and copies as 'klamm rebalance' does.` + movingHelp,
		Example: `  klamm topic alter orders -c retention.ms=604800000 --unset retention.bytes
  klamm topic alter orders --partitions 12
  klamm topic alter orders --replicas 3 --dry-run`,
		Args:              arguments(1, -1, "a topic"),
		ValidArgsFunction: o.complete(topicNames),
	}
	m, flags := newMover(cmd, o), cmd.Flags()
	set := flags.StringArrayP("config", "c", nil, "a setting, as `key=value`; may be repeated")
	unset := flags.StringSlice("unset", nil, "a `setting` that the topic is to inherit again; may be repeated")
	partitions := flags.Int32P("partitions", "p", 0, "the new `number` of partitions, which can only grow")
	flags.IntVarP(&m.goal.Replicas, "replicas", "r", 0, "the new `number` of replicas")
	completeFlag(cmd, "config", assignments(o.complete(topicSettingNames)))
	completeFlag(cmd, "unset", o.complete(topicSettingNames))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		values, err := admin.ParseValues(*set, *unset)
		switch others := len(values) > 0 || flags.Changed("partitions"); {
		case err != nil:
		case flags.Changed("partitions") && *partitions < 1, flags.Changed("replicas") && m.goal.Replicas < 1:
			err = errors.New("--partitions and --replicas must be 1 or more")
		case others && (flags.Changed("replicas") || flags.Changed("throttle") || m.cancel):
			err = errors.New("copying replicas takes time, so change them in a command of their own")
		case others:
			return o.runChange(cmd, func(ctx context.Context, a admin.Admin) (admin.Change, error) {
				return a.AlterTopics(ctx, args, values, *partitions)
			})
		case flags.Changed("replicas") || m.cancel:
			m.goal.Topics = args
			return m.run(cmd)
		default:
			err = errors.New("give --config, --unset, --partitions or --replicas")
		}
		return usageError(cmd, err)
	}
	return cmd
}

func newTopicTrimCommand(o *operator) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trim TOPIC --before POSITION",
		Short: "Delete a topic's oldest records",
		Long:  "Delete the records before a position, in each partition. This cannot be undone.\n\n" + cluster.PositionHelp,
		Example: `  klamm topic trim orders --before 30d --dry-run
  klamm topic trim orders --partition 3 --before 1200
  klamm topic trim scratch --before end --yes`,
		Args:              arguments(1, 1, "one topic"),
		ValidArgsFunction: o.complete(topicNames),
	}
	var before cluster.Position
	flags := cmd.Flags()
	flags.Var(&before, "before", "the first record to keep")
	partitions := flags.Int32SliceP("partition", "p", nil, "only these `partitions` (default all)")
	flags.Lookup("partition").DefValue = ""
	addChangeFlags(cmd, true)
	completeFlag(cmd, "before", fixedChoices("end"))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !before.Given() {
			return usageError(cmd, errors.New("give --before, the first record to keep"))
		}
		return o.runChange(cmd, func(ctx context.Context, a admin.Admin) (admin.Change, error) {
			return a.TrimTopic(ctx, args[0], *partitions, before)
		})
	}
	return cmd
}
