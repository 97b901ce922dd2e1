package cli

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// unlockTerminal returns the path of the far side of a pseudo-terminal.
func unlockTerminal(fd int) (string, error) {
	var stat unix.Stat_t
	err := errors.Join(unix.IoctlSetInt(fd, unix.TIOCPTYGRANT, 0), unix.IoctlSetInt(fd, unix.TIOCPTYUNLK, 0), unix.Fstat(fd, &stat))
	return fmt.Sprintf("/dev/ttys%03d", unix.Minor(uint64(stat.Rdev))), err
}
