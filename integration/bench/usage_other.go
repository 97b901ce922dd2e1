//go:build !linux

package main

import (
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"time"
)

func ps(pid int, column, format string, values ...any) error {
	out, err := exec.Command("ps", "-o", column+"=", "-p", strconv.Itoa(pid)).Output()
	if err == nil {
		_, err = fmt.Sscanf(string(out), format, values...)
	}
	return err
}

// cpuTime is a process's user plus system time.
func cpuTime(pid int) (time.Duration, error) {
	var minutes int
	var seconds float64
	err := ps(pid, "time", "%d:%f", &minutes, &seconds)
	return time.Duration(minutes)*time.Minute + time.Duration(seconds*float64(time.Second)), err
}

// memory is a process's resident size in MiB. ps knows no peak, so the caller
// keeps the largest that it sees after any turn.
func memory(pid int) (now, peak float64, err error) {
	err = ps(pid, "rss", "%f", &now)
	return now / 1024, now / 1024, err
}

func dropFromCache(string) error {
	return errors.New("the cold load needs Linux to evict files from the page cache")
}

// compilerTime cannot be told apart here, so only flat figures end a warm-up.
func compilerTime(int) time.Duration { return 0 }
