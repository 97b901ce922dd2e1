package consumers

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

const (
	// progressRoot has a child for each journal partition, and below that one
	// for each group whose offsets klamm has written.
	progressRoot = "/klamm/offsets"

	maxNodeName = 1024
	// hashedMark cannot occur in an escaped name, where hex digits follow every %.
	hashedMark = "%~"
)

// GroupPath is the znode of a group, below the chroot.
func GroupPath(group string) string { return znode.ConsumersPath + "/" + escapeNodeName(group) }

func offsetsPath(group string) string { return GroupPath(group) + "/offsets" }
func idsPath(group string) string     { return GroupPath(group) + "/ids" }
func ownersPath(group string) string  { return GroupPath(group) + "/owners" }

func topicOffsetsPath(group, topic string) string {
	return offsetsPath(group) + "/" + escapeNodeName(topic)
}

func numberedPath(parent string, n int32) string { return parent + "/" + strconv.Itoa(int(n)) }

// escapeNodeName turns any string into one znode name that no other string
// gets. Every id that a ZooKeeper-era consumer could use stays as it is.
func escapeNodeName(id string) string {
	switch id {
	case "":
		return "%"
	case ".", "..":
		return strings.Repeat("%2E", len(id))
	}
	const digits = "0123456789ABCDEF"
	name := make([]byte, 0, len(id))
	for rest := id; rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		if allowedInNodeName(r) {
			name = append(name, rest[:size]...)
		} else {
			for _, b := range []byte(rest[:size]) {
				name = append(name, '%', digits[b>>4], digits[b&15])
			}
		}
		rest = rest[size:]
	}
	if len(name) <= maxNodeName {
		return string(name)
	}
	sum := sha256.Sum256([]byte(id))
	return strings.ToValidUTF8(string(name[:128]), "") + hashedMark + hex.EncodeToString(sum[:])
}

// allowedInNodeName also refuses invalid UTF-8, which decodes as U+FFFD.
func allowedInNodeName(r rune) bool {
	switch {
	case r == '/', r == '%', r < 0x20, 0x7F <= r && r <= 0x9F, 0xD800 <= r && r <= 0xF8FF, r >= 0xFFF0:
		return false
	}
	return true
}

// unescapeNodeName reverses escapeNodeName. It fails for a hashed name and for
// any name that escapeNodeName would not have made.
func unescapeNodeName(name string) (string, bool) {
	if name == "%" {
		return "", true
	}
	id, err := url.PathUnescape(name)
	return id, err == nil && escapeNodeName(id) == name
}
