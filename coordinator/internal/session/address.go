package session

import (
	"fmt"
	"net"
	"strconv"
	"strings"
)

const defaultPort = "2181"

// parseConnect splits a connect string. The chroot is "" or starts with a slash.
func parseConnect(connect string) (hosts []string, chroot string, err error) {
	list := strings.TrimSpace(connect)
	if i := strings.IndexByte(list, '/'); i >= 0 {
		list, chroot = list[:i], strings.TrimSuffix(list[i:], "/")
	}
	if chroot != "" {
		if err := checkPath(chroot); err != nil {
			return nil, "", fmt.Errorf("zookeeper.connect %q: chroot: %w", connect, err)
		}
	}
	for entry := range strings.SplitSeq(list, ",") {
		entry = strings.TrimSpace(entry)
		if entry == "" {
			continue
		}
		if !strings.Contains(entry, ":") || strings.HasSuffix(entry, "]") {
			entry += ":" + defaultPort
		}
		host, port, splitErr := net.SplitHostPort(entry)
		number, portErr := strconv.ParseUint(port, 10, 16)
		if splitErr != nil || portErr != nil || host == "" || number == 0 {
			return nil, "", fmt.Errorf("zookeeper.connect %q: %q is not host:port", connect, entry)
		}
		hosts = append(hosts, entry)
	}
	if len(hosts) == 0 {
		return nil, "", fmt.Errorf("zookeeper.connect %q names no host", connect)
	}
	return hosts, chroot, nil
}

// checkPath applies the server's rules, which the library skips inside a multi.
func checkPath(path string) error {
	if path != "/" && !validPath(path) {
		return fmt.Errorf("%w: %q", ErrInvalidPath, path)
	}
	return nil
}

// validPath takes one pass, since it sees the path of every committed offset.
func validPath(path string) bool {
	rest, absolute := strings.CutPrefix(path, "/")
	start := 0
	for i, r := range rest {
		switch {
		case '/' < r && r < 0x7f: // the usual
		case r == '/' && namesNode(rest[start:i]):
			start = i + 1
		case r == '/', refusedByServer(r):
			return false
		}
	}
	return absolute && namesNode(rest[start:])
}

func namesNode(name string) bool { return name != "" && name != "." && name != ".." }

// refusedByServer also refuses invalid UTF-8, which decodes as U+FFFD.
func refusedByServer(r rune) bool {
	return r <= 0x1f || (r >= 0x7f && r <= 0x9f) || (r >= 0xd800 && r <= 0xf8ff) || r >= 0xfff0
}
