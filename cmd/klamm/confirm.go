package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"
)

// addYesFlag adds --yes to a command that destroys data.
func addYesFlag(cmd *cobra.Command) { cmd.Flags().BoolP("yes", "y", false, "do not ask first") }

// requireYes passes with --yes, or with a yes at the terminal. A script without the flag is refused.
func requireYes(cmd *cobra.Command, question string) error {
	if yes, err := cmd.Flags().GetBool("yes"); yes || err != nil {
		return err
	}
	if !isTerminal(os.Stdin) {
		return errors.New("this destroys data, and there is no terminal to ask at; add --yes")
	}
	return confirm(cmd, question)
}
