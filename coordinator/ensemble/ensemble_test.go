package ensemble

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhatServersTell(t *testing.T) {
	const refused = "envi is not executed because it is not in the whitelist.\n"
	for replies, want := range map[string]string{
		"": "[] srvr heap purges",
		"This ZooKeeper instance is not currently serving requests\n":                                    "[] srvr heap purges",
		"Zookeeper version: 3.5.9-83df9301, built on 01/06/2021\n" + refused:                             "[unsafe-zookeeper] heap purges",
		"Zookeeper version: 3.9.3-c26634f3\n":                                                            "[unsafe-zookeeper] heap purges",
		"Zookeeper version: 3.10.0--1\n":                                                                 "[] heap purges",
		"Zookeeper version: 3.9.4-x\nNode count: 200000\nos.memory.max=512MB\ndatadir_size: 900000000\n": "[] purges",
		"Zookeeper version: 3.9.4-x\nNode count: 700000\nos.memory.max=512MB\ndataLogSize=22000000000\n": "[zookeeper-heap zookeeper-not-purged]",
	} {
		faults, toCheck := Assess([]Server{Parse("zk:2181", replies)})
		kinds := []string{}
		for _, f := range faults {
			kinds = append(kinds, f.Kind)
		}
		got := fmt.Sprint(kinds)
		for _, subject := range []string{"srvr", "heap", "purges"} {
			if strings.Contains(strings.Join(toCheck, "\n"), subject) {
				got += " " + subject
			}
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", replies, got, want)
		}
	}
}
