// Package files reads the files that hold keys and logins, and notices when they change. Everything is
// safe for concurrent use.
package files

import (
	"fmt"
	"io"
	"os"
)

// MaxBytes is the largest file that Read takes.
const MaxBytes = 4 << 20

// Read refuses what could block or never end, since a dynamic setting can name any path.
func Read(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > MaxBytes {
		return nil, fmt.Errorf("%s is not a plain file of at most %d bytes", path, MaxBytes)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, MaxBytes))
}
