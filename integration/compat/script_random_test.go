package compat

import (
	"flag"
	"fmt"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the random requests")
	seeds     = flag.Uint64("seeds", 4, "how many sequences of random requests to compare")
)

const stepsPerSeed = 400

// dice makes requests that depend on the seed alone, never on a reply.
type dice struct {
	*rand.Rand
	*side
	topic       string
	groups      []string
	producers   []producer
	transactors []transactor
	// sequences holds the next one for each producer and partition, if every right one was taken.
	sequences map[[2]int64]int32
	step      int64
}

func pick[T any](d *dice, items ...T) T { return items[d.IntN(len(items))] }

func playRandomly(s *side) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		name := fmt.Sprint("random-", seed)
		d := &dice{
			Rand: rand.New(rand.NewPCG(seed, 0)), side: s, topic: s.topic(name, twoOnOne), groups: []string{name + "-a", name + "-b"},
			producers:   []producer{s.producer(name+"-p", nil), s.producer(name+"-q", nil)},
			transactors: []transactor{s.transactor(name + "-x"), s.transactor(name + "-y")}, sequences: map[[2]int64]int32{},
		}
		for d.step = range stepsPerSeed {
			request, first := d.request()
			s.ask(fmt.Sprintf("seed %d step %d", seed, d.step), pick(d, s.versions(kmsg.Key(request.Key()))[first:]...), request)
			if end, ok := request.(*kmsg.EndTxnRequest); ok {
				s.awaitMarkers(transactor{name: end.TransactionalID})
			}
		}
	}
}

// sequence is usually the right one, and otherwise off by one of the slips.
func (d *dice) sequence(p producer, partition, count int32, slips ...int32) int32 {
	key := [2]int64{p.id, int64(partition)}
	next := d.sequences[key]
	if next > 0 && d.IntN(5) == 0 {
		return next + pick(d, slips...)
	}
	d.sequences[key] += count
	return next
}

// request also returns the first version to send it in.
func (d *dice) request() (request kmsg.Request, first int) {
	partition, offset := pick[int32](d, 0, 0, 0, 1, 1, 2), d.Int64N(d.step/4+3)-1
	group, x, count := pick(d, d.groups...), pick(d, d.transactors...), 1+d.IntN(4)
	records := newDraft(d.Int64N(1000), count).with(pick[int16](d, 0, 0, 1, 2, 3))
	switch d.IntN(24) {
	case 0, 1, 2:
		return produce(d.topic, partition, records.encode()), 3
	case 3, 4:
		p := pick(d, d.producers...)
		return produce(d.topic, partition, records.from(p, d.sequence(p, partition, int32(count), -1, 1)).encode()), 3
	case 5, 6:
		d.ask(fmt.Sprint("before step ", d.step), 3, x.add(d.topic, partition))
		// After a transaction that opens with a duplicate, Kafka refuses the producer's next sequence.
		return x.write(d.topic, partition, d.sequence(x.producer, partition, 1, 1)), 3
	case 7:
		return x.end(d.IntN(2) == 0), 0
	case 8:
		return x.addGroup(group), 0
	case 9:
		return x.commit(group, d.topic, offset), 0
	case 10, 11:
		return d.fetch(d.topic, from(partition, offset)), 4
	case 12, 13:
		return d.fetchCommitted(d.topic, from(partition, offset)), 4
	case 14, 15, 16:
		request := offsetsAt(d.topic, pick(d, -1, -2, -3, past+d.Int64N(1100), past+d.Int64N(1100)), partition)
		request.IsolationLevel = int8(d.IntN(2))
		return request, 1
	case 17:
		return deleteBefore(d.topic, offset/4, partition), 0
	case 18, 19:
		return commit(group, d.topic, offset, pick(d, nil, new("note")), partition), 1
	case 20, 21:
		return changed(committed(group, pick(d, "", d.topic), 0, 1), func(r *kmsg.OffsetFetchRequest) { r.RequireStable = count > 2 }), 2
	case 22:
		return pick(d, producersOf(d.topic, partition), x.describe()), 0
	}
	return epochEnd(d.topic, -1, int32(d.IntN(2)), partition), 0
}
