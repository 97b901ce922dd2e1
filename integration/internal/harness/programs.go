package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/klamm/klamm/coordinator/interbroker"
)

var root = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the repository with go env: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(out))), nil
})

// Root is the repository's top folder.
func Root(t T) string {
	t.Helper()
	dir, err := root()
	Check(t, err)
	return dir
}

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("HARNESS_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	return buildOnce("klamm", func(top, path string) error { return build(top, path, false) })
})

// raceBinary is the plain one on a machine without a C compiler, which the race detector needs.
var raceBinary = sync.OnceValues(func() (string, error) {
	if os.Getenv("HARNESS_BINARY") != "" || !hasCompiler() {
		return binary()
	}
	return buildOnce("klamm-race", func(top, path string) error { return build(top, path, true) })
})

func hasCompiler() bool {
	out, err := exec.Command("go", "env", "CC").Output()
	compiler := strings.Fields(string(out))
	return err == nil && len(compiler) > 0 && exec.Command(compiler[0], "--version").Run() == nil
}

// releasedCommit is the last release.
const releasedCommit = "33769aa"

var releasedBinary = sync.OnceValues(func() (string, error) {
	return buildOnce("klamm-"+releasedCommit, func(top, path string) error {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		source, err := os.MkdirTemp("", "klamm-"+releasedCommit)
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(source) }()
		archive := filepath.Join(source, "source.tar")
		for _, args := range [][]string{{"git", "-C", top, "archive", "-o", archive, releasedCommit}, {"tar", "-C", source, "-xf", archive}} {
			if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
				return fmt.Errorf("take commit %s from git's history, which a shallow clone lacks: %w\n%s", releasedCommit, err, out)
			}
		}
		if err := build(source, path+".new", false); err != nil {
			return err
		}
		return os.Rename(path+".new", path)
	})
})

// buildOnce has one process at a time build a program in bin/test. Test packages
// run side by side: the first links, and the others find it up to date.
func buildOnce(name string, build func(top, path string) error) (string, error) {
	top, err := root()
	if err != nil {
		return "", err
	}
	path := filepath.Join(top, "bin", "test", name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	lock, err := os.Create(path + ".lock")
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	return path, build(top, path)
}

func build(source, path string, race bool) error {
	cgo := "CGO_ENABLED=0"
	if race {
		cgo = "CGO_ENABLED=1"
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", race), "-o", path, "./cmd/klamm")
	cmd.Dir, cmd.Env = source, append(os.Environ(), cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build klamm: %w\n%s", err, out)
	}
	return nil
}

// Binary builds klamm, once, and returns its path.
func Binary(t T) string {
	t.Helper()
	path, err := binary()
	Check(t, err)
	return path
}

// ReleasedBinary builds the last release from git's history, once, and returns its path.
func ReleasedBinary(t T) string {
	t.Helper()
	path, err := releasedBinary()
	Check(t, err)
	return path
}

// Program returns the path of a program on PATH, such as kcat or strace.
func Program(t T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "%s is not installed", name)
	}
	return path
}

// Release is an Apache Kafka release that make tools installs.
type Release string

// The last release with ZooKeeper, and the newest, for its tools and clients.
const (
	Kafka39 Release = "kafka-3.9"
	Kafka4  Release = "kafka-4"
)

// The older releases that klamm can share a cluster with. make tools installs the first two, and make old-kafkas all.
const (
	Kafka24 Release = "kafka-2.4.1"
	Kafka28 Release = "kafka-2.8.2"
	Kafka33 Release = "kafka-3.3.2"
	Kafka36 Release = "kafka-3.6.2"
)

// Protocol is the inter-broker protocol that a release with ZooKeeper uses unless it is told otherwise.
func (r Release) Protocol(t T) interbroker.Protocol {
	t.Helper()
	protocol, err := interbroker.Parse(strings.TrimPrefix(string(r), "kafka-"))
	Check(t, err)
	return protocol
}

// Launcher returns the path of a launcher, named without ".sh": "kafka-topics".
func (r Release) Launcher(t T, name string) string {
	t.Helper()
	home := filepath.Join(Root(t), ".tools", string(r))
	if _, err := os.Stat(filepath.Join(home, "bin", ".stamp")); err != nil {
		Missing(t, "%s is not installed: run make tools", r)
	}
	return filepath.Join(home, "bin", name+".sh")
}

// Command prepares one of the release's tools, for Run or Spawn.
func (r Release) Command(t T, tool string, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(r.Launcher(t, tool), args...)
}

// Run runs one of the release's tools, which must succeed, and returns its standard output.
func (r Release) Run(t T, tool string, args ...string) string {
	t.Helper()
	return Run(t, r.Command(t, tool, args...))
}

// JavaCommand prepares a one-file Java program, compiled as it starts, with the
// release's jars on its class path.
func (r Release) JavaCommand(t T, source string, args ...string) *exec.Cmd {
	t.Helper()
	javac := "javac"
	if home := os.Getenv("JAVA_HOME"); home != "" {
		javac = filepath.Join(home, "bin", javac)
	}
	Program(t, javac)
	return r.Command(t, "kafka-run-class", append([]string{source}, args...)...)
}
