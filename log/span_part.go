package log

import "io"

// ReadPart is ReadInto for a piece of the span: it fills dst, starting that many bytes in.
func (s Span) ReadPart(dst []byte, from int) error {
	if from < 0 || from+len(dst) > s.Len() {
		return io.ErrUnexpectedEOF
	}
	if len(dst) == 0 {
		return nil
	}
	return s.failure(s.run.ReadPart(dst, from))
}
