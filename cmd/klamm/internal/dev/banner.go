package dev

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/klamm/klamm/broker/show"
)

// printBanner prints what runs where, and commands to try.
func (c *cluster) printBanner() {
	var banner strings.Builder
	banner.WriteString("\n")
	table := tabwriter.NewWriter(&banner, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "  ZooKeeper\t%s\t\tpid %d\t%s\n", c.zooKeeper.Addr(), c.zooKeeper.Pid(), displayPath(filepath.Join(c.plan.zooKeeperDir(), "zookeeper.log")))
	var addrs []string
	for _, b := range c.brokers {
		fmt.Fprintf(table, "  broker %d\t%s\t%s\tpid %d\t%s\n", b.id, b.addr, c.plan.consoleURL(b.id), b.Pid(), displayPath(b.logPath))
		addrs = append(addrs, b.addr)
	}
	_ = table.Flush() // into memory

	heading, commands := commandsToTry(strings.Join(addrs, ","))
	fmt.Fprintf(&banner, "\n%s\n\n  %s\n\n", heading, strings.Join(commands, "\n  "))
	fmt.Fprintf(&banner, "The console is at %s\n", c.plan.consoleURL(1))
	if len(c.brokers) > 1 {
		fmt.Fprintf(&banner, "To watch a failover: kill -9 %d\n", c.brokers[len(c.brokers)-1].Pid())
	}
	banner.WriteString("The cluster is ready. Ctrl-C stops it.\n")
	fmt.Fprint(c.out, banner.String())
}

// commandsToTry name the brokers even on the default port, in case a variable points at another cluster.
func commandsToTry(bootstrap string) (heading string, commands []string) {
	own := func(args string) string { return ownName() + " " + args + " -b " + bootstrap }
	return "Any Kafka client works. Try these in another terminal:", []string{
		own("topic create demo --partitions 6 --if-not-exists"),
		"echo hello | " + own("produce demo"),
		own("consume demo --group readers --exit"),
		own("status"),
	}
}

// displayPath shortens a path that lies below the working directory.
func displayPath(path string) string {
	if dir, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(relative) {
			return relative
		}
	}
	return path
}

// ownName is this program as the user called it.
func ownName() string { return show.Word(os.Args[0]) }
