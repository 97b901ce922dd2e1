// Package zkserver finds an installed Apache ZooKeeper and runs it as a child
// process on loopback, for `klamm dev` and for tests.
//
// A server never outlives the process that started it, and keeps everything it
// writes under its own folder, so starting again with the same Config resumes
// with the same data. A Server is safe for concurrent use. This package is not a public API.
package zkserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/klamm/klamm/coordinator/loopback"
	"github.com/klamm/klamm/coordinator/zkserver/childproc"
)

const (
	logName      = "zookeeper.log"
	stopGrace    = 10 * time.Second
	pollInterval = 20 * time.Millisecond
)

// Config describes one server.
type Config struct {
	Dir   string        // holds its settings, data and zookeeper.log; created if absent
	Port  int           // for clients, on 127.0.0.1
	Tick  time.Duration // sessions last at least two ticks; zero means 2 s
	Quick bool          // a small JVM that starts fast; not for benchmarks
	// Settings are more lines for zoo.cfg, and Flags more arguments for the JVM.
	Settings, Flags []string

	ID       int      // this server's place in Ensemble, from 1
	Ensemble []string // "host:quorumPort:electionPort" of every member; empty for a lone server
}

// Server is a ZooKeeper process.
type Server struct {
	addr    string
	logPath string
	process *childproc.Process
}

// Start launches ZooKeeper. For a lone server it returns once that serves. A member
// of an ensemble cannot serve before its peers run, so Start returns at once and
// the caller uses WaitServing. ctx bounds the start, not the server's life.
func Start(ctx context.Context, install Install, config Config) (*Server, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	s := &Server{
		addr:    loopback.Addr(config.Port),
		logPath: filepath.Join(config.Dir, logName),
	}
	// Otherwise another ZooKeeper on this port would pass for ours.
	if err := loopback.CheckFree(config.Port); err != nil {
		return nil, fmt.Errorf("port %d is not free for ZooKeeper: %w", config.Port, err)
	}

	if err := config.writeFiles(); err != nil {
		return nil, fmt.Errorf("prepare ZooKeeper's folder: %w", err)
	}
	output, err := os.OpenFile(s.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, fmt.Errorf("open ZooKeeper's log: %w", err)
	}
	defer func() { _ = output.Close() }() // the child has its own copy

	cmd := exec.Command(install.Java, config.javaArguments(install)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = config.Dir, output, output
	if s.process, err = childproc.Start(cmd); err != nil {
		return nil, fmt.Errorf("start ZooKeeper: %w", err)
	}
	if len(config.Ensemble) == 0 {
		if _, err := s.WaitServing(ctx); err != nil {
			return nil, errors.Join(err, s.Kill())
		}
	}
	return s, nil
}

// Addr is the host:port that clients dial.
func (s *Server) Addr() string { return s.addr }

// Pid is the process id of the JVM itself.
func (s *Server) Pid() int { return s.process.Pid() }

// Done is closed once the process has ended.
func (s *Server) Done() <-chan struct{} { return s.process.Done() }

// ExitDescription blocks until the process has ended and says how, as childproc.Process does.
func (s *Server) ExitDescription() string { return s.process.ExitDescription() }

// Stop ends the process with SIGTERM and waits for it. It may be called again.
func (s *Server) Stop() error { return s.process.Stop(stopGrace) }

// Kill ends the process with SIGKILL and waits for it. It may be called again.
func (s *Server) Kill() error { return s.process.Kill() }

// WaitServing blocks until the server takes sessions, which is some time after
// its port opens, and returns its mode: "standalone", "leader" or "follower".
func (s *Server) WaitServing(ctx context.Context) (mode string, err error) {
	for {
		if mode := s.mode(ctx); mode != "" {
			return mode, nil
		}
		select {
		case <-s.Done():
			return "", fmt.Errorf("ZooKeeper %s before it served; %s ends with:\n%s", s.ExitDescription(), s.logPath, s.logTail())
		case <-ctx.Done():
			return "", fmt.Errorf("ZooKeeper at %s is not serving (see %s): %w", s.addr, s.logPath, ctx.Err())
		case <-time.After(pollInterval):
		}
	}
}

// mode asks the server for its mode, and returns "" if it does not serve.
func (s *Server) mode(ctx context.Context) string {
	// A server that is still starting can accept a connection and never answer it.
	deadline := time.Now().Add(time.Second)
	conn, err := (&net.Dialer{Deadline: deadline}).DialContext(ctx, "tcp", s.addr)
	if err != nil {
		return ""
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(deadline)
	if _, err := io.WriteString(conn, "srvr"); err != nil {
		return ""
	}
	reply, _ := io.ReadAll(io.LimitReader(conn, 1<<16))
	for line := range strings.Lines(string(reply)) {
		if mode, ok := strings.CutPrefix(line, "Mode: "); ok {
			return strings.TrimSpace(mode)
		}
	}
	return ""
}

func (s *Server) logTail() string {
	const tailBytes = 2000
	file, err := os.Open(s.logPath)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = file.Close() }()
	_, _ = file.Seek(-tailBytes, io.SeekEnd) // fails on a shorter log, which is then read whole
	tail, _ := io.ReadAll(file)
	return strings.TrimSpace(string(tail))
}
