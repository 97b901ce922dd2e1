package vfs

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// BootID implements FS.
func (OS) BootID() string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(id))
}

func syncDescriptor(fd int) error { return unix.Fsync(fd) }

func openDirect(path string) (File, error) { return open(path, unix.O_RDONLY|unix.O_DIRECT) }
