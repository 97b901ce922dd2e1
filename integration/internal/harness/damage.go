package harness

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/klamm/klamm/integration/internal/logfile"
)

// LoseDisk empties the log dir of a broker that is down.
func (b *Broker) LoseDisk() {
	b.t.Helper()
	b.mustBeDown()
	Check(b.t, os.RemoveAll(b.DataDir))
}

// CopyDisk returns a folder that holds the log dir as it is now. A running broker is frozen meanwhile.
func (b *Broker) CopyDisk() string {
	b.t.Helper()
	if b.Running() {
		b.Freeze()
		defer b.Thaw()
	}
	parent, err := os.MkdirTemp(b.dir, "copy-")
	Check(b.t, err)
	copySparse(b.t, b.DataDir, filepath.Join(parent, "data"))
	return filepath.Join(parent, "data")
}

// RestoreDisk replaces the log dir of a broker that is down with what CopyDisk returned.
func (b *Broker) RestoreDisk(copied string) {
	b.t.Helper()
	b.LoseDisk()
	copySparse(b.t, copied, b.DataDir)
}

// StallDisk holds the broker's file writes and syncs, or only those to these files, until the returned function is called.
func (b *Broker) StallDisk(files ...string) (release func()) {
	b.t.Helper()
	const calls = "pwrite64,pwritev,fsync,fdatasync"
	traced := calls
	if b.IsJava() { // it appends with these, which for sockets must go on
		traced += ",write,writev"
	}
	args := []string{"-f", "-p", fmt.Sprint(b.Pid()), "-o", os.DevNull, "-e", "trace=" + traced, "-e", "inject=" + traced + ":delay_enter=3600s"}
	for _, file := range files {
		args = append(args, "-P", file)
	}
	tracer := Spawn(b.t, exec.Command(Program(b.t, "strace"), args...))
	Eventually(b.t, "strace attaches", func() error {
		if !strings.Contains(tracer.Stderr(), "attached") {
			return fmt.Errorf("it says %q", tracer.Stderr())
		}
		return nil
	})
	return func() { Check(b.t, tracer.Kill()) }
}

// FlipBit changes one bit of a file, in place.
func FlipBit(t T, path string, position int) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	Check(t, err)
	b := []byte{0}
	_, err = file.ReadAt(b, int64(position))
	Check(t, err)
	_, err = file.WriteAt([]byte{b[0] ^ 1}, int64(position))
	Check(t, errors.Join(err, file.Close()))
}

// Wipe restarts every node of ZooKeeper with no data.
func (z *ZooKeeper) Wipe() {
	z.t.Helper()
	z.reader.close() // a server turns away a client that has seen more than it has
	z.KillAll()
	for node := range z.configs {
		Check(z.t, os.RemoveAll(z.DataDir(node)))
	}
	z.StartAll()
}

// ZooKeeperCopy is every node's data at one moment.
type ZooKeeperCopy struct{ dir string }

// Copy saves the data of every node, as a snapshot of their disks would.
func (z *ZooKeeper) Copy() ZooKeeperCopy {
	z.t.Helper()
	dir, err := os.MkdirTemp(filepath.Dir(z.configs[0].Dir), "zookeeper-copy-")
	Check(z.t, err)
	for node := range z.configs {
		z.Signal(node, syscall.SIGSTOP)
		defer z.Signal(node, syscall.SIGCONT)
	}
	for node := range z.configs {
		copySparse(z.t, z.DataDir(node), filepath.Join(dir, fmt.Sprint(node)))
	}
	return ZooKeeperCopy{dir}
}

// Rewind restarts every node with the data of a Copy.
func (z *ZooKeeper) Rewind(to ZooKeeperCopy) {
	z.t.Helper()
	z.reader.close()
	z.KillAll()
	for node := range z.configs {
		Check(z.t, os.RemoveAll(z.DataDir(node)))
		copySparse(z.t, filepath.Join(to.dir, fmt.Sprint(node)), z.DataDir(node))
	}
	z.StartAll()
}

// copySparse keeps the holes of ZooKeeper's preallocated logs, which os.CopyFS would fill.
func copySparse(t T, from, to string) {
	t.Helper()
	Run(t, exec.Command("cp", "-R", from, to))
}

// LosePower turns the files of a killed broker into what a power cut could have
// left: the newest segment of each partition of the topic keeps only the given
// share of its bytes, cut between batches so that nothing looks torn, and the
// next process finds that the machine has booted since.
func (b *Broker) LosePower(topic string, keep float64) {
	b.t.Helper()
	b.mustBeDown()
	dirs, err := filepath.Glob(filepath.Join(b.DataDir, topic+"-*[0-9]"))
	Check(b.t, err)
	for _, dir := range dirs {
		segments, err := logfile.Files(dir, ".log")
		Check(b.t, err)
		if len(segments) == 0 {
			continue
		}
		newest := segments[len(segments)-1]
		data, err := os.ReadFile(newest)
		Check(b.t, err)
		size := 0
		for _, batch := range logfile.Split(data[:int(keep*float64(len(data)))]) {
			size += len(batch)
		}
		Check(b.t, os.Truncate(newest, int64(size)))
	}
	if b.launched == Klamm {
		b.forgetBoot()
	}
}

// forgetBoot changes the boot id wherever klamm noted it.
func (b *Broker) forgetBoot() {
	b.t.Helper()
	ask := exec.Command("cat", "/proc/sys/kernel/random/boot_id")
	if runtime.GOOS == "darwin" {
		ask = exec.Command("sysctl", "-n", "kern.bootsessionuuid")
	}
	out, err := ask.Output()
	Check(b.t, err)
	bootID := bytes.TrimSpace(out)

	entries, err := os.ReadDir(b.DataDir)
	Check(b.t, err)
	for _, entry := range entries {
		path := filepath.Join(b.DataDir, entry.Name())
		if text, err := os.ReadFile(path); err == nil && bytes.Contains(text, bootID) {
			Check(b.t, os.WriteFile(path, bytes.ReplaceAll(text, bootID, []byte(strings.Repeat("0", len(bootID)))), 0o644))
		}
	}
}

func (b *Broker) mustBeDown() {
	b.t.Helper()
	if b.Running() {
		b.t.Fatalf("%s is still running", b)
	}
}
