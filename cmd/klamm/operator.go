package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/cmd/klamm/internal/connect"
)

// exitTrouble is the exit status of a command that worked and found a fault. A command that fails
// exits with 1.
const exitTrouble = 3

// errTrouble ends a command that has printed what is wrong with the cluster or a file.
var errTrouble = errors.New("trouble was found")

var helpSections = []struct {
	title    string
	commands []string
}{
	{"Run:", []string{"broker", "dev"}},
	{"Use:", []string{"topic", "group", "produce", "consume", "profile"}},
	{"Administer:", []string{"settings", "acl", "user", "quota", "maintenance"}},
	{"Examine:", []string{"status", "doctor", "clients", "verify", "damage", "zk", "dump", "bundle"}},
	{"Grow, shrink and migrate:", []string{"rebalance", "decommission", "preflight", "migration", "features", "inventory"}},
}

// addOperatorCommands comes last, as it also sorts the help into sections.
func addOperatorCommands(root *cobra.Command) {
	root.AddCommand(newStatusCommand(), newTopicCommand(), newGroupCommand(), newProduceCommand(), newConsumeCommand(),
		newDumpCommand(), newRebalanceCommand(), newDecommissionCommand(), newDoctorCommand(), newVerifyCommand(), newDamageCommand(), newFeaturesCommand())
	root.AddCommand(newClientsCommand())
	root.AddCommand(newSettingsCommand(), newACLCommand(), newUserCommand(), newQuotaCommand(), newMaintenanceCommand(), newProfileCommand(), newBundleCommand())
	completeProfileFlags(root)
	for _, section := range helpSections {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title})
		for _, cmd := range root.Commands() {
			if slices.Contains(section.commands, cmd.Name()) {
				cmd.GroupID = section.title
			}
		}
	}
}

// operator holds the flags shared by the commands that talk to brokers.
type operator struct {
	connect.Target
	json bool
}

// newOperator gives cmd and its subcommands the flags for a cluster, and --json.
func newOperator(cmd *cobra.Command, jsonUsage string) *operator {
	o := &operator{}
	o.AddKafkaFlags(cmd.PersistentFlags())
	cmd.PersistentFlags().BoolVar(&o.json, "json", false, jsonUsage)
	return o
}

const printJSON = "print JSON in place of tables"

// printable is a result that has tables as well as JSON.
type printable interface{ Print(io.Writer) }

func (o *operator) print(cmd *cobra.Command, result printable) error {
	if o.json {
		return show.JSON(cmd.OutOrStdout(), result)
	}
	out := bufio.NewWriter(cmd.OutOrStdout())
	result.Print(out)
	return out.Flush()
}

// runAndPrint connects, runs work and prints its result. It then fails if the result has an Err.
func runAndPrint[T printable](cmd *cobra.Command, o *operator, work func(context.Context, *kgo.Client) (T, error), options ...kgo.Opt) (result T, _ error) {
	client, err := o.Kafka(cmd.Context(), options...)
	if err != nil {
		return result, err
	}
	defer client.Close()
	if result, err = work(cmd.Context(), client); err != nil {
		return result, err
	}
	if err := o.print(cmd, result); err != nil {
		return result, err
	}
	if partial, ok := any(result).(interface{ Err() error }); ok {
		return result, partial.Err()
	}
	return result, nil
}

// parentOnly makes a mistyped subcommand an error, where cobra would print help and succeed.
func parentOnly(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	return usageError(cmd, fmt.Errorf("%s has no command %q, only %s", cmd.Name(), args[0], strings.Join(names, ", ")))
}

func isTerminal(file *os.File) bool { return isatty.IsTerminal(file.Fd()) }

// confirm asks the user at the terminal, and fails unless the answer is yes.
func confirm(cmd *cobra.Command, question string) error {
	fmt.Fprintf(cmd.ErrOrStderr(), "%s [y/N] ", question)
	answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
	answer = strings.ToLower(strings.TrimSpace(answer))
	if answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

// arguments requires from least to most arguments. A negative most means no limit.
func arguments(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usageError(cmd, fmt.Errorf("%s needs %s", cmd.Name(), what))
		case most == 0 && len(args) > 0:
			return usageError(cmd, fmt.Errorf("%s takes only flags, not %q", cmd.Name(), args[0]))
		case most > 0 && len(args) > most:
			return usageError(cmd, fmt.Errorf("%s takes %s; %q is one too many", cmd.Name(), what, args[most]))
		}
		return nil
	}
}

// untilInterrupted is untilStopped for commands that should die quietly when
// their reader goes away, as in a pipe to head.
func untilInterrupted(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := untilStopped(parent)
	signal.Reset(syscall.SIGPIPE)
	return ctx, stop
}
