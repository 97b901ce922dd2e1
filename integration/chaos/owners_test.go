package main

import "testing"

func TestTwoOwnersAreNoticed(t *testing.T) {
	o := &owners{newest: map[int32]claim{}}
	first, second := claim{"a", 3}, claim{"b", 4}
	if o.grant(0, first) != nil || o.superseded(map[int32]claim{0: first}) != nil {
		t.Error("a lone owner is refused")
	}
	if o.grant(0, claim{"b", 3}) == nil {
		t.Error("two owners in one epoch pass")
	}
	if o.grant(0, second) != nil || o.grant(0, claim{"slow", 2}) != nil || o.superseded(map[int32]claim{0: second}) != nil {
		t.Error("a hand-over, or a slow reply, is refused")
	}
	if o.superseded(map[int32]claim{0: first}) == nil {
		t.Error("the first owner may still commit")
	}
}
