package server

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/mechanism"
)

const secret = "open sesame, and quickly"

// knocking is a mechanism of two steps.
type knocking struct{ knocked bool }

func (k *knocking) Step(_ context.Context, message []byte) ([]byte, mechanism.Identity, error) {
	switch {
	case !k.knocked && string(message) == "knock":
		k.knocked = true
		return []byte("who"), mechanism.Identity{}, nil
	case k.knocked && string(message) == secret:
		return nil, mechanism.Identity{User: "ali"}, nil
	}
	return nil, mechanism.Identity{}, errors.New("no")
}

func guardOf(lifetime time.Duration) func() *Security {
	return func() *Security {
		return &Security{MaxLoginBytes: 1 << 20, Mechanisms: []Mechanism{{"KNOCK", func() mechanism.Exchange { return new(knocking) }, lifetime}}}
	}
}

func handshakeOf(version int16) kmsg.Request {
	return &kmsg.SASLHandshakeRequest{Version: version, Mechanism: "KNOCK"}
}

func answerOf(text string) kmsg.Request {
	return &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(text)}
}

// startKnocking serves Metadata, and tells who asked.
func startKnocking(t *testing.T, adjust func(*Server)) (rig, chan string) {
	principals := make(chan string, 1)
	return startGuarded(t, guardOf(0), adjust, route(kmsg.SASLHandshake, echo), route(kmsg.SASLAuthenticate, echo), route(kmsg.Metadata, func(call *Call) Reply {
		principals <- call.Principal
		return echo(call)
	})), principals
}

func TestALoginNamesThePrincipalInEitherFraming(t *testing.T) {
	r, principals := startKnocking(t, nil)
	wrapped := r.dial()
	r.send(wrapped, handshakeOf(1), answerOf("knock"), answerOf(secret), new(kmsg.MetadataRequest))
	if got := <-principals; got != "User:ali" {
		t.Errorf("the principal is %s", got)
	}

	bare := r.dial()
	r.send(bare, handshakeOf(0))
	r.receive(bare, 0)
	for _, step := range [][2]string{{"knock", "\x00\x00\x00\x03who"}, {secret, "\x00\x00\x00\x00"}} {
		_, _ = bare.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(step[0]))), step[0]...))
		got := make([]byte, len(step[1]))
		if _, err := io.ReadFull(bare, got); err != nil || string(got) != step[1] {
			t.Fatalf("%q, %v", got, err)
		}
	}
	r.send(bare, new(kmsg.MetadataRequest))
	if got := <-principals; got != "User:ali" {
		t.Errorf("the principal is %s", got)
	}
}

func TestAFailedLoginIsAnsweredAndEndsTheConnection(t *testing.T) {
	r, principals := startKnocking(t, nil)
	for code, requests := range map[byte][]kmsg.Request{
		33: {&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "GSSAPI"}},
		58: {handshakeOf(1), answerOf("knock"), answerOf("guess")},
	} {
		conn := r.dial()
		r.send(conn, append(requests, answerOf(secret), new(kmsg.MetadataRequest))...)
		var last []byte
		for i := range requests {
			last = r.receive(conn, i)
		}
		if !bytes.HasPrefix(last, []byte{0, code}) {
			t.Errorf("want error %d, got % x", code, last)
		}
		r.wantClosed(conn)
	}
	large := r.dial()
	r.send(large, handshakeOf(1), answerOf(string(make([]byte, maxLoginBytes))))
	r.receive(large, 0)
	r.wantClosed(large)
	if stats := r.server.Stats(); len(principals) > 0 || stats.FailedLogins != 3 {
		t.Errorf("%d requests served, %+v", len(principals), stats)
	}
}

func TestOnlyAConnectionThatHasNotLoggedInRunsOutOfTime(t *testing.T) {
	r, _ := startKnocking(t, func(s *Server) { s.loginTimeout = time.Second })
	member := r.dial()
	r.send(member, handshakeOf(1), answerOf("knock"), answerOf(secret))
	for i := range 3 {
		r.receive(member, i)
	}
	silent, slow := r.dial(), r.dial()
	r.send(slow, handshakeOf(1))
	r.receive(slow, 0)
	for _, conn := range []net.Conn{silent, slow} {
		r.wantClosed(conn)
	}
	r.send(member, new(kmsg.MetadataRequest))
	r.receive(member, 0)
}
