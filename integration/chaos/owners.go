package main

import (
	"fmt"
	"sync"
)

// owners checks that a group of KIP-848 never has two owners for a partition.
//
// Two members may both believe that they own one: a member that is cut off does not hear that it has been
// removed. So the check goes by what coordinators grant, and needs no clock. A member's claim is the member
// epoch in which it was given the partition. No two members may have the same claim. And once a higher claim
// has been granted, the holder of a lower one must have let go or been removed, so none of its commits
// may succeed any more.
type owners struct {
	mu sync.Mutex
	// newest has each partition's highest claim.
	newest    map[int32]claim
	handovers int
}

type claim struct {
	member string
	epoch  int32
}

func (o *owners) grant(partition int32, c claim) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch newest, owned := o.newest[partition]; {
	case owned && newest.epoch == c.epoch && newest.member != c.member:
		return fmt.Errorf("partition %d was given to both %s and %s in epoch %d", partition, newest.member, c.member, c.epoch)
	case owned && newest.epoch >= c.epoch: // the reply was slow
	default:
		if o.newest[partition] = c; owned && newest.member != c.member {
			o.handovers++
		}
	}
	return nil
}

// superseded says which of a member's claims has been overtaken, or is nil. It is for just before a commit.
func (o *owners) superseded(claims map[int32]claim) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for partition, c := range claims {
		if newest := o.newest[partition]; newest.member != c.member && newest.epoch > c.epoch {
			return fmt.Errorf("%s has held partition %d since epoch %d, and %s was given it in epoch %d", c.member, partition, c.epoch, newest.member, newest.epoch)
		}
	}
	return nil
}

func (o *owners) handedOver() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.handovers
}
