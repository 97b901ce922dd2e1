package compact

import (
	"crypto/sha256"
	"encoding/binary"
)

// slot holds 128 bits of a key's SHA-256, so that not even a chosen key can
// pass for another, and its offset plus one. The zero slot is free.
type slot struct {
	high, low uint64
	next      int64
}

const (
	slotSize   = 24
	firstSlots = 1 << 10
)

// KeyMap remembers the newest offset of each key, in bounded memory.
type KeyMap struct {
	slots          []slot
	used, maxSlots int
}

// NewKeyMap returns a map that grows to at most that many bytes, plus a quarter while growing.
func NewKeyMap(maxBytes int64) *KeyMap {
	maxSlots := int(max(maxBytes/slotSize, 4))
	size := maxSlots
	for size/4 >= firstSlots {
		size /= 4
	}
	return &KeyMap{slots: make([]slot, size), maxSlots: maxSlots}
}

func digest(key []byte) slot {
	sum := sha256.Sum256(key)
	return slot{high: binary.LittleEndian.Uint64(sum[:]), low: binary.LittleEndian.Uint64(sum[8:])}
}

func (m *KeyMap) find(key slot) *slot {
	for i := int(key.high % uint64(len(m.slots))); ; i++ {
		if i == len(m.slots) {
			i = 0
		}
		if s := &m.slots[i]; s.next == 0 || s.high == key.high && s.low == key.low {
			return s
		}
	}
}

// Put records a key's offset. It returns false if there is no room for the key.
func (m *KeyMap) Put(key []byte, offset int64) bool {
	entry := digest(key)
	s := m.find(entry)
	if s.next == 0 {
		if m.used >= len(m.slots)*9/10 {
			if !m.grow() {
				return false
			}
			s = m.find(entry)
		}
		m.used++
	}
	entry.next = offset + 1
	*s = entry
	return true
}

func (m *KeyMap) grow() bool {
	old := m.slots
	if len(old)*4 > m.maxSlots {
		return false
	}
	m.slots = make([]slot, len(old)*4)
	for _, s := range old {
		if s.next != 0 {
			*m.find(s) = s
		}
	}
	return true
}

// Newest returns the key's offset, or -1.
func (m *KeyMap) Newest(key []byte) int64 { return m.find(digest(key)).next - 1 }
