package server

import "github.com/klamm/klamm/broker/internal/wire"

// readStream reads once through TLS. With no input buffered it waits for a single
// byte, so that an idle connection holds no buffer of ours.
func (r *frameReader) readStream() error {
	if r.buffer == nil {
		if _, err := r.stream.Read(r.first[:]); err != nil {
			return err
		}
		r.buffer = wire.Borrow(readBytes)
		r.buffer.Bytes[0], r.end = r.first[0], 1
		return nil
	}
	room := r.buffer.Bytes[r.end:]
	if r.reserved > 0 {
		room = r.buffer.Bytes[r.end : wire.SizeBytes+r.reserved]
	}
	n, err := r.stream.Read(room)
	if r.end += n; n > 0 {
		return nil // TLS repeats the error at the next read
	}
	return err
}

// writeInParts passes records through the write buffer, where sendfile is of no use.
func (w *replyWriter) writeInParts(records partRecords, n int) error {
	for from := 0; from < n; {
		if cap(w.gathered()) == len(w.unsent) {
			if err := w.flush(); err != nil {
				return err
			}
		}
		unsent := w.gathered()
		part := unsent[len(unsent):min(cap(unsent), len(unsent)+n-from)]
		if err := records.ReadPart(part, from); err != nil {
			return err
		}
		w.unsent, from = unsent[:len(unsent)+len(part)], from+len(part)
	}
	return nil
}

// partRecords can be read a piece at a time.
type partRecords interface {
	ReadPart(dst []byte, from int) error
}
