package settings

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

const commandTimeout, maxCommandOutput = 30 * time.Second, 4 << 10

// runCommand gives a variable such as HOSTNAME_COMMAND to the shell, as the images do, and returns what it prints.
func (s *sources) runCommand(variable string) string {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	shell, err := exec.LookPath("bash")
	if err != nil {
		shell = "/bin/sh"
	}
	cmd := exec.CommandContext(ctx, shell, "-c", s.env[variable])
	for name, raw := range s.env {
		cmd.Env = append(cmd.Env, name+"="+raw)
	}
	var stdout, stderr commandOutput
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	err = cmd.Run()
	output := strings.TrimSpace(string(stdout))
	switch {
	case len(stdout) == maxCommandOutput:
		err = fmt.Errorf("it printed %d bytes or more", maxCommandOutput)
	case ctx.Err() != nil:
		err = fmt.Errorf("it took over %s", commandTimeout)
	case err == nil && output == "":
		err = errors.New("it printed nothing")
	case err == nil:
		return output
	}
	if complaint := strings.TrimSpace(string(stderr)); complaint != "" {
		err = fmt.Errorf("%w, and said %.200q", err, complaint)
	}
	s.report.fail(originOf(variable), "the command failed: %v", err)
	return ""
}

// commandOutput keeps maxCommandOutput bytes, and then fails.
type commandOutput []byte

func (o *commandOutput) Write(p []byte) (int, error) {
	n := min(len(p), maxCommandOutput-len(*o))
	*o = append(*o, p[:n]...)
	if n < len(p) {
		return n, errors.New("it printed too much")
	}
	return n, nil
}
