package cli

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// unlockTerminal returns the path of the far side of a pseudo-terminal.
func unlockTerminal(fd int) (string, error) {
	if err := unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0); err != nil {
		return "", err
	}
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	return fmt.Sprintf("/dev/pts/%d", number), err
}
