package main

import (
	"github.com/spf13/cobra"

	"github.com/klamm/klamm/cmd/klamm/internal/view"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show brokers, unhealthy partitions and group lag",
		Long: `Show the brokers, the controller, the unhealthy partitions and each group's lag.

It exits with 3 while a broker is down or unreachable, a partition is offline or
lacks a replica, or records are damaged or lost. Lag alone is not trouble.`,
		Example: `  klamm status
  klamm status -b kafka1:9092,kafka2:9092 --json
  until klamm status; do sleep 1; done`,
		Args:              arguments(0, 0, ""),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	o := newOperator(cmd, printJSON)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := runAndPrint(cmd, o, view.ReadStatus)
		if err == nil && !status.Healthy {
			return errTrouble
		}
		return err
	}
	return cmd
}
