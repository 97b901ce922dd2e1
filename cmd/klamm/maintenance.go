package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/cmd/klamm/internal/admin"
	"github.com/klamm/klamm/coordinator/maintenance"
)

func newMaintenanceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "maintenance",
		Short: "Move leadership off a broker, and keep it away",
		Long: `Show the brokers in maintenance. Such a broker goes on copying, but leads a partition only
while no other in-sync replica can. That lasts through restarts, until 'klamm maintenance off'.

It exits with 3 while a broker in maintenance leads a partition, or while a Java broker
runs, which would ignore maintenance as the controller.`,
		Example: "  klamm maintenance on 2\n  klamm maintenance\n  klamm maintenance off 2",
	}
	o := newOperator(cmd, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return parentOnly(cmd, args)
		}
		state, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (admin.Maintenance, error) {
			return o.admin(client).ReadMaintenance(ctx)
		})
		if err == nil && state.Trouble() {
			return errTrouble
		}
		return err
	}
	cmd.AddCommand(switchMaintenanceCommand(o, true, &cobra.Command{
		Use:     "on BROKER",
		Aliases: []string{"enable"},
		Short:   "Hand over a broker's leaderships, and keep them away",
		Long: `Hand over a broker's leaderships, and keep them away. It exits with 3 if the broker must go on
leading partitions, because no other replica of them is in sync and outside maintenance, or if
a Java broker runs, which would ignore maintenance as the controller.`,
		Example: "  klamm maintenance on 2 --dry-run\n  klamm maintenance on 2",
	}), switchMaintenanceCommand(o, false, &cobra.Command{
		Use:     "off BROKER",
		Aliases: []string{"disable"},
		Short:   "End a broker's maintenance, and give its leaderships back",
		Example: "  klamm maintenance off 2",
	}))
	return cmd
}

func switchMaintenanceCommand(o *operator, on bool, cmd *cobra.Command) *cobra.Command {
	addChangeFlags(cmd, false)
	cmd.Args, cmd.ValidArgsFunction = arguments(1, 1, "one broker's id"), o.complete(brokerNames)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := strconv.ParseUint(args[0], 10, 31)
		if err != nil {
			return usageError(cmd, fmt.Errorf("%q is not a broker's id", args[0]))
		}
		var change *admin.MaintenanceChange
		err = o.runChange(cmd, func(ctx context.Context, a admin.Admin) (_ admin.Change, err error) {
			change, err = a.SetMaintenance(ctx, maintenance.Order{Broker: int32(id), On: on})
			return change, err
		})
		if err == nil && len(change.Leads)+len(change.IgnoredBy) > 0 {
			return errTrouble
		}
		return err
	}
	return cmd
}
