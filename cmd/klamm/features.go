package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/cmd/klamm/internal/view"
	"github.com/klamm/klamm/coordinator/feature"
)

func newFeaturesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "features",
		Short: "Show and switch Kafka 4's group and transaction protocols",
		Long: `Show whether group.version and transaction.version are on, why one is off, and which
groups and transactional ids use them. They come on by themselves once every broker,
running or not, is a klamm that has them.`,
		Example: `  klamm features
  klamm features off    # before going back to Kafka
  klamm features auto`,
	}
	o := newOperator(cmd, printJSON)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return parentOnly(cmd, args)
		}
		_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.Features, error) {
			return view.ReadFeatures(ctx, client, min(o.Timeout, 3*time.Second))
		})
		return err
	}

	switchOff := view.FeatureSwitch{Off: true}
	off := switchFeaturesCommand(o, &switchOff, &cobra.Command{
		Use:   "off [FEATURE...]",
		Short: "Switch features off, until 'klamm features auto'",
		Long: `Switch the named features off, or all. It refuses while consumers use the new group
protocol, since they would fail.

It waits until every running broker has heard of it, and up to --timeout for producers
to stop using the new transaction protocol. It exits with 3 if it still lists some.`,
		Example: "  klamm features off\n  klamm features off transaction.version",
	})
	off.Flags().BoolVar(&switchOff.Force, "force", false, "go ahead although consumers use the new group protocol")
	cmd.AddCommand(off, switchFeaturesCommand(o, &view.FeatureSwitch{}, &cobra.Command{
		Use:   "auto [FEATURE...]",
		Short: "Let features come on as soon as every broker has them",
		Long: `Undo 'klamm features off' for the named features, or for all. It waits until every
running broker has heard of it, and says what still keeps a feature off.`,
		Example: "  klamm features auto",
	}))
	return cmd
}

// switchFeaturesCommand completes cmd as one that gives the order for the features in its arguments.
func switchFeaturesCommand(o *operator, order *view.FeatureSwitch, cmd *cobra.Command) *cobra.Command {
	cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		return slices.DeleteFunc(feature.Names(), func(name string) bool { return slices.Contains(args, name) }), cobra.ShellCompDirectiveNoFileComp
	}
	cmd.Flags().BoolVar(&order.DryRun, "dry-run", false, "check that the switch would be taken, and change nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		for _, name := range args {
			if _, known := feature.Named(name); !known {
				return usageError(cmd, fmt.Errorf("there is no feature %q, only %s", name, strings.Join(feature.Names(), " and ")))
			}
		}
		if order.Names = args; len(args) == 0 {
			order.Names = feature.Names()
		}
		features, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.Features, error) {
			return view.SwitchFeatures(ctx, client, o.Timeout, *order)
		})
		if err == nil && order.DryRun && !o.json {
			fmt.Fprintln(cmd.OutOrStdout(), dryRunNote)
		}
		if err == nil && !order.DryRun && order.Off && features.UsedWhileOff() {
			return errTrouble
		}
		return err
	}
	return cmd
}
