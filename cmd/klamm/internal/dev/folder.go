package dev

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf16"
)

// lockFolder creates dir and claims it. The kernel drops the claim if we are killed,
// but our pid then stays in the file, and the next caller is told of it.
func lockFolder(dir string) (unlock func(), afterKill bool, err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, false, fmt.Errorf("cannot make the folder; choose another with --dir: %w", err)
	}
	file, err := os.OpenFile(filepath.Join(dir, "dev.lock"), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, false, fmt.Errorf("cannot write in the folder; choose another with --dir: %w", err)
	}
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	holder, _ := io.ReadAll(io.LimitReader(file, 20))
	if errors.Is(err, syscall.EWOULDBLOCK) {
		_ = file.Close()
		return nil, false, fmt.Errorf("%s is in use by another klamm dev (pid %s); stop that one, or give this one its own --dir, --port and --zookeeper-port",
			displayPath(dir), strings.TrimSpace(string(holder)))
	}
	if err == nil {
		err = file.Truncate(0)
	}
	if err == nil {
		_, err = fmt.Fprintln(file, os.Getpid())
	}
	if err != nil {
		_ = file.Close()
		return nil, false, fmt.Errorf("cannot lock %s: %w", displayPath(dir), err)
	}
	return func() {
		_ = file.Truncate(0)
		_ = file.Close()
	}, len(holder) > 0, nil
}

// writeSettings writes a server.properties that a Java broker could read too.
func writeSettings(path string, settings map[string]string) error {
	var b strings.Builder
	b.WriteString("# klamm dev writes this file at every start. Use its --override to change a setting.\n")
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&b, "%s=%s\n", escape(key, `\ :=#!`), escape(settings[key], `\`))
	}
	return os.WriteFile(path, []byte(b.String()), 0o600) // an override may be a secret
}

func escape(s, special string) string {
	var b strings.Builder
	for _, unit := range utf16.Encode([]rune(s)) {
		if unit < ' ' || unit > '~' || strings.ContainsRune(special, rune(unit)) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		} else {
			b.WriteByte(byte(unit))
		}
	}
	return b.String()
}
