package metrics

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func writeProcess(p *page) {
	if info, ok := debug.ReadBuildInfo(); ok {
		p.gauge("klamm_build_info", "The running build.").int(label("version", info.Main.Version).and("goversion", info.GoVersion), 1)
	}
	p.gauge("process_start_time_seconds", "When the process started, in Unix time.").int("", began.Unix())
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) == nil {
		p.counter("process_cpu_seconds_total", "CPU time, user and system.").real("", "", time.Duration(usage.Utime.Nano()+usage.Stime.Nano()).Seconds())
	}
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		p.gauge("process_max_fds", "The limit on open files.").real("", "", float64(limit.Cur))
	}
	if dir, err := os.Open("/dev/fd"); err == nil {
		names, _ := dir.Readdirnames(-1)
		_ = dir.Close()
		p.gauge("process_open_fds", "Open files and sockets.").int("", int64(len(names)))
	}
	if kib, ok := procField("status", "VmRSS:"); ok {
		p.gauge("process_resident_memory_bytes", "Resident memory.").int("", kib<<10)
	}
	for _, way := range []string{"read", "write"} {
		if bytes, ok := procField("io", way+"_bytes:"); ok {
			p.gauge("kafka_server_kafkaserver_linux_disk_"+way+"_bytes", "Bytes that the process has had to "+way+" on disks.").int("", bytes)
		}
	}
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/cycles/total:gc-cycles"}}
	metrics.Read(samples)
	p.gauge("go_memstats_heap_alloc_bytes", "Heap in use.").int("", int64(samples[0].Value.Uint64()))
	p.counter("go_gc_cycles_total_gc_cycles_total", "Garbage collections.").int("", int64(samples[1].Value.Uint64()))
	p.gauge("go_goroutines", "Goroutines.").int("", int64(runtime.NumGoroutine()))
}

// procField reads a number from a file under /proc/self, which only Linux has.
func procField(file, key string) (int64, bool) {
	text, _ := os.ReadFile("/proc/self/" + file)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == key {
			n, err := strconv.ParseInt(fields[1], 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}
