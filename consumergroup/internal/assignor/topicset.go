package assignor

// topicSet has a bit for each topic. Sets that meet have the same size.
type topicSet []uint64

func newTopicSet(topics int) topicSet { return make(topicSet, topics/64+1) }

func (s topicSet) add(topic int32) { s[topic/64] |= 1 << (topic % 64) }

func (s topicSet) addAll(other topicSet) {
	for i, bits := range other {
		s[i] |= bits
	}
}

// subtract reports whether any topic is left.
func (s topicSet) subtract(other topicSet) (left bool) {
	for i, bits := range other {
		s[i] &^= bits
		left = left || s[i] != 0
	}
	return left
}

func (s topicSet) intersects(other topicSet) bool {
	for i, bits := range other {
		if s[i]&bits != 0 {
			return true
		}
	}
	return false
}
