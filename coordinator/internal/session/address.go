package session

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

const defaultPort = "2181"

var hostShape = regexp.MustCompile(`^[\w:.%-]+$`)

// ParseConnect splits a connect string as ZooKeeper's client does. The chroot is "" or all from the first
// slash on, even where that looks like more hosts, as in a:2181/kafka,b:2181/kafka.
func ParseConnect(connect string) (hosts []string, chroot string, err error) {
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
		// The port follows the last colon, so an IPv6 address needs brackets only if it has no port.
		host, port := entry, ""
		if i := strings.LastIndexByte(entry, ':'); i > strings.LastIndexByte(entry, ']') {
			host, port = entry[:i], entry[i+1:]
		}
		if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
			host = host[1 : len(host)-1]
		}
		port = cmp.Or(port, defaultPort)
		number, err := strconv.ParseUint(port, 10, 16)
		_, notIP := netip.ParseAddr(host)
		if err != nil || number == 0 || !hostShape.MatchString(host) || notIP != nil && strings.Contains(host, ":") {
			return nil, "", fmt.Errorf("zookeeper.connect %q: %q is not host:port", connect, entry)
		}
		hosts = append(hosts, net.JoinHostPort(host, port))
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
