package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/cmd/klamm/internal/admin"
)

func newSettingsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "settings",
		Aliases: []string{"config"},
		Short:   "Show and change the settings of running brokers",
		Example: `  klamm settings list
  klamm settings set num.replica.fetchers=2
  klamm settings log-level debug --broker 1`,
		RunE: parentOnly,
	}
	o := newOperator(cmd, printJSON)
	brokers := cmd.PersistentFlags().Int32Slice("broker", nil, "only the brokers with these `ids`")
	cmd.PersistentFlags().Lookup("broker").DefValue = ""
	completeFlag(cmd, "broker", o.complete(brokerNames))

	set := &cobra.Command{
		Use:   "set KEY=VALUE...",
		Short: "Set dynamic settings, for the cluster or for some brokers",
		Long: `Set dynamic settings for the whole cluster, or with --broker for those brokers alone. They
hold at once and after restarts, over the brokers' files. It asks first if one can lose records.`,
		Example:           "  klamm settings set num.replica.fetchers=2\n  klamm settings set num.replica.fetchers=4 --broker 1,2 --dry-run",
		Args:              arguments(1, -1, "a setting, as key=value"),
		ValidArgsFunction: assignments(o.complete(brokerSettingNames)),
	}
	unset := &cobra.Command{
		Use:               "unset KEY...",
		Short:             "Remove dynamic settings, so that the brokers' files count again",
		Example:           "  klamm settings unset num.replica.fetchers\n  klamm settings unset num.replica.fetchers --broker 1",
		Args:              arguments(1, -1, "a setting's name"),
		ValidArgsFunction: o.complete(brokerSettingNames),
	}
	alter := func(cmd *cobra.Command, set, unset []string) error {
		values, err := admin.ParseValues(set, unset)
		if err != nil {
			return usageError(cmd, err)
		}
		return o.runChange(cmd, func(ctx context.Context, a admin.Admin) (admin.Change, error) {
			return a.AlterSettings(ctx, *brokers, values)
		})
	}
	set.RunE = func(cmd *cobra.Command, args []string) error { return alter(cmd, args, nil) }
	unset.RunE = func(cmd *cobra.Command, args []string) error { return alter(cmd, nil, args) }
	addChangeFlags(set, true)
	addChangeFlags(unset, true)
	cmd.AddCommand(newSettingsListCommand(o, brokers), set, unset, newLogLevelCommand(o, brokers))
	return cmd
}

func newSettingsListCommand(o *operator, brokers *[]int32) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "list [KEY...]",
		Aliases:           []string{"ls", "get"},
		Short:             "Show the values in force, and where each comes from",
		Long:              "Show the named settings, or all that are not at their default. Brokers that agree share a row.",
		Example:           "  klamm settings list\n  klamm settings list min.insync.replicas\n  klamm settings list --all --broker 1",
		ValidArgsFunction: o.complete(brokerSettingNames),
	}
	all := cmd.Flags().BoolP("all", "a", false, "include the settings that are at their default")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (admin.Settings, error) {
			return o.admin(client).ListSettings(ctx, *brokers, args, *all)
		})
		return err
	}
	return cmd
}

func newLogLevelCommand(o *operator, brokers *[]int32) *cobra.Command {
	levels := []string{"trace", "debug", "info", "warn", "error", "fatal"}
	cmd := &cobra.Command{
		Use:               "log-level LEVEL",
		Short:             "Change how much brokers log, until they restart",
		Example:           "  klamm settings log-level debug --broker 1\n  klamm settings log-level info",
		Args:              arguments(1, 1, "one level"),
		ValidArgsFunction: fixedChoices(levels...),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !slices.Contains(levels, strings.ToLower(args[0])) {
				return usageError(cmd, fmt.Errorf("there is no level %q, only %s", args[0], strings.Join(levels, ", ")))
			}
			return o.runChange(cmd, func(ctx context.Context, a admin.Admin) (admin.Change, error) {
				return a.SetLogLevel(ctx, *brokers, strings.ToUpper(args[0]))
			})
		},
	}
	addChangeFlags(cmd, false)
	return cmd
}
