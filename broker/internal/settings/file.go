package settings

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 1 << 20

// readFile returns the file's assignments in order. The error is for a file that
// cannot be read at all; a bad line goes to r.
func readFile(path string, r *report) ([]assignment, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the settings: %w", err)
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the settings: %w", err)
	}
	content := decodeText(data)
	if len(data) > maxFileBytes || strings.ContainsRune(content, 0) {
		return nil, fmt.Errorf("%s is not a settings file: it must be text, of at most 1 MiB", path)
	}

	switch extension := strings.ToLower(filepath.Ext(path)); {
	case extension == ".yaml", extension == ".yml", extension != ".properties" && looksLikeYAML(content):
		return readYAML(path, content, r)
	default:
		return readProperties(path, content, utf8.Valid(data), r), nil
	}
}

// readPlainFile reads a file that a setting leads to. It refuses what could block or never end.
func readPlainFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return nil, fmt.Errorf("%s is not a plain file of at most 1 MiB", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, maxFileBytes))
}

// readPropertiesFile returns the entries of a properties file that does not hold settings.
func readPropertiesFile(path string) (map[string]string, error) {
	data, err := readPlainFile(path)
	if err != nil {
		return nil, err
	}
	var r report
	entries := map[string]string{}
	for _, a := range readProperties(path, decodeText(data), false, &r) {
		entries[a.name] = a.raw
	}
	return entries, r.err()
}

// decodeText reads UTF-16 by its byte order mark. Kafka reads Latin-1, so that is what a file
// must be that is not UTF-8. Every line of the result ends in a bare line feed.
func decodeText(data []byte) string {
	var charset encoding.Encoding = charmap.ISO8859_1
	if utf8.Valid(data) {
		charset = unicode.UTF8
	}
	// These decoders replace what they cannot read, and never fail.
	content, _, _ := transform.Bytes(unicode.BOMOverride(charset.NewDecoder()), bytes.TrimPrefix(data, []byte("\ufeff")))
	// Joining files leaves byte order marks in the middle too, and a line feed added to UTF-16 is half a character.
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(strings.TrimSuffix(string(content), "\ufffd"))
}
