package kerberos

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/klamm/klamm/broker/internal/files"
)

// The limits on one krb5.conf with all that it includes. Real ones nest three deep.
const maxProfileFiles, maxProfileDepth, maxProfileKey = 256, 16, 1024

// profile holds the relations of a krb5.conf, each with its values in the order read. A key is the section
// in lower case, the blocks and the tag, joined by line feeds.
type profile map[string][]string

func (p profile) all(path ...string) []string { return p[strings.Join(path, "\n")] }

// first returns the value that counts, or "".
func (p profile) first(path ...string) string {
	if values := p.all(path...); len(values) > 0 {
		return values[0]
	}
	return ""
}

// profileReader reads the syntax of krb5.conf. It takes what either Java or MIT Kerberos takes.
type profileReader struct {
	profile profile
	read    []string
	// readFile and readDir are those of the file system, except in tests.
	readFile func(path string) ([]byte, error)
	readDir  func(path string) ([]fs.DirEntry, error)
}

func newProfileReader() *profileReader {
	return &profileReader{profile: profile{}, readFile: files.Read, readDir: os.ReadDir}
}

// include reads a file, unless it has been read before.
func (r *profileReader) include(path string) error {
	if slices.Contains(r.read, path) {
		return nil
	}
	if r.read = append(r.read, path); len(r.read) > maxProfileFiles {
		return fmt.Errorf("more than %d files are included", maxProfileFiles)
	}
	data, err := r.readFile(path)
	if err != nil {
		return err
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data) // it replaces what it cannot read
	if slices.Contains(data, 0) {
		return fmt.Errorf("%s is not a text file", path)
	}
	var at position
	for i, line := range lineEnd.Split(string(data), -1) {
		if err := r.readLine(strings.Trim(comment.ReplaceAllString(line, ""), blanks), &at); err != nil {
			return fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
	}
	if len(at.open) > 1 {
		return fmt.Errorf("%s: a { is not closed", path)
	}
	return nil
}

// position is where in its file a line stands.
type position struct {
	// open holds the section, and the blocks inside it.
	open []string
	// bare is the tag of the line before, if that had no value. The { of its block may follow.
	bare string
}

const blanks = " \t\u00a0\ufeff\ufffd"

var (
	lineEnd   = regexp.MustCompile(`\r\n?|\n`)
	comment   = regexp.MustCompile(`(^|[` + blanks + `])[#;].*`)
	directive = regexp.MustCompile(`^(include|includedir)[ \t]+([^= \t].*)$`)
	section   = regexp.MustCompile(`^\[\s*([^\]]*[^\]\s])\s*\]\*?$`)
	// includable matches the files of an includedir that count, which leaves out editors' copies.
	includable = regexp.MustCompile(`^([\w-]+|[^.].*\.conf)$`)
)

// readLine does not quote the line in its errors, in case the file is not the one that was meant.
func (r *profileReader) readLine(line string, at *position) error {
	if match := directive.FindStringSubmatch(line); match != nil && match[1] == "include" {
		return r.include(match[2])
	} else if match != nil {
		return r.includeDir(match[2])
	}
	if rest, opens := strings.CutPrefix(line, "{"); opens && at.bare != "" {
		at.open, at.bare, line = append(at.open, at.bare), "", strings.TrimLeft(rest, blanks)
	}
	if line == "" {
		return nil
	}
	at.bare = ""
	tag, value, isRelation := strings.Cut(line, "=")
	tag, value = strings.TrimRight(tag, blanks+"*"), strings.TrimLeft(value, blanks)
	switch title := section.FindStringSubmatch(line); {
	case title != nil && len(at.open) > 1:
		return errors.New("a section begins before a { is closed")
	case title != nil:
		at.open = []string{strings.ToLower(title[1])}
	case line[0] == '[':
		return errors.New("expected only a section's name between [ and ]")
	case len(at.open) == 0: // whatever stands before the first section is a remark
	case tag == "}" && !isRelation && len(at.open) > 1:
		at.open = at.open[:len(at.open)-1]
	case !isRelation || tag == "":
		return errors.New("expected name = value, or a } that closes a {")
	case len(at.open) > maxProfileDepth || len(tag)+len(strings.Join(at.open, "")) > maxProfileKey:
		return errors.New("the names are too long, or the blocks too deep")
	case value == "":
		at.bare = tag
	case value == "{":
		at.open = append(at.open, tag)
	case value[0] == '{':
		return errors.New("expected the line to end after {")
	default:
		key := strings.Join(at.open, "\n") + "\n" + tag
		r.profile[key] = append(r.profile[key], unquote(value))
	}
	return nil
}

func unquote(value string) string {
	if last := len(value) - 1; last > 0 && value[0] == value[last] && strings.ContainsRune(`"'`, rune(value[0])) {
		return strings.Trim(value[1:last], blanks)
	}
	return value
}

func (r *profileReader) includeDir(dir string) error {
	entries, err := r.readDir(dir)
	for _, entry := range entries {
		if err == nil && !entry.IsDir() && includable.MatchString(entry.Name()) {
			err = r.include(filepath.Join(dir, entry.Name()))
		}
	}
	return err
}
