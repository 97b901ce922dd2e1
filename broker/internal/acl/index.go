package acl

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator"
)

// The wildcards.
const (
	anyName      = "*"
	anyHost      = "*"
	anyPrincipal = "User:*"
)

const everything int32 = -1

// verdict holds a bit for each operation that ACLs allow, and for each that they deny.
type verdict struct{ allowed, denied int32 }

func (v verdict) and(other verdict) verdict {
	return verdict{v.allowed | other.allowed, v.denied | other.denied}
}

// implied adds Describe and DescribeConfigs where the allowed operations imply them. Denials imply nothing.
func (v verdict) implied() int32 {
	allowed := v.allowed
	if allowed&(1<<Read|1<<Write|1<<Delete|1<<Alter) != 0 {
		allowed |= 1 << Describe
	}
	if allowed&(1<<AlterConfigs) != 0 {
		allowed |= 1 << DescribeConfigs
	}
	return allowed
}

type rule struct {
	principal, host string
	verdict
}

// ruleSet is the ACLs of one znode.
type ruleSet struct {
	acls  []coordinator.ACL
	rules []rule // by principal
}

func newRuleSet(change coordinator.ResourceACLs) *ruleSet {
	set := &ruleSet{acls: change.ACLs}
	if change.Malformed != nil {
		set.rules = []rule{{anyPrincipal, anyHost, verdict{denied: everything}}}
	}
	for _, a := range change.ACLs {
		r, bits := rule{principal: a.Principal, host: a.Host}, int32(1)<<a.Operation
		if a.Operation == kmsg.ACLOperationAll {
			bits = everything
		}
		if a.Permission == kmsg.ACLPermissionTypeAllow {
			r.allowed = bits
		} else {
			r.denied = bits
		}
		// Java spells out the zeros of an IPv6 address, and Go does not.
		if address, err := netip.ParseAddr(a.Host); err == nil {
			r.host = address.Unmap().String()
		}
		set.rules = append(set.rules, r)
	}
	slices.SortFunc(set.rules, func(a, b rule) int { return strings.Compare(a.principal, b.principal) })
	return set
}

func (s *ruleSet) verdict(principal, host string) (v verdict) {
	for _, who := range [...]string{principal, anyPrincipal} {
		i, _ := slices.BinarySearchFunc(s.rules, who, func(r rule, who string) int { return strings.Compare(r.principal, who) })
		for ; i < len(s.rules) && s.rules[i].principal == who; i++ {
			if r := &s.rules[i]; r.host == anyHost || r.host == host {
				v = v.and(r.verdict)
			}
		}
	}
	return v
}

// index is all ACLs at one moment. It never changes.
type index struct {
	sets map[coordinator.ACLResource]*ruleSet
	// prefixLengths holds, by resource type and in order, the only lengths worth looking up.
	prefixLengths [kmsg.ACLResourceTypeUser + 1][]int
}

func (x *index) with(changes []coordinator.ResourceACLs) *index {
	next := &index{sets: make(map[coordinator.ACLResource]*ruleSet, len(x.sets))}
	maps.Copy(next.sets, x.sets)
	for _, change := range changes {
		if set := newRuleSet(change); len(set.rules) > 0 {
			next.sets[change.Resource] = set
		} else {
			delete(next.sets, change.Resource)
		}
	}
	for resource := range next.sets {
		lengths := &next.prefixLengths[resource.Type]
		if at, known := slices.BinarySearch(*lengths, len(resource.Name)); resource.Prefixed && !known {
			*lengths = slices.Insert(*lengths, at, len(resource.Name))
		}
	}
	return next
}

// verdict also reports whether any ACL, whomever it is for, covers the resource.
func (x *index) verdict(resource Resource, principal, host string) (v verdict, found bool) {
	v, found = x.prefixVerdict(resource, principal, host)
	for _, name := range [...]string{resource.Name, anyName} {
		if set := x.sets[coordinator.ACLResource{Type: resource.Type, Name: name}]; set != nil {
			v, found = v.and(set.verdict(principal, host)), true
		}
	}
	return v, found
}

func (x *index) prefixVerdict(resource Resource, principal, host string) (v verdict, found bool) {
	for _, n := range x.prefixLengths[resource.Type] {
		if n > len(resource.Name) {
			break
		}
		if set := x.sets[coordinator.ACLResource{Type: resource.Type, Name: resource.Name[:n], Prefixed: true}]; set != nil {
			v, found = v.and(set.verdict(principal, host)), true
		}
	}
	return v, found
}
