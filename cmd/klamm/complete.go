package main

import (
	"context"
	"path"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/cmd/klamm/internal/connect"
)

// completionTimeout keeps a shell from hanging on a cluster that is away.
const completionTimeout = 2 * time.Second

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
		node, _ := client.Znode(ctx, path.Clean("/"+parent)) // a missing one has no children
		for _, name := range node.Children {
			if strings.HasPrefix(name, start) {
				paths = append(paths, path.Join(node.Path, name))
			}
		}
		return paths, directive
	}
}
