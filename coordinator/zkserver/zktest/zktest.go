// Package zktest gives tests a real ZooKeeper and ports of their own. Everything
// it hands out is taken back when the test ends. Any number of tests, in any number
// of processes, may use it at once. It is not a public API.
package zktest

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/klamm/klamm/coordinator/zkserver"
)

// Install finds ZooKeeper. Without one it skips the test, or fails it if CI is true.
func Install(t testing.TB) zkserver.Install {
	t.Helper()
	install, err := zkserver.Find()
	if err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
	return install
}

// Start runs an empty ZooKeeper with a tick of 100 ms until the test ends.
func Start(t testing.TB) *zkserver.Server {
	t.Helper()
	return StartWith(t, NewConfig(t))
}

// NewConfig returns what Start uses: a new folder and a reserved port.
func NewConfig(t testing.TB) zkserver.Config {
	t.Helper()
	return zkserver.Config{Dir: t.TempDir(), Port: FreePort(t), Tick: 100 * time.Millisecond, Quick: true}
}

// StartWith runs ZooKeeper until the test ends. To restart a server with its
// data, stop it and call StartWith again with the same config.
func StartWith(t testing.TB, config zkserver.Config) *zkserver.Server {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	server, err := zkserver.Start(ctx, Install(t), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Kill(); err != nil {
			t.Error(err)
		}
	})
	return server
}
