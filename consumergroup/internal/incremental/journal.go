package incremental

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// A Store is cut at these sizes. One member's records always share a Store, and if they are larger
	// they have it to themselves.
	maxBatchEntries = 512
	maxBatchBytes   = 128 << 10
	// maxQueuedEntries bounds the changes that wait for the journal. Only removals can pass it.
	maxQueuedEntries = 2 * maxMembers
	retryDelay       = 200 * time.Millisecond
)

// Seq numbers a group's changes, from 1. They are replicated in that order.
type Seq uint64

// Header is the record of the group as a whole.
type Header struct {
	Incarnation uint64
	Epoch       int32
	// EmptySince is zero if the group has members.
	EmptySince time.Time
}

// Key names one of a member's two records.
type Key struct {
	Incarnation, Serial uint64
	// Profile is true for the record of its profile, and false for that of its progress.
	Profile bool
}

// Record is one record of a member. A nil Value deletes it.
type Record struct {
	Key   Key
	Value []byte
}

// Store is one batch for the journal.
type Store struct {
	Header  *Header // nil if it has not changed
	Records []Record
}

// Outcome says how a Store ended.
type Outcome int8

// The outcomes. A Store that Failed may be in the journal all the same.
const (
	Replicated Outcome = iota
	Failed
	TooLarge
)

// entry says that a member, or the header, has changed. It is encoded only when its turn comes, so
// later changes share it until then.
type entry struct {
	seq      Seq
	member   *member // nil for the header
	released []Partition
}

// journal is the queue of a group's changes. One Store at a time carries its first entries, until it
// succeeds.
type journal struct {
	queue            []*entry
	last, replicated Seq
	// header is the header's last entry, and founded its first. Until that is replicated a new
	// coordinator would not find the group.
	header, founded Seq
	// storing is the number of entries in the Store under way.
	storing, batchEntries int
	retryAt               time.Time
}

// open returns the entry numbered seq if it can still take changes, or else a new one.
func (j *journal) open(seq Seq, m *member) *entry {
	if seq > j.replicated+Seq(j.storing) {
		return j.queue[seq-j.replicated-1]
	}
	j.last++
	j.queue = append(j.queue, &entry{seq: j.last, member: m})
	return j.queue[len(j.queue)-1]
}

func (g *Group) touch(m *member) *entry {
	e := g.journal.open(m.seq, m)
	m.seq = e.seq
	return e
}

func (g *Group) touchProfile(m *member) {
	m.profileSeq, g.out.MembersChanged = g.touch(m).seq, true
}

func (g *Group) touchHeader() {
	j := &g.journal
	j.header = j.open(j.header, nil).seq
	j.founded = cmp.Or(j.founded, j.header)
}

// seqFor returns what must be replicated before m is told of its state.
func (g *Group) seqFor(m *member) Seq { return max(m.seq, g.journal.founded) }

func (g *Group) backlogged() bool { return len(g.journal.queue) >= maxQueuedEntries }

// Replicated returns the last change that is known to be replicated.
func (g *Group) Replicated() Seq { return g.journal.replicated }

// Founded reports whether the journal holds the group, and no longer what it was converted from.
func (g *Group) Founded() bool {
	return g.journal.founded != 0 && g.journal.replicated >= g.journal.founded
}

func (g *Group) nextStore(now time.Time) *Store {
	j := &g.journal
	if j.storing > 0 || len(j.queue) == 0 || now.Before(j.retryAt) {
		return nil
	}
	j.retryAt = time.Time{}
	store, bytes := &Store{}, 0
	for _, e := range j.queue[:min(len(j.queue), j.batchEntries)] {
		if e.member == nil {
			store.Header = &Header{Incarnation: g.incarnation, Epoch: g.epoch}
			if g.Empty() {
				store.Header.EmptySince = g.emptySince
			}
		} else {
			records := g.records(e.member)
			for _, r := range records {
				bytes += len(r.Value)
			}
			if bytes > maxBatchBytes && j.storing > 0 {
				break
			}
			store.Records = append(store.Records, records...)
		}
		j.storing++
	}
	return store
}

func (g *Group) keys(m *member) (progress, profile Key) {
	return Key{g.incarnation, m.serial, false}, Key{g.incarnation, m.serial, true}
}

func (g *Group) records(m *member) []Record {
	progress, profile := g.keys(m)
	switch {
	case m.removed:
		return []Record{{Key: progress}, {Key: profile}}
	case m.profileSeq > g.journal.replicated:
		return []Record{{progress, m.progress.encode()}, {profile, m.profile.encode()}}
	}
	return []Record{{progress, m.progress.encode()}}
}

// Stored reports the outcome of the last Store. One that did not succeed is made again. A member whose
// records alone are TooLarge is removed, and Stored returns the Seq that its request waits for.
func (g *Group) Stored(now time.Time, outcome Outcome) (rejected Seq) {
	j := &g.journal
	entries := j.queue[:j.storing]
	j.storing = 0
	switch m := entries[0].member; {
	case outcome == Replicated:
		for _, e := range entries {
			for _, p := range e.released {
				if g.holds[p].releasedBy == e.seq {
					delete(g.holds, p)
				}
			}
		}
		j.replicated += Seq(len(entries))
		j.queue = slices.Delete(j.queue, 0, len(entries))
	case outcome == TooLarge && len(entries) > 1:
		j.batchEntries = len(entries) / 2
	case outcome == TooLarge && m != nil && !m.removed:
		rejected = m.seq
		g.evict(now, m, "member's subscription and assignment are too large for the journal")
	default:
		j.retryAt = now.Add(retryDelay)
	}
	return rejected
}

// Keys lists the member records that the journal may hold, for the caller to delete once the group is gone.
func (g *Group) Keys() (keys []Key) {
	members := slices.Clone(g.members)
	for _, e := range g.journal.queue {
		if e.member != nil && e.member.removed {
			members = append(members, e.member)
		}
	}
	for _, m := range members {
		progress, profile := g.keys(m)
		keys = append(keys, progress, profile)
	}
	return keys
}

// Restore rebuilds a group from its header and the member records of that incarnation. Every member
// keeps its epoch and partitions and starts a fresh session, so none notices that its coordinator
// changed. It does not use env.Catalog.
//
// A member whose records cannot be read is left out, and the error says why.
func Restore(env Env, header Header, records map[Key][]byte) (g *Group, err error) {
	g = New(cmp.Or(header.EmptySince, env.Now), header.Incarnation)
	g.epoch, g.targetGuessed = header.Epoch, true
	g.journal.last, g.journal.replicated, g.journal.founded = 1, 1, 1
	serials := map[uint64]bool{}
	for key := range records {
		serials[key.Serial] = true
	}
	for _, serial := range slices.Sorted(maps.Keys(serials)) {
		m := &member{serial: serial}
		g.lastSerial = serial
		progress, profile := g.keys(m)
		unreadable := cmp.Or(m.progress.decode(records[progress]), m.profile.decode(records[profile], g))
		if unreadable != nil {
			err = fmt.Errorf("member record %d: %w", serial, unreadable)
		}
		// Two members share an id if the journal ends between the removal of one and the renaming of the other.
		if unreadable != nil || g.byID[m.id] != nil || m.instanceID != nil && g.static[*m.instanceID] != nil {
			m.removed = true
			g.touch(m)
			continue
		}
		g.insert(env, m)
		if len(m.revoking) > 0 {
			g.expectProgress(env.Now, m)
		}
		g.epoch = max(g.epoch, m.epoch)
	}
	g.targetEpoch = g.epoch
	if g.Empty() == header.EmptySince.IsZero() {
		g.touchHeader()
	}
	return g, err
}
