package log

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/klamm/klamm/log/internal/codec"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

func TestBlocksAllocatedAheadAreBoundedAndGivenBack(t *testing.T) {
	options := diskOptions(t, func(c *Config) { c.SegmentBytes, c.SegmentIndexBytes = 64<<20, 8<<10 })
	var disk unix.Statfs_t
	check(t, unix.Statfs(options.Dirs[0], &disk))
	if disk.Type != unix.EXT4_SUPER_MAGIC {
		t.Skip("only ext4 has blocks allocated ahead")
	}
	m, err := Open(options)
	check(t, err)
	l, err := m.GetOrCreate(testPartition, testTopicID)
	check(t, err)
	const rounding = 16 << 10 // of blocks, and for the file's list of extents
	spare := func(s *segment.Segment) int64 {
		var stat unix.Stat_t
		check(t, unix.Stat(l.folder.File(s.Base, segment.LogSuffix), &stat))
		if stat.Size != s.Size() {
			t.Fatalf("the file has %d bytes, and the segment %d", stat.Size, s.Size())
		}
		return stat.Blocks*512 - stat.Size
	}
	f, first, most := feeder{l, benchBatch(50, codec.None)}, l.currentSegments().Active(), int64(0)
	for len(l.Segments()) == 1 { // until the index is full
		if most = max(most, spare(first)); most > first.Size()/8+rounding {
			t.Fatalf("%d bytes are allocated beyond %d", most, first.Size())
		}
		f.feed(t)
	}
	if most < first.Size()/16 {
		t.Fatalf("at most %d bytes were allocated beyond %d", most, first.Size())
	}
	if left := spare(first); left > rounding {
		t.Fatalf("a sealed segment keeps %d spare bytes", left)
	}
	second := l.currentSegments().Active()
	for spare(second) <= 2*rounding {
		f.feed(t)
	}
	check(t, l.releaseIdleBuffers())
	check(t, l.releaseIdleBuffers())
	if left := spare(second); left > rounding {
		t.Fatalf("an idle log keeps %d spare bytes", left)
	}
	f.feed(t)
	if spare(second) <= rounding {
		t.Fatal("nothing is allocated once the log grows again")
	}
	check(t, m.Close())
	if left := spare(second); left > rounding {
		t.Fatalf("a closed log keeps %d spare bytes", left)
	}
}

func TestAFolderOnAnotherFilesystemRulesOutABatch(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Mkdir(dir+"/here-0", 0o777))
	batch, err := vfs.NewBatch(vfs.OS{}, dir)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip("this filesystem is never synced as a whole")
	}
	check(t, err)
	batch.Close()
	check(t, os.Symlink("/proc", dir+"/elsewhere-0"))
	if _, err := vfs.NewBatch(vfs.OS{}, dir); !errors.Is(err, errors.ErrUnsupported) {
		t.Fatal(err)
	}
}
