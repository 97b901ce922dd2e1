package producer

// InTransaction reports whether a producer has an open transaction in that epoch.
func (s *State) InTransaction(id int64, epoch int16) bool {
	p := s.producers[id]
	return p != nil && p.Epoch == epoch && p.TransactionStart >= 0
}
