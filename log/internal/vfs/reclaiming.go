package vfs

// Reclaimer holds files that are worth less than any write.
type Reclaimer interface {
	// Reclaimed counts the times that it has given up space.
	Reclaimed() uint64
	// Reclaim gives up some space on the disk of a path, unless it has done so since Reclaimed
	// returned that count. It returns false if it has none to give.
	Reclaim(path string, since uint64) bool
}

// Reclaiming is an FS that reports a full disk only once its Reclaimer has nothing left.
type Reclaiming struct {
	FS
	Reclaimer Reclaimer
}

func withRoom(r Reclaimer, path string, call func() error) error {
	for {
		since := r.Reclaimed()
		err := call()
		if err == nil || !IsFull(err) || !r.Reclaim(path, since) {
			return err
		}
	}
}

// Open implements FS.
func (r Reclaiming) Open(path string) (File, error) {
	f, err := r.FS.Open(path)
	if err != nil {
		return nil, err
	}
	return &reclaimingFile{f, r.Reclaimer, path}, nil
}

// Create implements FS.
func (r Reclaiming) Create(path string) (File, error) {
	var f File
	err := withRoom(r.Reclaimer, path, func() (err error) {
		f, err = r.FS.Create(path)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &reclaimingFile{f, r.Reclaimer, path}, nil
}

// Rename implements FS.
func (r Reclaiming) Rename(from, to string) error {
	return withRoom(r.Reclaimer, to, func() error { return r.FS.Rename(from, to) })
}

// Mkdir implements FS.
func (r Reclaiming) Mkdir(path string) error {
	return withRoom(r.Reclaimer, path, func() error { return r.FS.Mkdir(path) })
}

// reclaimingFile does not repeat a Sync, since one that has failed may have dropped its pages.
type reclaimingFile struct {
	File
	reclaimer Reclaimer
	path      string
}

func (f *reclaimingFile) WriteAt(p []byte, position int64) error {
	return withRoom(f.reclaimer, f.path, func() error { return f.File.WriteAt(p, position) })
}

func (f *reclaimingFile) Truncate(size int64) error {
	return withRoom(f.reclaimer, f.path, func() error { return f.File.Truncate(size) })
}
