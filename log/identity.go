package log

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/vfs"
)

const (
	metaFile  = "meta.properties"
	lockFile  = ".lock"
	cleanFile = ".kafka_cleanshutdown"
	// stateFile is klamm's own. Java ignores it.
	stateFile    = "klamm.state"
	cleanContent = `{"version":0,"brokerEpoch":-1}`
)

// refusal is a reason not to start, as opposed to a dir that has failed.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func isRefusal(err error) bool {
	_, is := errors.AsType[refusal](err)
	return is
}

func readMeta(files vfs.FS, dir string) (meta checkpoint.Meta, found bool, err error) {
	path := filepath.Join(dir, metaFile)
	content, err := vfs.ReadFile(files, path)
	if vfs.IsMissing(err) {
		return meta, false, nil
	}
	if err != nil {
		return meta, false, err
	}
	if meta, err = checkpoint.ParseMeta(content); err != nil {
		return meta, false, refusal{fmt.Errorf("cannot use %s: %w", path, err)}
	}
	return meta, true, nil
}

// StoredBrokerID returns the broker id that the dirs were last used with. It
// changes nothing, and leaves an unreadable dir for Open to report.
func StoredBrokerID(dirs []string) (id int32, found bool, err error) {
	var source string
	for _, dir := range dirs {
		meta, ok, err := readMeta(vfs.OS{}, dir)
		switch {
		case isRefusal(err):
			return 0, false, err
		case !ok:
		case found && meta.BrokerID != id:
			return 0, false, fmt.Errorf("log dir %s belongs to broker %d, but %s to broker %d", source, id, dir, meta.BrokerID)
		default:
			id, found, source = meta.BrokerID, true, dir
		}
	}
	return id, found, nil
}

// checkIdentity refuses a dir of another broker or cluster. It only reads.
func (d *dir) checkIdentity(want checkpoint.Meta) (stored checkpoint.Meta, found bool, err error) {
	stored, found, err = readMeta(d.env.files, d.path)
	switch {
	case !found:
	case stored.BrokerID != want.BrokerID:
		err = refusal{fmt.Errorf("log dir %s belongs to broker %d, but this is broker %d: correct broker.id or log.dirs",
			d.path, stored.BrokerID, want.BrokerID)}
	case stored.ClusterID != "" && stored.ClusterID != want.ClusterID:
		err = refusal{fmt.Errorf("log dir %s belongs to cluster %s, but ZooKeeper holds cluster %s: "+
			"either zookeeper.connect names another ensemble or chroot, or ZooKeeper has lost its data; "+
			"do not edit %s, which would lose the topics", d.path, stored.ClusterID, want.ClusterID, metaFile)}
	}
	return stored, found, err
}

// acquire locks the dir, making it if need be.
func (d *dir) acquire() (err error) {
	if err := d.env.files.Mkdir(d.path); err != nil {
		return err
	}
	d.lock, err = d.env.files.Lock(filepath.Join(d.path, lockFile))
	if errors.Is(err, vfs.ErrLocked) {
		return refusal{fmt.Errorf("log dir %s is in use: it is %w", d.path, err)}
	}
	return err
}

func (d *dir) release() error {
	if d.lock == nil {
		return nil
	}
	lock := d.lock
	d.lock = nil
	return lock.Close()
}

// runState is the content of klamm.state.
type runState struct {
	// boot is the kernel's boot id while klamm has the dir open, and empty after a clean stop.
	boot string
	lost bool
}

// stateSize is fixed, so that the file can be overwritten in one sector, on a full disk too.
const stateSize = 128

func (d *dir) readState() (runState, error) {
	content, err := vfs.ReadFile(d.env.files, filepath.Join(d.path, stateFile))
	if vfs.IsMissing(err) || err == nil && len(content) == 0 {
		return runState{}, nil
	}
	fields := strings.Fields(string(content))
	if len(fields) != 2 || !strings.HasPrefix(fields[0], "boot=") {
		return runState{lost: true}, err
	}
	return runState{strings.TrimPrefix(fields[0], "boot="), fields[1] != "lost=false"}, nil
}

func (d *dir) writeState(state runState) error {
	path := filepath.Join(d.path, stateFile)
	content := fmt.Appendf(nil, "%-*s\n", stateSize-1, fmt.Sprintf("boot=%s\nlost=%t", state.boot, state.lost))
	f, err := d.env.files.Open(path)
	if vfs.IsMissing(err) {
		return vfs.ReplaceFile(d.env.files, path, content)
	}
	if err != nil {
		return err
	}
	if err = f.WriteAt(content, 0); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// unknownBoot stands for a kernel that gives no id. It matches no run.
const unknownBoot = "unknown"

func (d *dir) bootID() string {
	if id := d.env.files.BootID(); id != "" {
		return id
	}
	return unknownBoot
}

// setLost records, durably, whether the dir may have lost writes.
func (d *dir) setLost(lost bool) error {
	d.checkpointing.Lock()
	defer d.checkpointing.Unlock()
	if d.lost == lost {
		return nil
	}
	err := d.writeState(runState{d.bootID(), lost})
	if vfs.IsFull(err) {
		// The file could not be made, and without it an unclean stop counts as a loss anyway.
		err = nil
	}
	if err == nil {
		d.lost = lost
	}
	return err
}

func (d *dir) mayHaveLostWrites() bool {
	d.checkpointing.Lock()
	defer d.checkpointing.Unlock()
	return d.lost
}

// markClean records that every log was flushed and closed.
func (d *dir) markClean() error {
	if err := d.writeState(runState{lost: d.mayHaveLostWrites()}); err != nil {
		return err
	}
	path := filepath.Join(d.path, cleanFile)
	// Only its presence counts, so a full disk may leave it empty.
	if err := vfs.WriteFile(d.env.files, path, []byte(cleanContent), true); err != nil && !vfs.IsFull(err) {
		return err
	}
	return d.env.files.SyncDir(d.path)
}
