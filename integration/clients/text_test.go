package clients

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/klamm/klamm/integration/internal/harness"
)

// realText joins files of Go's own source until it has count lines or more.
func realText(t *testing.T, count int) (lines []string) {
	t.Helper()
	goroot := strings.TrimSpace(harness.Run(t, exec.Command("go", "env", "GOROOT")))
	source := os.DirFS(filepath.Join(goroot, "src"))
	harness.Check(t, fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		if len(lines) >= count {
			return fs.SkipAll
		}
		if err != nil || entry.IsDir() || filepath.Ext(path) != ".go" {
			return err
		}
		text, err := fs.ReadFile(source, path)
		// Java's line reader would rewrite carriage returns and broken characters.
		if utf8.Valid(text) && !slices.Contains(text, '\r') {
			lines = append(lines, splitLines(string(text))...)
		}
		return err
	}))
	if len(lines) < count {
		t.Fatalf("%s has only %d lines of Go", goroot, len(lines))
	}
	return lines
}

func splitLines(text string) (lines []string) {
	for line := range strings.Lines(text) {
		lines = append(lines, strings.TrimSuffix(line, "\n"))
	}
	return lines
}

// asFile writes lines to a file and opens it.
func asFile(t *testing.T, lines []string) *os.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input.txt")
	harness.Check(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o644))
	file, err := os.Open(path)
	harness.Check(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

// wantSameLines fails unless both hold the same lines equally often, in any order.
func wantSameLines(t *testing.T, got, want []string) {
	t.Helper()
	surplus := map[string]int{}
	for _, line := range got {
		surplus[line]++
	}
	for _, line := range want {
		surplus[line]--
	}
	for line, n := range surplus {
		if n != 0 {
			t.Fatalf("got %d lines for %d sent; the count of %q is off by %+d", len(got), len(want), line, n)
		}
	}
}

func wantContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}
