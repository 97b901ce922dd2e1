// Package harness runs ZooKeeper, klamm, Apache Kafka and their clients as real
// processes on loopback, for tests and for the chaos and benchmark drivers.
//
// Whatever it starts ends with the test, or with the process if that is killed.
// Files live in one folder per cluster, which is kept and named when the test
// fails. Errors are fatal to the test, so call its functions from the test's own
// goroutine; those that return an error may be called from any.
//
// Four environment variables help with debugging:
//
//	HARNESS_BROKER=java   run Apache Kafka wherever a test asks for klamm
//	HARNESS_JAVA=release  run that one, such as kafka-2.8.2, wherever a test asks for Kafka 3.9
//	HARNESS_BINARY=path   run this klamm binary instead of building one
//	HARNESS_KEEP=1        keep the folders of tests that pass, too
package harness

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

// Patience bounds every wait. It is far above what a busy machine needs, since
// only a failing test ever spends it.
const Patience = 2 * time.Minute

const pollInterval = 25 * time.Millisecond

// T is the part of testing.TB that the harness uses. Drive supplies one to
// programs that are not tests.
type T interface {
	Name() string
	Context() context.Context
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Eventually polls check until it returns nil, and fails with its last error if
// that takes longer than Patience.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	for {
		err := check()
		if err == nil {
			return
		}
		select {
		case <-ctx.Done():
			t.Fatalf("gave up waiting until %s: %v", what, err)
		case <-time.After(pollInterval):
		}
	}
}

// Context returns a context that ends after Patience or with the test.
func Context(t T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Check fails the test at once if err is not nil.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Missing skips a test that lacks a program, or fails it under CI=true.
func Missing(t T, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// FreePort reserves a loopback port, against other processes too, until the test ends.
func FreePort(t T) int {
	t.Helper()
	port, release, err := zktest.ReservePort()
	Check(t, err)
	t.Cleanup(release)
	return port
}

var notInFolderNames = regexp.MustCompile(`[^A-Za-z0-9]+`)

// Dir makes a folder that is removed if the test passes and named if it fails.
func Dir(t T) string {
	t.Helper()
	name := notInFolderNames.ReplaceAllString(t.Name(), "-")
	dir, err := os.MkdirTemp("", fmt.Sprintf("klamm-%.60s-", name))
	Check(t, err)
	t.Cleanup(func() {
		if t.Failed() || os.Getenv("HARNESS_KEEP") != "" {
			t.Logf("logs and data are kept in %s", dir)
		} else if err := os.RemoveAll(dir); err != nil {
			t.Errorf("%v", err)
		}
	})
	return dir
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
