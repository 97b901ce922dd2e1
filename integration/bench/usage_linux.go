package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// cpuTime is a process's user plus system time. Its CPU clock counts nanoseconds,
// where /proc counts hundredths of a second.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var now unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &now)
	return time.Duration(now.Nano()), err
}

// memory is a process's resident size in MiB, now and at its peak.
func memory(pid int) (now, peak float64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, 0, err
	}
	for field, kibibytes := range map[string]*float64{"VmRSS:": &now, "VmHWM:": &peak} {
		_, rest, _ := strings.Cut(string(status), field)
		if _, err := fmt.Sscan(rest, kibibytes); err != nil {
			return 0, 0, fmt.Errorf("read %s of process %d: %w", field, pid, err)
		}
	}
	return now / 1024, peak / 1024, nil
}

// dropFromCache syncs a folder's files and evicts them from the page cache.
func dropFromCache(dir string) error {
	names, err := filepath.Glob(filepath.Join(dir, "*.log"))
	for _, name := range names {
		file, openErr := os.Open(name)
		if openErr != nil {
			return openErr
		}
		err = errors.Join(err, file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
	}
	return err
}

// compilerTime is the CPU time of a JVM's compiler threads.
func compilerTime(pid int) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, thread := range threads {
		// A thread that has just ended reads as empty.
		if name, _ := os.ReadFile(thread + "/comm"); strings.Contains(string(name), " CompilerThre") {
			var used time.Duration
			stat, _ := os.ReadFile(thread + "/schedstat")
			_, _ = fmt.Sscan(string(stat), &used)
			total += used
		}
	}
	return total
}
