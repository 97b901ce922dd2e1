package netfault

import (
	"bytes"
	"encoding/binary"
	"io"
)

// Intercept shows withhold each request, with its size, on the plaintext connections that a broker's proxy
// accepts from now on. The request waits while withhold runs. If it returns true, the request is not passed
// on and its connection is closed, so the caller acts as after a timeout. The frame may be kept and sent later.
func (p *Proxy) Intercept(withhold func(frame []byte) bool) { p.withhold.Store(&withhold) }

// interceptor reads whole requests, and ends before the first that is withheld.
type interceptor struct {
	from     io.Reader
	withhold func(frame []byte) bool
	passed   bytes.Reader
}

func (i *interceptor) Read(b []byte) (int, error) {
	if i.passed.Len() == 0 {
		var frame bytes.Buffer
		if _, err := io.CopyN(&frame, i.from, 4); err != nil {
			return 0, err
		}
		if _, err := io.CopyN(&frame, i.from, int64(binary.BigEndian.Uint32(frame.Bytes()))); err != nil {
			return 0, err
		}
		if i.withhold(frame.Bytes()) {
			return 0, io.EOF
		}
		i.passed.Reset(frame.Bytes())
	}
	return i.passed.Read(b)
}
