package acl

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator"
)

// stored is a ZooKeeper that never changes. How ACLs combine is compared with Kafka in integration/compat.
type stored struct {
	ZooKeeper
	acls []coordinator.ResourceACLs
}

func (s stored) WatchACLs(_ context.Context, apply func([]coordinator.ResourceACLs)) (coordinator.CatchUp, error) {
	apply(s.acls)
	return nil, nil
}

func open(t *testing.T, options Options, acls ...coordinator.ResourceACLs) *Authorizer {
	options.ZooKeeper = stored{acls: acls}
	a, err := Open(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

// writing lets alice write to a topic, or to a prefix if the name ends in "-".
func writing(name, host string) coordinator.ResourceACLs {
	return coordinator.ResourceACLs{
		Resource: coordinator.ACLResource{Type: kmsg.ACLResourceTypeTopic, Name: name, Prefixed: strings.HasSuffix(name, "-")},
		ACLs:     []coordinator.ACL{{Principal: "User:alice", Host: host, Operation: Write, Permission: kmsg.ACLPermissionTypeAllow}},
	}
}

func TestWhatNoACLCoversCanBeOpenToAll(t *testing.T) {
	malformed := writing("broken", "*")
	malformed.ACLs, malformed.Malformed = nil, errors.New("no JSON")
	a := open(t, Options{AllowIfNoACL: true, SuperUsers: " User:root ; User:CN=a,O=b;"}, writing("orders", "*"), writing("team-", "*"), malformed)
	for principal, want := range map[string]string{
		"User:bob": "other team", "User:": "other team", "": "other team", "User:alice": "orders other team team-a",
		"User:root": "broken orders other team team-a", "User:CN=a,O=b": "broken orders other team team-a",
	} {
		var got []string
		for _, topic := range []string{"broken", "orders", "other", "team", "team-a"} {
			if a.Caller(principal, "::1", kmsg.Produce).May(Write, Topic(topic)) {
				got = append(got, topic)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q may write to %v, want %s", principal, got, want)
		}
	}
}

func TestAnAddressMatchesInJavasSpelling(t *testing.T) {
	a := open(t, Options{}, writing("orders", "0:0:0:0:0:0:0:1"))
	for host, want := range map[string]bool{"::1": true, "::2": false, "127.0.0.1": false} {
		if a.Caller("User:alice", host, kmsg.Produce).May(Write, Topic("orders")) != want {
			t.Errorf("from %s: want %v", host, want)
		}
	}
}

func TestAllowingAllocatesNothing(t *testing.T) {
	a := open(t, Options{SuperUsers: "User:root"}, writing("orders", "*"), writing("team-", "*"))
	allowed := false
	if n := testing.AllocsPerRun(100, func() { allowed = a.Caller("User:alice", "::1", kmsg.Produce).May(Write, Topic("team-a")) }); n > 0 || !allowed {
		t.Errorf("%v allocations, allowed %v", n, allowed)
	}
}

func TestOneClientsDenialsCannotFloodTheLogOrHideAnothers(t *testing.T) {
	var log bytes.Buffer
	a := open(t, Options{Logger: zerolog.New(&log)})
	a.denials.shouldLog(denial{})
	a.denials.began = time.Now().Add(time.Hour) // the period cannot end
	for i := range 5000 {
		a.Caller("User:noisy", "::1", kmsg.Produce).May(Write, Topic(fmt.Sprint(i/2, strings.Repeat("x", 1000))))
	}
	bob := a.Caller("User:bob", "192.0.2.1", kmsg.Fetch)
	bob.Could(Write, Topic("orders"))
	bob.May(Read, Topic("orders"))
	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	const want = `{"level":"warn","principal":"User:bob","client":"192.0.2.1","request":"Fetch","operation":"READ",` +
		`"resource_type":"TOPIC","resource":"orders","unlogged":4801,"message":"denied by the ACLs"}`
	if len(lines) != maxDenialsPerPrincipal+1 || len(lines[0]) > 600 || lines[len(lines)-1] != want {
		t.Errorf("%d lines, the first of %d bytes, the last %s", len(lines), len(lines[0]), lines[len(lines)-1])
	}
}
