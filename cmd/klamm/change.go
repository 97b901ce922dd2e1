package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/cmd/klamm/internal/admin"
)

const dryRunNote = "\nThis was a dry run. Nothing has changed."

// addChangeFlags adds the flags that runChange reads. A command that never destroys data has no --yes.
func addChangeFlags(cmd *cobra.Command, mayDestroy bool) {
	cmd.Flags().Bool("dry-run", false, "show the change, and do not make it")
	if mayDestroy {
		addYesFlag(cmd)
	}
}

func flagIsOn(cmd *cobra.Command, name string) bool {
	on, _ := cmd.Flags().GetBool(name) // a flag that the command lacks is off
	return on
}

// runChange plans a change, asks first if it destroys data, makes it and prints it.
func (o *operator) runChange(cmd *cobra.Command, plan func(context.Context, admin.Admin) (admin.Change, error)) error {
	dryRun := flagIsOn(cmd, "dry-run")
	_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (admin.Change, error) {
		change, err := plan(ctx, o.admin(client))
		if err != nil || dryRun {
			return change, err
		}
		if question := change.Question(); question != "" {
			if !flagIsOn(cmd, "yes") && isTerminal(os.Stdin) {
				change.Print(cmd.ErrOrStderr())
			}
			if err := requireYes(cmd, question); err != nil {
				return nil, err
			}
		}
		return change, change.Apply(ctx)
	})
	if err == nil && dryRun && !o.json {
		fmt.Fprintln(cmd.OutOrStdout(), dryRunNote)
	}
	return err
}

func (o *operator) admin(client *kgo.Client) admin.Admin {
	return admin.Admin{Client: client, Timeout: o.Timeout}
}
