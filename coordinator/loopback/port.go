// Package loopback names local TCP ports and checks whether they are free. It keeps no state, so it is
// safe for concurrent use. It is not a public API.
package loopback

import (
	"os"
	"strconv"
	"syscall"
)

// Addr returns the host:port of a port on the IPv4 loopback interface.
func Addr(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// CheckFree fails if a server could not listen on the TCP port. It binds but never
// listens: a child that is being forked holds a copy of the socket for a moment,
// and a listening copy would keep the port from the server that comes next.
func CheckFree(port int) error {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer func() { _ = syscall.Close(socket) }()
	syscall.CloseOnExec(socket)
	if err := syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return os.NewSyscallError("setsockopt", err)
	}
	return os.NewSyscallError("bind", syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}))
}
