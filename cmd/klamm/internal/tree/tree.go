// Package tree prints znodes for klamm zk. It reads them through package browse, which removes their
// secrets. It keeps no state, so it is safe for concurrent use.
package tree

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/browse"
)

// Options says what to print.
type Options struct {
	Root      string
	Depth     int // negative for all
	Raw, JSON bool
}

func (o Options) root() string { return path.Clean("/" + o.Root) }

// Print writes the tree once.
func Print(ctx context.Context, client *coordinator.Client, options Options, out io.Writer) error {
	nodes, err := browse.Tree(ctx, client, options.root(), options.Depth)
	if err != nil {
		return err
	}
	if options.JSON {
		return show.JSON(out, nodes)
	}
	return options.draw(nodes, out)
}

// Watch writes the tree, then a line for each change until ctx ends.
func Watch(ctx context.Context, client *coordinator.Client, options Options, out io.Writer) error {
	report := func(change browse.ZnodeChange) error {
		if options.JSON {
			return show.JSONLine(out, change)
		}
		line := fmt.Sprintf("%s  %s  %s", time.Now().Format("15:04:05.000"), change.Event, show.Text(change.Path))
		if change.Event != "deleted" {
			line += options.note(change.Znode)
		}
		_, err := fmt.Fprintln(out, line)
		return err
	}
	begin := func(nodes []browse.Znode) error {
		if options.JSON {
			for _, node := range nodes {
				if err := report(browse.ZnodeChange{Event: "exists", Znode: node}); err != nil {
					return err
				}
			}
			return nil
		}
		if len(nodes) == 0 {
			fmt.Fprintln(out, show.Text(options.root()), "does not exist yet.")
		}
		if err := options.draw(nodes, out); err != nil {
			return err
		}
		_, err := fmt.Fprint(out, "\nWatching for changes. Ctrl-C stops.\n")
		return err
	}
	return browse.WatchTree(ctx, client, options.root(), options.Depth, begin, report)
}

func (o Options) draw(nodes []browse.Znode, out io.Writer) error {
	lastChild := map[string]string{}
	for _, node := range nodes[min(1, len(nodes)):] {
		lastChild[path.Dir(node.Path)] = node.Path
	}
	buffered := bufio.NewWriter(out)
	indents := map[string]string{}
	for i, node := range nodes {
		name := node.Path
		if parent := path.Dir(node.Path); i > 0 {
			branch, below := "├─ ", "│  "
			if lastChild[parent] == node.Path {
				branch, below = "└─ ", "   "
			}
			name, indents[node.Path] = indents[parent]+branch+path.Base(node.Path), indents[parent]+below
		}
		line := show.Text(name) + o.note(node)
		if lastChild[node.Path] == "" && len(node.Children) > 0 {
			line += fmt.Sprintf("  (%d below)", len(node.Children))
		}
		fmt.Fprintln(buffered, line)
	}
	return buffered.Flush()
}

func (o Options) note(node browse.Znode) string {
	text := node.Meaning
	if !node.Denied && (o.Raw || text == "") {
		text = node.Content
	}
	if node.Ephemeral {
		text += "  (ephemeral)"
	}
	return strings.TrimRight("  "+show.Text(strings.TrimSpace(text)), " ")
}
