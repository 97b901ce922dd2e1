package connect

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

// parsed returns a target that sees only those variables, and profiles. It connects to nothing.
func parsed(t *testing.T, profiles, variables string, args ...string) *Target {
	t.Helper()
	home := t.TempDir()
	for name, text := range map[string]string{"profiles.yaml": profiles, "client.properties": "\uFEFFbootstrap.servers = file:1, \\\r\n  file:2\r\n"} {
		if err := os.WriteFile(filepath.Join(home, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("HOME", home)
	t.Setenv("KLAMM_PROFILES", filepath.Join(home, "profiles.yaml"))
	for _, variable := range strings.Fields("PROFILE= BOOTSTRAP_SERVER= ZOOKEEPER= COMMAND_CONFIG= " + variables) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv("KLAMM_"+name, value)
	}
	target, flags := &Target{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	target.AddKafkaFlags(flags)
	target.AddZooKeeperFlags(flags)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	return target
}

func TestWhatNamesTheCluster(t *testing.T) {
	const profiles = "\uFEFFcurrent: a\r\nprofiles:\r\n  a: {bootstrap-server: 'a:1', zookeeper: 'a:2'}\r\n" +
		"  home: {command-config: ~/client.properties}\r\n  beside: {command-config: client.properties}\r\n"
	for _, c := range []struct{ variables, args, want string }{
		{"", "", "a:1|a:2"},
		{"", "-b flag:1", "flag:1|"},
		{"ZOOKEEPER=variable:2", "", "|variable:2"},
		{"BOOTSTRAP_SERVER=variable:1 ZOOKEEPER=variable:2", "--zookeeper=", "variable:1|"},
		{"BOOTSTRAP_SERVER=variable:1", "--profile a -z flag:2", "a:1|flag:2"},
		{"PROFILE=a", "-b flag:1", "flag:1|"},
		{"PROFILE=beside", "", "file:1, file:2|"},
		{"PROFILE=home", "", "file:1, file:2|"},
	} {
		target := parsed(t, profiles, c.variables, strings.Fields(c.args)...)
		err := target.check()
		if got := target.Brokers + "|" + target.ZooKeeper; err != nil || got != c.want {
			t.Errorf("%+v: got %q and %v", c, got, err)
		}
	}
}

// The shell's <(...) keeps a password off the disk, and can be read only once.
func TestAClientFileMayBeAPipe(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	fmt.Fprintln(writer, "bootstrap.servers=file:1\nsecurity.protocol=SSL")
	writer.Close()
	target := parsed(t, "", "", "--command-config", fmt.Sprint("/dev/fd/", reader.Fd()))
	if err := target.check(); err != nil || target.Brokers != "file:1" {
		t.Fatalf("got %q and %v", target.Brokers, err)
	}
	if secured, err := target.kafkaSecurity(); err != nil || len(secured) == 0 {
		t.Errorf("the file's TLS was lost: %v", err)
	}
}
