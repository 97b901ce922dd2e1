package accounting

import "github.com/twmb/franz-go/pkg/kmsg"

// maxConnectionTopics bounds the topics that one account counts between two collections.
const maxConnectionTopics = 64

// topicRef names a topic by name or by id, as its request does.
type topicRef struct {
	name string
	id   [16]byte
}

type topicBytes struct {
	topicRef
	produced, fetched int
}

// topicCounter counts the bytes of records by topic. When it is full, a topic takes the place of one
// with fewer bytes, so the busiest stay.
type topicCounter struct {
	counts []topicBytes
	places map[topicRef]int
	// last is the place that was used or looked at last.
	last int
}

func (c *topicCounter) produced(request *kmsg.ProduceRequest) {
	for t := range request.Topics {
		topic, bytes := &request.Topics[t], 0
		for p := range topic.Partitions {
			bytes += len(topic.Partitions[p].Records)
		}
		c.add(topicRef{topic.Topic, topic.TopicID}, bytes, 0)
	}
}

func (c *topicCounter) fetched(response *kmsg.FetchResponse, recordBytes []int) {
	for t := range response.Topics {
		topic, bytes := &response.Topics[t], 0
		own := min(len(topic.Partitions), len(recordBytes))
		for _, n := range recordBytes[:own] {
			bytes += n
		}
		recordBytes = recordBytes[own:]
		c.add(topicRef{topic.Topic, topic.TopicID}, 0, bytes)
	}
}

func (c *topicCounter) add(ref topicRef, produced, fetched int) {
	if c.last >= len(c.counts) || c.counts[c.last].topicRef != ref {
		if len(ref.name) > maxNameBytes || !c.find(ref, produced+fetched) {
			return
		}
	}
	c.counts[c.last].produced += produced
	c.counts[c.last].fetched += fetched
}

// find points last at the topic's place, and reports false if it gets none.
func (c *topicCounter) find(ref topicRef, bytes int) bool {
	if place, found := c.places[ref]; found {
		c.last = place
		return true
	}
	if len(c.counts) < maxConnectionTopics {
		c.last, c.counts = len(c.counts), append(c.counts, topicBytes{})
	} else {
		c.last = (c.last + 1) % len(c.counts)
		rival := c.counts[c.last]
		if rival.produced+rival.fetched >= bytes {
			return false
		}
		delete(c.places, rival.topicRef)
	}
	if c.places == nil {
		c.places = map[topicRef]int{}
	}
	c.counts[c.last], c.places[ref] = topicBytes{topicRef: ref}, c.last
	return true
}

func (c *topicCounter) reset() {
	if len(c.counts) > 0 {
		clear(c.places)
		c.counts = c.counts[:0]
	}
}
