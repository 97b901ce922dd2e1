// Package limits works out how much clients may take: connections by the settings
// and the quotas in ZooKeeper, and memory and descriptors by what the process is given.
//
// Everything is safe for concurrent use.
package limits

import (
	"io/fs"
	"math"
	"os"
	"path"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

const (
	// heapPercent of a container's memory is left to Go. The rest is for the binary and the kernel's buffers.
	heapPercent = 75
	// bufferShare is the part of Go's memory that klamm.request.buffer.bytes gets. The server's budgets come to several times that.
	bufferShare = 6
	// connectionBytes of Go's memory allow one connection. An idle one with TLS takes about half.
	connectionBytes = 96 << 10
)

// Memory returns the bytes that Go's runtime tries to stay within. The first call
// sets that from the control group's cap, unless GOMEMLIMIT has.
var Memory = sync.OnceValue(func() int64 {
	if limit := groupMemory(os.DirFS("/")); os.Getenv("GOMEMLIMIT") == "" && limit < math.MaxInt64/2 {
		debug.SetMemoryLimit(limit / 100 * heapPercent)
	}
	return debug.SetMemoryLimit(-1)
})

// groupMemory returns the lowest cap on the process's control group and those above it, of either version.
func groupMemory(root fs.FS) int64 {
	lowest := int64(math.MaxInt64)
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && fields[1] != "memory" {
			continue
		}
		file := map[string]string{"": "memory.max", "memory": "memory.limit_in_bytes"}[fields[1]]
		for group := path.Clean("/" + fields[2]); ; group = path.Dir(group) {
			text, _ := fs.ReadFile(root, path.Join("sys/fs/cgroup", fields[1], group, file))
			if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
				lowest = min(lowest, limit)
			}
			if group == "/" {
				break
			}
		}
	}
	return lowest
}

// BufferBytes lowers the default of klamm.request.buffer.bytes to what the memory allows.
func BufferBytes(usual int64) int64 { return min(usual, Memory()/bufferShare) }

// affordableConnections leaves over half of the descriptors to the logs, and the memory to requests.
func affordableConnections() int {
	most := min(Memory()/connectionBytes, math.MaxInt32)
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		most = int64(min(uint64(most), files.Cur/5*2))
	}
	return int(most)
}
