package reconcile

import (
	"fmt"
	"math"
	"slices"
)

const never = math.MaxInt

// operation is a client's or an operator's change of one offset. Its times are steps of the simulation.
type operation struct {
	value int64
	edit  bool
	began int
	// acknowledged is from when it hides what came before it. settled is from when a later edit hides it.
	acknowledged, settled int

	write *Write
	// unconfirmed says that its acknowledgement promises nothing about the znode.
	unconfirmed bool
	// journalled marks an edit that a read has mirrored.
	journalled bool

	open, aborted  bool
	record, marker *Write
}

// checker knows which values each offset may have: those of the operations that no later one hides.
type checker struct {
	now        int
	operations [simKeys][]*operation
	violation  error
}

func newChecker() (c checker) {
	for key := range c.operations {
		c.operations[key] = []*operation{{value: absent, began: -1, acknowledged: -1, settled: -1}}
	}
	return c
}

func (c *checker) violate(format string, args ...any) {
	if c.violation == nil {
		c.violation = fmt.Errorf("at step %d: %s", c.now, fmt.Sprintf(format, args...))
	}
}

func (c *checker) submitted(key int, value int64, write *Write, unconfirmed bool) *operation {
	op := &operation{value: value, began: c.now, acknowledged: never, settled: never, write: write, unconfirmed: unconfirmed}
	c.operations[key] = append(c.operations[key], op)
	return op
}

// edited promises nothing while a consumer is committing that offset.
func (c *checker) edited(key int, value int64) {
	committing := slices.ContainsFunc(c.operations[key], func(op *operation) bool { return op.write != nil && !op.write.finished })
	for _, op := range c.operations[key] {
		if committing && !op.edit {
			op.settled = never
		}
	}
	c.operations[key] = append(c.operations[key], &operation{value: value, edit: true, began: c.now, acknowledged: c.now, settled: c.now})
}

func (c *checker) each(visit func(key int, op *operation)) {
	for key, operations := range c.operations {
		for _, op := range operations {
			visit(key, op)
		}
	}
}

// disturbed follows an outage or a crash, after which a commit under way may be acknowledged without its znode.
func (c *checker) disturbed() {
	c.each(func(_ int, op *operation) { op.unconfirmed = op.unconfirmed || op.acknowledged == never })
}

// rewound takes back the edits that only ZooKeeper knew, and has every commit copied again.
func (c *checker) rewound() {
	c.disturbed()
	c.each(func(_ int, op *operation) {
		if op.edit && !op.journalled {
			op.acknowledged = never
		}
		op.settled = never
	})
}

func (c *checker) mirrored(writes []*Write) {
	for _, write := range writes {
		for _, change := range write.Changes {
			for _, op := range c.operations[change.Partition] {
				op.journalled = op.journalled || op.edit && write.err == nil && !change.Delete && op.value == change.Offset
			}
		}
	}
}

// observe follows every step. A commit's znode must hold it, or something later, by the time it is acknowledged.
func (c *checker) observe(znodes [simKeys]int64, quiet, cleaning bool) {
	c.each(func(key int, op *operation) {
		if op.acknowledged == never && op.write != nil && op.write.finished && op.write.err == nil {
			op.acknowledged = c.now
			since := c.operations[key][slices.Index(c.operations[key], op):]
			if !op.unconfirmed && !slices.ContainsFunc(since, func(later *operation) bool { return later.value == znodes[key] }) {
				c.violate("offset %d is acknowledged as %d while its znode holds %d", key, op.value, znodes[key])
			}
			if !op.unconfirmed && (op.value != absent || !cleaning) {
				op.settled = c.now
			}
		}
		if quiet && op.settled == never && !op.open {
			op.settled = c.now
		}
	})
}

func (c *checker) answered(answers Answers, began int, fromJournal bool) {
	for key := range simKeys {
		value := int64(absent)
		if answer := answers[partitionOf(key)]; answer.Found {
			value = answer.Offset
		}
		if !c.allows(key, value, began, fromJournal) {
			c.violate("a fetch begun at step %d gives offset %d as %d", began, key, value)
		}
	}
}

func (c *checker) allows(key int, value int64, readBegan int, fromJournal bool) bool {
	operations := c.operations[key]
	for i, op := range operations {
		hidden := slices.ContainsFunc(operations[i+1:], func(later *operation) bool {
			if later.edit {
				return later.acknowledged < readBegan && !fromJournal && op.settled < later.began
			}
			return later.acknowledged < readBegan
		})
		if op.value == value && !op.aborted && !hidden {
			return true
		}
	}
	return false
}
