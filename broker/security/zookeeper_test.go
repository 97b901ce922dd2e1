package security

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/trouble"
)

func TestZooKeepersSecretsMayStandInTheSettings(t *testing.T) {
	const login, keys = "klamm.zookeeper.jaas.config", "klamm.zookeeper.ssl.keystore.pem"
	follow := func(given map[string]string) string {
		given["zookeeper.set.acl"] = "true" // which fails without an identity
		s, err := ZooKeeper(func(key string) string { return given[key] }, trouble.Reporter{}, zerolog.Nop())
		return fmt.Sprintf("%s:%s %v", s.User, s.Password, err)
	}
	for entry, want := range map[string]string{
		digestModule + ` required username="a" password="b";`: "a:b <nil>",
		digestModule + ` required username="a";`:              login + " needs a username and a password",
		digestModule + ` username="a";`:                       login + " is written like sasl.jaas.config: line 1",
	} {
		if got := follow(map[string]string{login: entry}); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", entry, got, want)
		}
	}

	text, err := os.ReadFile("testdata/aes.pem")
	if err != nil {
		t.Fatal(err)
	}
	given := map[string]string{"zookeeper.ssl.client.enable": "true", keys: string(text), "zookeeper.ssl.keystore.password": "keypass"}
	if got := follow(given); got != ": <nil>" {
		t.Errorf("with a key as text: %s", got)
	}
}
