package main

import (
	"context"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/cmd/klamm/internal/admin"
	"github.com/klamm/klamm/cmd/klamm/internal/connect"
	"github.com/klamm/klamm/coordinator/browse"
)

// completionTimeout keeps a shell from hanging on a cluster that does not answer.
const completionTimeout = 2 * time.Second

// complete returns a shell completion for the names that list returns. Errors give no completions.
func (o *operator) complete(list func(context.Context, *kgo.Client) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		client, err := o.Kafka(ctx)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer client.Close()
		return slices.DeleteFunc(list(ctx, client), func(name string) bool {
			return !strings.HasPrefix(name, typed) || slices.Contains(args, name) || show.Text(name) != name
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

func topicNames(ctx context.Context, client *kgo.Client) (names []string) {
	snapshot, _ := cluster.Read(ctx, client)
	for _, topic := range snapshot.Topics {
		if !topic.Internal {
			names = append(names, topic.Name)
		}
	}
	return names
}

func groupNames(ctx context.Context, client *kgo.Client) []string {
	snapshot, _ := cluster.Read(ctx, client)
	names, _ := cluster.GroupNames(ctx, client, snapshot.BrokerIDs())
	return names
}

func brokerNames(ctx context.Context, client *kgo.Client) (names []string) {
	snapshot, _ := cluster.Read(ctx, client)
	for _, id := range snapshot.BrokerIDs() {
		names = append(names, strconv.Itoa(int(id)))
	}
	return names
}

func userNames(ctx context.Context, client *kgo.Client) (names []string) {
	credentials, _ := admin.ListUsers(ctx, client)
	for _, c := range credentials {
		names = append(names, c.User)
	}
	return slices.Compact(names)
}

func brokerSettingNames(ctx context.Context, client *kgo.Client) (names []string) {
	list, _ := admin.Admin{Client: client}.ListSettings(ctx, nil, nil, true)
	for _, s := range list.Settings {
		names = append(names, s.Name)
	}
	return slices.Compact(names)
}

// topicSettingNames asks about any one topic, since all have the same settings.
func topicSettingNames(ctx context.Context, client *kgo.Client) (names []string) {
	topics := topicNames(ctx, client)
	described, _ := kadm.NewClient(client).DescribeTopicConfigs(ctx, topics[:min(1, len(topics))]...)
	for _, topic := range described {
		for _, config := range topic.Configs {
			names = append(names, config.Key)
		}
	}
	return names
}

// assignments completes the key of key=value.
func assignments(keys cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (choices []string, _ cobra.ShellCompDirective) {
		names, directive := keys(cmd, args, typed)
		for _, name := range names {
			choices = append(choices, name+"=")
		}
		return choices, directive | cobra.ShellCompDirectiveNoSpace
	}
}

func completeFlag(cmd *cobra.Command, flag string, with cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, with))
}

func fixedChoices(choices ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

func completeZnodes(target *connect.Target) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (paths []string, _ cobra.ShellCompDirective) {
		const directive = cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
		if len(args) > 0 {
			return nil, directive
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		client, err := target.Inspect(ctx)
		if err != nil {
			return nil, directive
		}
		defer client.Close()
		parent, start := path.Split(typed)
		node, _ := browse.Get(ctx, client, path.Clean("/"+parent)) // a missing one has no children
		for _, name := range node.Children {
			if strings.HasPrefix(name, start) {
				paths = append(paths, path.Join(node.Path, name))
			}
		}
		return paths, directive
	}
}
