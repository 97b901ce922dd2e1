package harness

import (
	"bytes"
	"os/exec"
	"strings"
	"sync"

	"github.com/klamm/klamm/coordinator/zkserver/childproc"
)

// Process is a client program that runs until it ends or the test does.
type Process struct {
	*childproc.Process
	t              T
	command        string
	stdout, stderr lockedBuffer
}

// Spawn starts cmd, collecting whichever of its outputs is not already directed.
func Spawn(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, command: strings.Join(cmd.Args, " ")}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	var err error
	p.Process, err = childproc.Start(cmd)
	Check(t, err)
	t.Cleanup(func() {
		_ = p.Kill()
		if stderr := p.Stderr(); t.Failed() && stderr != "" {
			t.Logf("standard error of %s ends with:\n%s", p.command, lastLines(stderr, 10))
		}
	})
	return p
}

// Run runs cmd, which must succeed, and returns its standard output.
func Run(t T, cmd *exec.Cmd) string {
	t.Helper()
	return Spawn(t, cmd).Output()
}

// Stdout is what the program has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is what the program has printed to standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Exit waits for the program to end and says how it did; nil is status 0.
func (p *Process) Exit() error {
	p.t.Helper()
	select {
	case <-p.Done():
	case <-Context(p.t).Done():
		p.t.Fatalf("%s did not end; it printed:\n%s", p.command, lastLines(p.Stdout(), 20))
	}
	return p.Wait()
}

// Output waits for the program to succeed and returns its standard output.
func (p *Process) Output() string {
	p.t.Helper()
	if err := p.Exit(); err != nil {
		p.t.Fatalf("%s: %v; it printed:\n%s", p.command, err, lastLines(p.Stdout(), 20))
	}
	return p.Stdout()
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

func lastLines(text string, count int) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
