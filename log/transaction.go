package log

// InTransaction reports whether a producer has an open transaction here in that epoch.
func (l *Log) InTransaction(producerID int64, epoch int16) bool {
	l.writer.Lock()
	defer l.writer.Unlock()
	return l.producers.InTransaction(producerID, epoch)
}
