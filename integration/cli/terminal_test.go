package cli

import (
	"os"
	"syscall"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

// openTerminal returns a pseudo-terminal: what a program writes to terminal can
// be read from screen.
func openTerminal(t *testing.T) (screen, terminal *os.File) {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	harness.Check(t, err)
	t.Cleanup(func() { screen.Close() })
	path, err := unlockTerminal(int(screen.Fd()))
	harness.Check(t, err)
	terminal, err = os.OpenFile(path, os.O_RDWR|syscall.O_NOCTTY, 0)
	harness.Check(t, err)
	t.Cleanup(func() { terminal.Close() })
	return screen, terminal
}
