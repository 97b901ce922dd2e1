package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/cmd/klamm/internal/profile"
)

func newProfileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "profile",
		Aliases: []string{"profiles"},
		Short:   "Name clusters, and choose the one that commands talk to",
		Example: `  klamm profile set prod -b kafka1:9093 --command-config admin.properties
  klamm status --profile prod
  klamm profile use prod`,
		RunE: parentOnly,
	}
	cmd.PersistentFlags().Bool("json", false, printJSON)
	use := &cobra.Command{
		Use:     "use NAME",
		Short:   "Choose the profile for commands that name no cluster",
		Long:    "Choose the profile for commands that name no cluster by a flag or a variable, in every shell of this user.",
		Example: "  klamm profile use prod\n  klamm profile use --none",
		Args:    arguments(0, 1, "one profile"),
	}
	none := use.Flags().Bool("none", false, "choose no profile")
	cmd.AddCommand(
		withProfiles(nil, &cobra.Command{
			Use: "list", Aliases: []string{"ls"}, Short: "List the profiles", Example: "  klamm profile list", Args: arguments(0, 0, ""),
		}),
		newProfileSetCommand(),
		withProfiles(func(file *profile.File, args []string) (err error) {
			if *none != (len(args) == 0) {
				return usageError(use, errors.New("give either a profile or --none"))
			}
			if file.Current = ""; !*none {
				file.Current = args[0]
				_, err = file.Get(args[0])
			}
			return err
		}, use),
		withProfiles(func(file *profile.File, args []string) error { return file.Delete(args[0]) }, &cobra.Command{
			Use: "delete NAME", Short: "Delete a profile, but not its client file", Example: "  klamm profile delete staging", Args: arguments(1, 1, "one profile"),
		}))
	return cmd
}

func newProfileSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "set NAME",
		Aliases: []string{"create"},
		Short:   "Create a profile, or change the parts that are given",
		Example: "  klamm profile set prod -b kafka1:9093 -z zk1:2181/kafka --command-config admin.properties",
		Args:    arguments(1, 1, "one name"),
	}
	flags := cmd.Flags()
	brokers := flags.StringP("bootstrap-server", "b", "", "brokers, as `host:port,...`")
	zooKeeper := flags.StringP("zookeeper", "z", "", "ZooKeeper, as `host:port,.../chroot`")
	clientFile := flags.String("command-config", "", "a Kafka client's properties `file`, which stays where it is")
	return withProfiles(func(file *profile.File, args []string) (err error) {
		p := file.Profiles[args[0]]
		if flags.Changed("bootstrap-server") {
			p.Brokers = *brokers
		}
		if flags.Changed("zookeeper") {
			p.ZooKeeper = *zooKeeper
		}
		if *clientFile != "" {
			if _, err = os.Stat(*clientFile); err == nil {
				*clientFile, err = filepath.Abs(*clientFile)
			}
		}
		if flags.Changed("command-config") {
			p.CommandConfig = *clientFile
		}
		return errors.Join(err, file.Set(args[0], p))
	}, cmd)
}

// withProfiles completes cmd as one that edits the profiles, unless edit is nil, and prints them.
func withProfiles(edit func(*profile.File, []string) error, cmd *cobra.Command) *cobra.Command {
	if cmd.ValidArgsFunction = cobra.NoFileCompletions; edit != nil {
		cmd.ValidArgsFunction = completeProfiles
		addChangeFlags(cmd, false)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, err := profile.Load()
		dryRun, o := flagIsOn(cmd, "dry-run"), operator{json: flagIsOn(cmd, "json")}
		if err == nil && edit != nil {
			if err = edit(file, args); err == nil && !dryRun {
				err = file.Save()
			}
		}
		if err != nil {
			return err
		}
		err = o.print(cmd, file)
		if dryRun && !o.json {
			fmt.Fprintln(cmd.OutOrStdout(), dryRunNote)
		}
		for _, name := range []string{"KLAMM_PROFILE", "KLAMM_BOOTSTRAP_SERVER", "KLAMM_ZOOKEEPER", "KLAMM_COMMAND_CONFIG"} {
			if file.Current != "" && os.Getenv(name) != "" {
				fmt.Fprintf(cmd.ErrOrStderr(), "In this shell the current profile is not used, because %s is set.\n", name)
				break
			}
		}
		return err
	}
	return cmd
}

func completeProfiles(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	if file, err := profile.Load(); err == nil {
		names = file.Names()
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// completeProfileFlags covers every command that talks to a cluster.
func completeProfileFlags(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		if cmd.PersistentFlags().Lookup("profile") != nil {
			completeFlag(cmd, "profile", completeProfiles)
		}
	}
}
