package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/cmd/klamm/internal/admin"
)

const passwordHelp = `

The password is asked for at a terminal, and otherwise read from standard input.
Only a salted hash of it is sent.`

func newUserCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "user",
		Aliases: []string{"users"},
		Short:   "List, create and delete SCRAM users, and change passwords",
		Example: "  klamm user create alice\n  klamm user list",
		RunE:    parentOnly,
	}
	o := newOperator(cmd, printJSON)
	cmd.AddCommand(&cobra.Command{
		Use:               "list",
		Aliases:           []string{"ls"},
		Short:             "List the users that have a SCRAM password",
		Example:           "  klamm user list",
		Args:              arguments(0, 0, ""),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := runAndPrint(cmd, o, admin.ListUsers)
			return err
		},
	}, newPasswordCommand(o, true, &cobra.Command{
		Use:               "create USER",
		Short:             "Create a user",
		Long:              "Create a user who logs in by SCRAM." + passwordHelp,
		Example:           "  klamm user create alice\n  klamm user create bob --mechanism SCRAM-SHA-256 < bob.password",
		ValidArgsFunction: cobra.NoFileCompletions,
	}), newPasswordCommand(o, false, &cobra.Command{
		Use:               "password USER",
		Aliases:           []string{"passwd", "update"},
		Short:             "Change a user's password",
		Long:              "Change a user's password for every mechanism that it has. --mechanism adds another." + passwordHelp,
		Example:           "  klamm user password alice",
		ValidArgsFunction: o.complete(userNames),
	}), newUserDeleteCommand(o))
	return cmd
}

// addMechanismFlag returns the function that reads the flag.
func addMechanismFlag(cmd *cobra.Command, defaults []string, usage string) func() ([]string, error) {
	known := slices.Sorted(maps.Keys(admin.Mechanisms))
	given := cmd.Flags().StringSliceP("mechanism", "m", defaults, usage+": "+strings.Join(known, ", "))
	completeFlag(cmd, "mechanism", fixedChoices(known...))
	return func() (names []string, _ error) {
		if len(*given) == 0 && cmd.Flags().Changed("mechanism") {
			return nil, errors.New("--mechanism is empty")
		}
		for _, name := range *given {
			if !slices.Contains(known, strings.ToUpper(name)) {
				return nil, fmt.Errorf("there is no mechanism %q, only %s", name, strings.Join(known, " and "))
			}
			names = append(names, strings.ToUpper(name))
		}
		return names, nil
	}
}

func newPasswordCommand(o *operator, create bool, cmd *cobra.Command) *cobra.Command {
	order := admin.NewPassword{Create: create, Read: func() (string, error) { return readPassword(cmd) }}
	if create {
		order.Mechanisms = []string{"SCRAM-SHA-512"}
	}
	mechanisms := addMechanismFlag(cmd, order.Mechanisms, "the `mechanisms` to log in by")
	cmd.Flags().Int32Var(&order.Iterations, "iterations", 0, fmt.Sprintf("the `number` of hash iterations, from %d to %d (default: as before, or the least)", admin.MinIterations, admin.MaxIterations))
	addChangeFlags(cmd, false)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 { // which is not repeated, since it may be the password
			return usageError(cmd, errors.New("give only the user's name; the password is asked for, or read from standard input"))
		}
		return arguments(1, 1, "one user")(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		order.User = args[0]
		switch order.Mechanisms, err = mechanisms(); {
		case err != nil:
		case order.User == "" || strings.HasPrefix(order.User, "User:"):
			err = errors.New("give the name that the user logs in with, without User: before it")
		case cmd.Flags().Changed("iterations") && (order.Iterations < admin.MinIterations || order.Iterations > admin.MaxIterations):
			err = fmt.Errorf("--iterations must be from %d to %d", admin.MinIterations, admin.MaxIterations)
		default:
			return o.runChange(cmd, func(ctx context.Context, a admin.Admin) (admin.Change, error) { return a.SetPassword(ctx, order) })
		}
		return usageError(cmd, err)
	}
	return cmd
}

func newUserDeleteCommand(o *operator) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "delete USER...",
		Short:             "Delete users' passwords",
		Example:           "  klamm user delete alice\n  klamm user delete bob --mechanism SCRAM-SHA-256 --yes",
		Args:              arguments(1, -1, "a user"),
		ValidArgsFunction: o.complete(userNames),
	}
	mechanisms := addMechanismFlag(cmd, nil, "only the passwords for these `mechanisms`")
	addChangeFlags(cmd, true)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		only, err := mechanisms()
		if err != nil {
			return usageError(cmd, err)
		}
		return o.runChange(cmd, func(ctx context.Context, a admin.Admin) (admin.Change, error) { return a.DeleteUsers(ctx, args, only) })
	}
	return cmd
}
