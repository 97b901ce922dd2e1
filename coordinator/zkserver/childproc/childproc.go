// Package childproc starts child processes that cannot outlive their parent, even
// when the parent dies of SIGKILL. It works alike on Linux and macOS.
//
// Each child shares a new process group with a small shell that waits on a pipe
// from the parent. The kernel closes the pipe when the parent dies, and the shell
// then kills its own group. The group exists before the child does and is never
// addressed by number, so there is no gap at the start and no risk from a reused
// pid. Being outside the terminal's group, the child does not see Ctrl-C: the
// parent decides in which order things stop.
//
// A Process is safe for concurrent use. This package is not a public API.
package childproc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The kernel sends SIGHUP to an orphaned group that has a stopped member.
const watchdogScript = `trap '' HUP INT TERM; read -r _; kill -s KILL 0`

// Process is a running or finished child.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // written before done closes
}

// Start starts cmd and waits for it in the background; do not call cmd.Wait.
// It replaces cmd.SysProcAttr. When the child ends, so do its descendants.
func Start(cmd *exec.Cmd) (*Process, error) {
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript)
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	watchdogInput, err := watchdog.StdinPipe()
	if err != nil {
		return nil, fmt.Errorf("start watchdog: %w", err)
	}
	if err := watchdog.Start(); err != nil {
		return nil, fmt.Errorf("start watchdog: %w", err)
	}
	release := func() {
		_ = watchdogInput.Close()
		_ = watchdog.Wait() // it always ends by its own SIGKILL
	}

	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: watchdog.Process.Pid}
	if cmd.WaitDelay == 0 {
		cmd.WaitDelay = 5 * time.Second // a descendant may hold the output pipe open
	}
	if err := cmd.Start(); err != nil {
		release()
		return nil, err
	}
	p := &Process{cmd: cmd, done: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		release()
		close(p.done)
	}()
	return p, nil
}

// Pid is the child's own process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Done is closed once the child has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait blocks until the child has ended and returns what exec.Cmd.Wait would.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// ExitDescription blocks until the child has ended and says how: "exited with status 1" or
// "was killed by SIGKILL".
func (p *Process) ExitDescription() string {
	<-p.done
	state := p.cmd.ProcessState
	if state == nil {
		return "was lost: " + p.err.Error()
	}
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return "was killed by " + unix.SignalName(status.Signal())
	}
	return fmt.Sprintf("exited with status %d", state.ExitCode())
}

// Signal sends sig to the child. It does nothing if the child has ended.
func (p *Process) Signal(sig os.Signal) error {
	if err := p.cmd.Process.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("signal process %d: %w", p.Pid(), err)
	}
	return nil
}

// Kill sends SIGKILL and waits for the child to end.
func (p *Process) Kill() error {
	if err := p.Signal(syscall.SIGKILL); err != nil {
		return err
	}
	<-p.done
	return nil
}

// Stop sends SIGTERM and waits for the child to end. If that takes longer than
// grace, it kills the child and returns an error.
func (p *Process) Stop(grace time.Duration) error {
	// SIGCONT lets a frozen child act on the SIGTERM.
	if err := errors.Join(p.Signal(syscall.SIGTERM), p.Signal(syscall.SIGCONT)); err != nil {
		return err
	}
	select {
	case <-p.done:
		return nil
	case <-time.After(grace):
		return errors.Join(fmt.Errorf("process %d was killed: still running %s after SIGTERM", p.Pid(), grace), p.Kill())
	}
}
