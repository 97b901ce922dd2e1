package logdir

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/vfs"
)

const (
	metaFile = "meta.properties"
	lockFile = ".lock"
	// CleanShutdownFile exists while the dir is closed cleanly.
	CleanShutdownFile = ".kafka_cleanshutdown"
	// stateFile is klamm's own. Java ignores it.
	stateFile    = "klamm.state"
	cleanContent = `{"version":0,"brokerEpoch":-1}`
)

// configError is a reason not to start, as opposed to a dir that has failed.
type configError struct{ error }

func (e configError) Unwrap() error { return e.error }

// IsConfigError reports whether err is a reason not to start.
func IsConfigError(err error) bool {
	_, is := errors.AsType[configError](err)
	return is
}

// ReadMeta reads a dir's meta.properties.
func ReadMeta(files vfs.FS, dir string) (meta checkpoint.Meta, found bool, err error) {
	path := filepath.Join(dir, metaFile)
	content, err := vfs.ReadFile(files, path)
	if vfs.IsMissing(err) {
		return meta, false, nil
	}
	if err != nil {
		return meta, false, err
	}
	if meta, err = checkpoint.ParseMeta(content); err != nil {
		return meta, false, configError{fmt.Errorf("cannot use %s: %w", path, err)}
	}
	return meta, true, nil
}

// checkIdentity refuses a dir of another broker or cluster. It only reads.
func (d *Dir) checkIdentity(want checkpoint.Meta) (stored checkpoint.Meta, found bool, err error) {
	stored, found, err = ReadMeta(d.set.Files, d.Path)
	switch {
	case !found:
	case stored.BrokerID != want.BrokerID:
		err = configError{fmt.Errorf("log dir %s belongs to broker %d, but this is broker %d: correct broker.id or log.dirs",
			d.Path, stored.BrokerID, want.BrokerID)}
	case stored.ClusterID != "" && stored.ClusterID != want.ClusterID:
		err = configError{fmt.Errorf("log dir %s belongs to cluster %s, but ZooKeeper holds cluster %s: "+
			"either zookeeper.connect names another ensemble or chroot, or ZooKeeper has lost its data; "+
			"do not edit %s, which would lose the topics", d.Path, stored.ClusterID, want.ClusterID, metaFile)}
	}
	return stored, found, err
}

// acquire locks the dir, making it if need be.
func (d *Dir) acquire() (err error) {
	if err := d.set.Files.Mkdir(d.Path); err != nil {
		return err
	}
	d.lock, err = d.set.Files.Lock(filepath.Join(d.Path, lockFile))
	if errors.Is(err, vfs.ErrLocked) {
		return configError{fmt.Errorf("log dir %s is in use: it is %w", d.Path, err)}
	}
	return err
}

// Release unlocks the dir.
func (d *Dir) Release() error {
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
	lost bool // Dir.MayHaveLostWrites.
}

// stateSize is fixed, so that the file can be overwritten in one sector, on a full disk too.
const stateSize = 128

func (d *Dir) readState() (runState, error) {
	content, err := vfs.ReadFile(d.set.Files, filepath.Join(d.Path, stateFile))
	if vfs.IsMissing(err) || err == nil && len(content) == 0 {
		return runState{}, nil
	}
	fields := strings.Fields(string(content))
	if len(fields) != 2 || !strings.HasPrefix(fields[0], "boot=") {
		return runState{lost: true}, err
	}
	return runState{strings.TrimPrefix(fields[0], "boot="), fields[1] != "lost=false"}, nil
}

func (d *Dir) writeState(state runState) error {
	path := filepath.Join(d.Path, stateFile)
	content := fmt.Appendf(nil, "%-*s\n", stateSize-1, fmt.Sprintf("boot=%s\nlost=%t", state.boot, state.lost))
	f, err := d.set.Files.Open(path)
	if vfs.IsMissing(err) {
		return vfs.ReplaceFile(d.set.Files, path, content)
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

func (d *Dir) bootID() string {
	if id := d.set.Files.BootID(); id != "" {
		return id
	}
	return unknownBoot
}

// SetLostWrites records, durably, whether the dir may have lost writes.
func (d *Dir) SetLostWrites(lost bool) error {
	d.filesMu.Lock()
	defer d.filesMu.Unlock()
	if d.lostWrites == lost {
		return nil
	}
	err := d.writeState(runState{d.bootID(), lost})
	if vfs.IsFull(err) {
		// The file could not be made, and without it an unclean stop counts as a loss anyway.
		err = nil
	}
	if err == nil {
		d.lostWrites = lost
	}
	return err
}

// MayHaveLostWrites returns the flag that start-up or SetLostWrites last set.
func (d *Dir) MayHaveLostWrites() bool {
	d.filesMu.Lock()
	defer d.filesMu.Unlock()
	return d.lostWrites
}

// markClean records that every log was flushed and closed.
func (d *Dir) markClean() error {
	if err := d.writeState(runState{lost: d.MayHaveLostWrites()}); err != nil {
		return err
	}
	path := filepath.Join(d.Path, CleanShutdownFile)
	// Only its presence counts, so a full disk may leave it empty.
	if err := vfs.WriteFile(d.set.Files, path, []byte(cleanContent), true); err != nil && !vfs.IsFull(err) {
		return err
	}
	return d.set.Files.SyncDir(d.Path)
}
