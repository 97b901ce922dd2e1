package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxPasswordBytes = 4096

// readPassword asks twice at a terminal, and otherwise takes the one line of standard input. A flag would
// show the password in the list of processes and in the shell's history.
func readPassword(cmd *cobra.Command) (password string, err error) {
	if isTerminal(os.Stdin) {
		password, err = askTwice(cmd)
	} else {
		var input []byte
		input, err = io.ReadAll(io.LimitReader(transform.NewReader(cmd.InOrStdin(), unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxPasswordBytes+1))
		password = strings.TrimRight(string(input), "\r\n")
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("reading the password: %w", err)
	case password == "":
		return "", errors.New("the password is empty; type it at a terminal, or give it on standard input")
	case len(password) > maxPasswordBytes || strings.ContainsAny(password, "\r\n\x00\uFFFD"):
		return "", fmt.Errorf("the password must be one line of UTF-8, of at most %d bytes", maxPasswordBytes)
	case password != strings.TrimSpace(password):
		return "", errors.New("the password begins or ends with a space")
	}
	return password, nil
}

func askTwice(cmd *cobra.Command) (string, error) {
	fd := int(os.Stdin.Fd())
	before, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	// Ctrl-C must not leave the terminal without its echo.
	ctx, stop := untilStopped(cmd.Context())
	defer stop()
	var answers [2][]byte
	for i, prompt := range []string{"Password: ", "Again: "} {
		fmt.Fprint(cmd.ErrOrStderr(), prompt)
		done := make(chan error, 1)
		go func() {
			var err error
			answers[i], err = term.ReadPassword(fd)
			done <- err
		}()
		select {
		case err = <-done:
		case <-ctx.Done():
			err = errors.Join(errors.New("interrupted"), term.Restore(fd, before))
		}
		fmt.Fprintln(cmd.ErrOrStderr())
		if err != nil {
			return "", err
		}
	}
	if string(answers[0]) != string(answers[1]) {
		return "", errors.New("the two differ")
	}
	return string(answers[0]), nil
}
