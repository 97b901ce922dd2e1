package compat

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func alterCredentials(s *side) {
	type upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	type deletion = kmsg.AlterUserSCRAMCredentialsRequestDeletion
	set := func(name string, mechanism int8, iterations int32) upsertion {
		return upsertion{Name: name, Mechanism: mechanism, Iterations: iterations, Salt: []byte("salt"), SaltedPassword: bytes.Repeat([]byte{7}, 32*max(1, int(mechanism)))}
	}
	alter := func(label string, deletions []deletion, upsertions ...upsertion) {
		s.latest(label, &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: deletions, Upsertions: upsertions})
		s.latest("after "+label, &kmsg.DescribeUserSCRAMCredentialsRequest{})
	}
	s.each("with no login to make", &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
	s.each("with no login to make", &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("x")})

	const odd = "CN=a b*~+/é"
	alter("nothing", nil)
	alter("creating", nil, set("ann", 1, 4096), set("ann", 2, 16384), set(odd, 1, 5000), set("<default>", 1, 4096))
	alter("refusals", nil, set("", 1, 4096), set("few", 1, 4095), set("many", 2, 16385), set("unknown", 0, 4096),
		set("twice", 1, 4096), set("twice", 1, 4096), set("half", 1, 4096), set("half", 2, 1))
	alter("deleting what is not there", []deletion{{Name: "nobody", Mechanism: 1}, {Name: odd, Mechanism: 2}}, set(odd, 1, 6000))
	alter("deleting and setting one", []deletion{{Name: "ann", Mechanism: 1}}, set("ann", 1, 4096))
	alter("deleting", []deletion{{Name: "ann", Mechanism: 1}})
	s.latest("by name", &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "ann"}, {Name: odd}, {Name: "few"}}})
}
