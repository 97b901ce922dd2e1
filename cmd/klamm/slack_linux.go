package main

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// relaxTimers lets the kernel end this process's sleeps a little late. Go's monitor
// thread otherwise wakes every 70 µs while requests flow, which takes a fifth of a
// lightly loaded broker's CPU time. No request waits on so short a timer.
func relaxTimers() {
	const slack = time.Millisecond
	// It fails in a build with cgo, which then keeps the default.
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(slack), 0)
}
