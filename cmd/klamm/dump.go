package main

import (
	"bufio"
	"errors"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/cmd/klamm/internal/dump"
)

func newDumpCommand() *cobra.Command {
	var printer dump.Printer
	cmd := &cobra.Command{
		Use:   "dump PATH...",
		Short: "Show and check segments and indexes on disk",
		Long: `Show a broker's files. It needs no broker, and changes nothing.

For a log dir or a partition's folder it checks every batch and index, and prints a
line for each segment. For a .log file it prints the batches, and for an .index,
.timeindex, .txnindex or .snapshot file the entries. It exits with 3 on damage.`,
		Example: `  klamm dump /var/lib/kafka
  klamm dump /var/lib/kafka/orders-0/00000000000000000000.log --records
  klamm dump /var/lib/kafka/orders-0/00000000000000000000.timeindex`,
		Args: arguments(1, -1, "a folder or a file"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			out := bufio.NewWriter(cmd.OutOrStdout())
			printer.Out = out
			for _, path := range args {
				if len(args) > 1 {
					printer.Heading(path)
				}
				err = errors.Join(err, printer.Print(path))
			}
			if err = errors.Join(err, out.Flush()); err == nil && printer.Damaged {
				return errTrouble
			}
			return err
		},
	}
	cmd.Flags().BoolVarP(&printer.Records, "records", "r", false, "print each batch's records too")
	cmd.Flags().BoolVar(&printer.JSON, "json", false, "print one line of JSON for each segment, batch or entry")
	return cmd
}
