// Package bundle writes the archive of klamm bundle.
//
// Brokers and package browse leave out the secrets that they know of. On top of that, every text in the
// archive passes show.WithoutSecrets, and a value whose name speaks of a secret is hidden. It holds no
// records. A Writer is for one goroutine.
package bundle

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/klamm/klamm/broker/show"
)

// MaxLogBytes is how much of the end of a log is taken.
const MaxLogBytes = 32 << 20

// Contents say what an archive holds. They are its last file.
type Contents struct {
	Path    string    `json:"path"`
	Version string    `json:"klamm_version"`
	Time    time.Time `json:"time"`
	Files   []string  `json:"files"`
	// Missing says which files are absent or incomplete, and why.
	Missing []string `json:"missing"`
}

// Print names the archive.
func (c Contents) Print(out io.Writer) {
	fmt.Fprintf(out, "Wrote %s to %s.\nIt has no records or passwords. It does name hosts, topics, groups and users.\n", show.Count(len(c.Files), "file"), show.Text(c.Path))
}

// Err is not nil if anything is Missing.
func (c Contents) Err() (err error) {
	for _, problem := range c.Missing {
		err = errors.Join(err, errors.New(show.Text(problem)))
	}
	if err != nil {
		return fmt.Errorf("the bundle is incomplete:\n%w", err)
	}
	return nil
}

// Writer adds files to an archive. An error in writing is kept for Close.
type Writer struct {
	contents   Contents
	file       *os.File
	compressor *gzip.Writer
	archive    *tar.Writer
	err        error
}

// Create starts an archive that only its owner can read. It replaces no file.
func Create(path, version string) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	w := &Writer{contents: Contents{path, version, time.Now(), []string{}, []string{}}, file: file, compressor: gzip.NewWriter(file)}
	w.archive = tar.NewWriter(w.compressor)
	return w, nil
}

// Miss notes why a file is absent or incomplete, unless err is nil.
func (w *Writer) Miss(name string, err error) {
	if err != nil {
		w.contents.Missing = append(w.contents.Missing, show.WithoutSecrets(fmt.Sprintf("%s: %v", name, err)))
	}
}

// AddJSON adds a value, or notes the error of getting it.
func (w *Writer) AddJSON(name string, value any, err error) {
	var encoded []byte
	if err == nil {
		encoded, err = json.Marshal(value)
	}
	var plain any
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(encoded))
		decoder.UseNumber()
		err = decoder.Decode(&plain)
	}
	var text bytes.Buffer
	if err == nil {
		err = show.JSON(&text, withoutSecrets(plain))
	}
	if err == nil {
		w.add(name, text.Bytes())
	}
	w.Miss(name, err)
}

func withoutSecrets(value any) any {
	switch v := value.(type) {
	case string:
		return show.WithoutSecrets(v)
	case []any:
		for i := range v {
			v[i] = withoutSecrets(v[i])
		}
	case map[string]any:
		setting, _ := v["name"].(string)
		for key, inner := range v {
			if _, text := inner.(string); text && (show.IsSecret(key) || key == "value" && show.IsSecret(setting)) {
				inner = show.Hidden
			}
			v[key] = withoutSecrets(inner)
		}
	}
	return value
}

var privateKey = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|\z)`)

// AddLog adds the last whole lines of a text file.
func (w *Writer) AddLog(path string) {
	name := fmt.Sprintf("logs/%d-%s", len(w.contents.Files)+1, filepath.Base(path))
	text, err := readEnd(path)
	if err == nil && bytes.IndexByte(text, 0) >= 0 {
		err = errors.New("it is not plain text, so secrets in it could not be found")
	}
	if err == nil {
		w.add(name, []byte(show.WithoutSecrets(privateKey.ReplaceAllString(string(text), show.Hidden))))
	}
	w.Miss(path, err)
}

// readEnd also takes a pipe, as from journalctl.
func readEnd(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	_, err = file.Seek(-MaxLogBytes, io.SeekEnd)
	cut := err == nil // it fails for a shorter file
	var kept bytes.Buffer
	for {
		_, err := io.CopyN(&kept, file, MaxLogBytes)
		if extra := kept.Len() - MaxLogBytes; extra > 0 {
			kept.Next(extra)
			cut = true
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
	}
	if cut {
		_, _ = kept.ReadBytes('\n') // half a line may begin inside a secret
	}
	return kept.Bytes(), nil
}

func (w *Writer) add(name string, data []byte) {
	w.contents.Files = append(w.contents.Files, name)
	err := w.archive.WriteHeader(&tar.Header{Name: "klamm-bundle/" + name, Mode: 0o600, Size: int64(len(data)), ModTime: w.contents.Time})
	if err == nil {
		_, err = w.archive.Write(data)
	}
	w.err = cmp.Or(w.err, err)
}

// Close adds the contents. If the archive could not be written whole, it is removed.
func (w *Writer) Close() (Contents, error) {
	w.AddJSON("contents.json", w.contents, nil)
	if err := cmp.Or(w.err, w.archive.Close(), w.compressor.Close(), w.file.Close()); err != nil {
		return w.contents, errors.Join(err, os.Remove(w.file.Name()))
	}
	return w.contents, nil
}
