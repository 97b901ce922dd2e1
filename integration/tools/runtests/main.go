// Command runtests is the body of make test. It runs the unit tests, with the
// race detector where a C compiler exists, then the integration tests. It shows
// go test's closing line for each package and the output of failed tests, and
// ends by naming the tests that were skipped. Under CI=true a skip is a failure.
//
// Its arguments are passed on to go test.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

const tags = "-tags=sim"

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Println("FAIL:", err)
		os.Exit(1)
	}
}

func run(extra []string) error {
	packages, err := goOutput("list", tags, "./...")
	if err != nil {
		return err
	}
	var unit, integration []string
	for _, name := range strings.Fields(packages) {
		if strings.Contains(name+"/", "/integration/") {
			integration = append(integration, name)
		} else {
			unit = append(unit, name)
		}
	}

	// The cache cannot see the programs and jars that tests run.
	flags := append([]string{"test", "-json", tags, "-count=1", "-timeout=15m"}, extra...)
	unitFlags, cgo := flags, "0"
	if hasCompiler() {
		unitFlags, cgo = append(slices.Clone(flags), "-race"), "1"
	} else {
		fmt.Println("No C compiler found: unit tests run without the race detector.")
	}

	r := newReport(os.Stdout)
	err = errors.Join(goTest(r, cgo, unitFlags, unit), goTest(r, "0", flags, integration))
	return errors.Join(r.finish(os.Getenv("CI") == "true"), err)
}

func hasCompiler() bool {
	compiler, err := goOutput("env", "CC")
	if fields := strings.Fields(compiler); err == nil && len(fields) > 0 {
		return exec.Command(fields[0], "--version").Run() == nil
	}
	return false
}

func goOutput(args ...string) (string, error) {
	cmd := exec.Command("go", args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w", args[0], err)
	}
	return string(bytes.TrimSpace(out)), nil
}

func goTest(r *report, cgo string, flags, packages []string) error {
	if len(packages) == 0 {
		return nil
	}
	cmd := exec.Command("go", slices.Concat(flags, packages)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED="+cgo)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := errors.Join(r.read(events), cmd.Wait()); err != nil {
		return fmt.Errorf("go test: %w", err)
	}
	return nil
}
