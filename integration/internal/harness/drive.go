package harness

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
)

// Drive runs body as a test would be run, for a program that is not one, and
// reports whether it passed. Messages go to standard error. A missing program is
// a failure, and Ctrl-C ends the context.
func Drive(name string, body func(T)) (passed bool) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills the program
	d := &driver{name: name, ctx: ctx}
	isolate(func() { body(d) })
	stop()
	for cleanup := d.popCleanup(); cleanup != nil; cleanup = d.popCleanup() {
		isolate(cleanup)
	}
	return !d.Failed()
}

// isolate runs f on a goroutine that Fatalf may end.
func isolate(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

type driver struct {
	name   string
	ctx    context.Context
	failed atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

func (d *driver) Name() string             { return d.name }
func (d *driver) Context() context.Context { return d.ctx }
func (d *driver) Helper()                  {}
func (d *driver) Failed() bool             { return d.failed.Load() }

func (d *driver) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (d *driver) Errorf(format string, args ...any) {
	d.failed.Store(true)
	d.Logf("FAIL: "+format, args...)
}

func (d *driver) Fatalf(format string, args ...any) {
	d.Errorf(format, args...)
	runtime.Goexit()
}

func (d *driver) Skipf(format string, args ...any) { d.Fatalf(format, args...) }

func (d *driver) Cleanup(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cleanups = append(d.cleanups, f)
}

func (d *driver) popCleanup() func() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.cleanups) == 0 {
		return nil
	}
	last := d.cleanups[len(d.cleanups)-1]
	d.cleanups = d.cleanups[:len(d.cleanups)-1]
	return last
}
