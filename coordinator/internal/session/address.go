package session

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"unicode/utf8"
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
	if path == "/" {
		return nil
	}
	rest, absolute := strings.CutPrefix(path, "/")
	if !absolute || !utf8.ValidString(path) || strings.ContainsFunc(path, refusedByServer) {
		return fmt.Errorf("%w: %q", ErrInvalidPath, path)
	}
	for name := range strings.SplitSeq(rest, "/") {
		if name == "" || name == "." || name == ".." {
			return fmt.Errorf("%w: %q", ErrInvalidPath, path)
		}
	}
	return nil
}

func refusedByServer(r rune) bool {
	return r <= 0x1f || (r >= 0x7f && r <= 0x9f) || (r >= 0xd800 && r <= 0xf8ff) || r >= 0xfff0
}
