package zktest

import (
	"fmt"
	"net"
	"testing"
)

func TestPortStaysReservedWhileItsServerRestarts(t *testing.T) {
	port := FreePort(t)
	for range 2 {
		server, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
		if err != nil {
			t.Fatal(err)
		}
		_ = server.Close()
		if release, err := reserve(port); err == nil {
			release()
			t.Fatalf("port %d was reserved twice", port)
		}
	}
}
