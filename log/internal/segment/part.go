package segment

// ReadPart fills dst from the range, starting that many bytes into it.
func (r Range) ReadPart(dst []byte, from int) error {
	r.position += int64(from)
	return r.ReadInto(dst)
}
