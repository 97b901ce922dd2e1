package files

import (
	"os"
	"slices"
	"sync"
	"time"
)

// retryInterval is how soon a failed load is tried again although nothing has changed.
const retryInterval = 10 * time.Second

// Reloader keeps something made from files, and makes it anew when they change. It
// looks only when asked, so it needs no goroutine. The zero Reloader is ready.
type Reloader[T any] struct {
	mu       sync.Mutex
	value    T
	version  any
	seen     []os.FileInfo // nil for a missing file
	loaded   bool
	failedAt time.Time
}

// Get returns the last value that loaded, first calling load if a file has changed
// or version, which must be comparable, differs from the last call's. It returns
// an error beside that value only from a load in this call.
func (r *Reloader[T]) Get(version any, files []string, load func() (T, error)) (T, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := make([]os.FileInfo, len(files))
	for i, file := range files {
		if file != "" {
			now[i], _ = os.Stat(file)
		}
	}
	retry := !r.failedAt.IsZero() && time.Since(r.failedAt) > retryInterval
	if r.loaded && !retry && version == r.version && slices.EqualFunc(now, r.seen, unchanged) {
		return r.value, nil
	}
	r.version, r.seen = version, now
	value, err := load()
	if err != nil {
		r.failedAt = time.Now()
		return r.value, err
	}
	r.value, r.loaded, r.failedAt = value, true, time.Time{}
	return value, nil
}

func unchanged(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}
