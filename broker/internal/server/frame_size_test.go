package server

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestASizeOutOfBoundsClosesTheConnectionByItself(t *testing.T) {
	open := start(t, nil, route(kmsg.Metadata, echo))
	guarded, _ := startKnocking(t, func(s *Server) { s.loginTimeout = time.Hour })
	for name, c := range map[string]struct {
		rig
		size uint32
	}{
		"the largest":    {open, 1<<31 - 1},
		"negative":       {open, 1 << 31},
		"just too large": {open, 4<<20 + 1},
		"empty":          {open, 0},
		"before a login": {guarded, maxLoginBytes + 1},
	} {
		t.Run(name, func(t *testing.T) {
			c.T = t
			conn := c.dial()
			_ = conn.SetDeadline(time.Now().Add(stallTimeout / 2))
			if _, err := conn.Write(binary.BigEndian.AppendUint32(nil, c.size)); err != nil {
				t.Fatal(err)
			}
			c.wantClosed(conn)
		})
	}
}
