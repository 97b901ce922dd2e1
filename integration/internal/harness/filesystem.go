package harness

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
)

// SmallFilesystem mounts a tmpfs in a namespace of its own, which needs no
// privilege and ends with the test, and returns a path to it.
func SmallFilesystem(t T, size string) string {
	unshare, mountPoint := Program(t, "unshare"), Dir(t)
	mount := `mount -t tmpfs -o size="$0" tmpfs "$1"`
	if output, err := exec.Command(unshare, "-Urm", "sh", "-c", mount, size, mountPoint).CombinedOutput(); err != nil {
		Missing(t, "this user may not mount a tmpfs in a namespace: %v: %s", err, output)
	}
	holder := Spawn(t, exec.Command(unshare, "-Urm", "sh", "-c", mount+` && echo $$ && exec sleep 3600`, size, mountPoint))
	Eventually(t, "the mount", func() error {
		if !strings.HasSuffix(holder.Stdout(), "\n") {
			return errors.New(holder.Stderr())
		}
		return nil
	})
	return filepath.Join("/proc", strings.TrimSpace(holder.Stdout()), "root", mountPoint)
}
