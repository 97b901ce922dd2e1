package server

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// answered returns a connection that has had a reply.
func (r rig) answered() net.Conn {
	r.Helper()
	conn := r.dial()
	r.send(conn, new(kmsg.MetadataRequest))
	r.receive(conn, 0)
	return conn
}

func (r rig) at(port int, err error) rig {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
	r.address = fmt.Sprint("127.0.0.1:", port)
	return r
}

func TestAListenerIsAddedMovedAndRemovedBesideAnother(t *testing.T) {
	r := start(t, nil, route(kmsg.Metadata, echo))
	bystander := r.answered()
	added := r.at(r.server.Listen(Listener{Name: "ADDED", Host: "127.0.0.1"}))
	early := added.answered()

	port := early.RemoteAddr().(*net.TCPAddr).Port
	if _, err := r.server.Move("ADDED", "::1::", port); err == nil {
		t.Fatal("it moved to what is no address")
	}
	added.answered()
	moved := r.at(r.server.Move("ADDED", "127.0.0.1", 0))
	late := moved.answered()
	r.send(early, new(kmsg.MetadataRequest))
	r.receive(early, 0)

	r.server.Unlisten("ADDED")
	r.wantClosed(early)
	r.wantClosed(late)
	r.send(bystander, new(kmsg.MetadataRequest))
	r.receive(bystander, 0)
}

func TestOnlyAListenerBesideAnotherIsProtected(t *testing.T) {
	a, full := newAdmission(), quotasOf(Quota{0, Unlimited}, unlimited, unlimited)
	a.removed = map[string]bool{}
	if _, err := a.add(time.Now(), clients, here, quotasOf(unlimited, unlimited, unlimited)); err != nil {
		t.Fatal(err)
	}
	a.removeListener(clients.Name)
	if _, err := a.add(time.Now(), brokers, here, full); err == nil {
		t.Error("the only listener is exempt from max.connections")
	}
	a.remove(clients.Name, here)
	if len(a.listeners) != 1 || len(a.removed) != 0 {
		t.Errorf("a removed listener is still counted: %v, %v", a.listeners, a.removed)
	}
	a.addListener(clients.Name)
	if _, err := a.add(time.Now(), brokers, here, full); err != nil {
		t.Error(err)
	}
}
