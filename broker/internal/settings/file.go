package settings

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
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

// decodeText reads UTF-16 by its byte order mark, then UTF-8, then Latin-1. Every
// line of the result ends in a bare line feed.
func decodeText(data []byte) string {
	var content string
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		content = decodeUTF16(data[2:], binary.LittleEndian)
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		content = decodeUTF16(data[2:], binary.BigEndian)
	case utf8.Valid(data):
		content = string(data)
	default:
		var runes []rune
		for _, b := range bytes.TrimPrefix(data, []byte("\ufeff")) {
			runes = append(runes, rune(b))
		}
		content = string(runes)
	}
	// Joining files leaves byte order marks in the middle too.
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(content)
}

func decodeUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}
