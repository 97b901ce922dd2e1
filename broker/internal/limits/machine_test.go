package limits

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestGroupMemory(t *testing.T) {
	for want, files := range map[int64]map[string]string{
		math.MaxInt64: {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "max\n"},
		100:           {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "100\n"},
		200:           {"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "900\n", "sys/fs/cgroup/a/memory.max": "200\n"},
		// In a container of the first version, the group's own folder is mounted as the root.
		300: {"proc/self/cgroup": "5:cpu:/x\n4:memory:/docker/x\n0::/\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "300\n"},
	} {
		root := fstest.MapFS{}
		for name, content := range files {
			root[name] = &fstest.MapFile{Data: []byte(content)}
		}
		if got := groupMemory(root); got != want {
			t.Errorf("%v: %d", files, got)
		}
	}
}
