package dev

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"text/tabwriter"

	"github.com/klamm/klamm/coordinator/zkserver"
)

// greet prints what runs where, and what to try.
func (c *cluster) greet(install zkserver.Install) {
	var greeting strings.Builder
	greeting.WriteString("\n")
	table := tabwriter.NewWriter(&greeting, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "  ZooKeeper\t%s\t\tpid %d\t%s\n", c.zooKeeper.Addr(), c.zooKeeper.Pid(), shown(filepath.Join(c.plan.zooKeeperDir(), "zookeeper.log")))
	var addrs []string
	for _, b := range c.brokers {
		fmt.Fprintf(table, "  broker %d\t%s\t%s\tpid %d\t%s\n", b.id, b.addr, c.plan.consoleURL(b.id), b.Pid(), shown(b.logPath))
		addrs = append(addrs, b.addr)
	}
	_ = table.Flush() // into memory

	heading, commands := commandsToTry(install, strings.Join(addrs, ","))
	fmt.Fprintf(&greeting, "\n%s\n\n  %s\n\n", heading, strings.Join(commands, "\n  "))
	fmt.Fprintf(&greeting, "The console is at %s\n", c.plan.consoleURL(1))
	if len(c.brokers) > 1 {
		fmt.Fprintf(&greeting, "To watch a failover: kill -9 %d\n", c.brokers[len(c.brokers)-1].Pid())
	}
	greeting.WriteString("The cluster is ready. Ctrl-C stops it.\n")
	fmt.Fprint(c.out, greeting.String())
}

// commandsToTry uses whichever client this machine has.
func commandsToTry(install zkserver.Install, bootstrap string) (heading string, commands []string) {
	heading = "Try these in another terminal:"
	prefix, suffix, found := findKafkaTools(install)
	if !found {
		if _, err := exec.LookPath("kcat"); err == nil {
			return heading, []string{
				"echo hello | kcat -b " + bootstrap + " -P -t demo",
				"kcat -b " + bootstrap + " -C -t demo -e",
				"kcat -b " + bootstrap + " -L",
			}
		}
		heading = "Any Kafka client works. With the tools of an Apache Kafka download:"
	}
	tool := func(name string) string {
		return shellWord(prefix+"kafka-"+name+suffix) + " --bootstrap-server " + bootstrap + " --topic demo"
	}
	return heading, []string{
		tool("topics") + " --create --if-not-exists --partitions 6",
		"echo hello | " + tool("console-producer"),
		tool("console-consumer") + " --group demo --from-beginning",
	}
}

// findKafkaTools returns what goes before and after a name such as kafka-topics.
func findKafkaTools(install zkserver.Install) (prefix, suffix string, found bool) {
	jars, _, _ := strings.Cut(install.ClassPath, string(os.PathListSeparator))
	prefixes := []string{"", shown(filepath.Join(jars, "..", "..", "bin")) + "/"}
	if home := os.Getenv("KAFKA_HOME"); home != "" {
		prefixes = append(prefixes, filepath.Join(home, "bin")+"/")
	}
	for _, prefix := range prefixes {
		for _, suffix := range []string{".sh", ""} {
			if _, err := exec.LookPath(prefix + "kafka-topics" + suffix); err == nil {
				return prefix, suffix, true
			}
		}
	}
	return "", ".sh", false
}

// shown shortens a path that lies below the working directory.
func shown(path string) string {
	if dir, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(relative) {
			return relative
		}
	}
	return path
}

var plainWord = regexp.MustCompile(`^[\w./@+-]+$`)

func shellWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// ownName is this program as the user called it.
func ownName() string { return shellWord(os.Args[0]) }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
