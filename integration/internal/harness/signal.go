package harness

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// awaitEffect returns once SIGSTOP has reached every thread; until then the others
// go on serving. Without /proc it cannot tell.
func awaitEffect(t T, pid int, signal syscall.Signal) {
	t.Helper()
	if signal != syscall.SIGSTOP {
		return
	}
	Eventually(t, "the process has stopped", func() error {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
		for _, path := range threads {
			stat, err := os.ReadFile(path)
			if state := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); err == nil && len(state) > 0 && !bytes.ContainsAny(state[0], "TtZX") {
				return fmt.Errorf("%s has the state %s", path, state[0])
			}
		}
		return nil
	})
}
