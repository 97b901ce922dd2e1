package kerberos

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/rs/zerolog"
	"go.uber.org/goleak"
	"golang.org/x/crypto/cryptobyte"

	"github.com/klamm/klamm/coordinator/trouble"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// faultyKDC answers every request over TCP with those bytes, or with nil not at all.
func faultyKDC(t *testing.T, answer []byte) (address string, requests *atomic.Int32) {
	listener, requests := must(net.Listen("tcp", "127.0.0.1:0")), new(atomic.Int32)
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			requests.Add(1)
			serving.Go(func() {
				defer conn.Close()
				_, _ = conn.Write(answer)
				_, _ = io.Copy(io.Discard, conn)
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	return listener.Addr().String(), requests
}

func refusalOf(code int32, clock time.Duration) []byte {
	refusal := messages.NewKRBError(broker.PrincipalName, broker.realm, code, "")
	refusal.STime = refusal.STime.Add(clock)
	encoded := must(refusal.Marshal())
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(encoded))), encoded...)
}

func testInitiator(t *testing.T, kdcs ...string) (*Initiator, *trouble.Board) {
	board := new(trouble.Board)
	o := testOptions(t, "udp_preference_limit=1\n[realms]\nEXAMPLE.COM={\nkdc="+strings.Join(kdcs, " ")+"\n}", testKey(aes256, 1))
	i := must(NewInitiator(o, board.For("test"), zerolog.Nop()))
	i.dns = fakeDNS{}
	t.Cleanup(i.Stop)
	return i, board
}

var brokerTarget = Target{Service: "kafka", Host: "one.example.com"}

func TestTroubleWithAKDCIsNamed(t *testing.T) {
	for want, answer := range map[string][]byte{
		"clock-skew: the KDC of EXAMPLE.COM: its clock is 1h":   refusalOf(errorcode.KRB_AP_ERR_SKEW, time.Hour+30*time.Minute),
		"login-refused: the KDC of EXAMPLE.COM: logging in as":  refusalOf(errorcode.KDC_ERR_C_PRINCIPAL_UNKNOWN, 0),
		"KDC_ERR_SVC_UNAVAILABLE":                               refusalOf(errorcode.KDC_ERR_SVC_UNAVAILABLE, 0),
		"announces a reply of 1213486160 bytes":                 []byte("HTTP/1.1 400 Bad Request"),
		"login-service-away: the KDC of EXAMPLE.COM: tcp 127.0": {0, 0, 0, 1, 0},
	} {
		address, _ := faultyKDC(t, answer)
		i, board := testInitiator(t, address)
		if _, _, err := i.Begin(t.Context(), brokerTarget); err == nil || !strings.Contains(standing(board), want) {
			t.Errorf("want %q, got %v and %q", want, err, standing(board))
		}
	}
}

func TestASilentKDCIsPassedOver(t *testing.T) {
	silent, _ := faultyKDC(t, nil)
	unavailable, _ := faultyKDC(t, refusalOf(errorcode.KDC_ERR_SVC_UNAVAILABLE, 0))
	last, _ := faultyKDC(t, refusalOf(errorcode.KDC_ERR_CLIENT_REVOKED, 0))
	i, _ := testInitiator(t, silent, unavailable, last)
	wantError(t, i.Check(t.Context()), "KDC_ERR_CLIENT_REVOKED")
}

func TestALoginWithAValidTicketDoesNotWaitForTheKDC(t *testing.T) {
	silent, _ := faultyKDC(t, nil)
	i, _ := testInitiator(t, silent)
	s := i.slotFor(brokerTarget)
	s.ticket = newVisit(testKey(aes256, 1)).held() // which is due, since renewAt is zero
	ctx, cancel := context.WithCancel(t.Context())
	var stranger sync.WaitGroup
	stranger.Go(func() {
		_, _, err := i.Begin(ctx, Target{Service: "kafka", Host: "two.example.com"})
		wantError(t, err, "has not answered in time")
	})
	began := time.Now()
	if _, _, err := i.Begin(t.Context(), brokerTarget); err != nil || time.Since(began) >= ticketWait {
		t.Errorf("after %v: %v", time.Since(began), err)
	}
	cancel()
	stranger.Wait()
}

// holdTickets gives an Initiator all that it needs for an hour.
func holdTickets(i *Initiator) *slot {
	s, later := i.slotFor(brokerTarget), time.Now().Add(time.Hour)
	i.tgt.ticket, i.tgt.renewAt = grantingTicket(time.Hour), later
	s.ticket, s.from, s.renewAt = newVisit(testKey(aes256, 1)).held(), i.tgt.ticket, later
	return s
}

func TestAKDCThatIsAwayIsNamedBeforeATicketIsDue(t *testing.T) {
	address, requests := faultyKDC(t, refusalOf(errorcode.KDC_ERR_SVC_UNAVAILABLE, 0))
	i, board := testInitiator(t, address)
	holdTickets(i)
	for range 2 {
		i.Maintain()
		i.fetching.Wait()
	}
	if got := standing(board); !strings.HasPrefix(got, "login-service-away: the KDC") || requests.Load() != 1 {
		t.Errorf("after %d requests it reports %q", requests.Load(), got)
	}
}

func TestOnlyARefusedServiceIsNamedAsOne(t *testing.T) {
	for code, want := range map[int32]string{
		errorcode.KDC_ERR_S_PRINCIPAL_UNKNOWN: "login-refused: the Kerberos service kafka/one.example.com",
		errorcode.KRB_AP_ERR_TKT_EXPIRED:      "", // by the KDC's clock, of which the next login tells
	} {
		address, _ := faultyKDC(t, refusalOf(code, 0))
		i, board := testInitiator(t, address)
		holdTickets(i).ticket = nil
		_, _, err := i.Begin(t.Context(), brokerTarget)
		if got := standing(board); !hasCode(err, code) || !strings.HasPrefix(got, want) || (got == "") != (want == "") {
			t.Errorf("with %v it reports %q", err, got)
		}
	}
}

func TestARefusedKeytabIsNotTriedAgainUntilItChanges(t *testing.T) {
	address, requests := faultyKDC(t, refusalOf(errorcode.KDC_ERR_PREAUTH_FAILED, 0))
	i, _ := testInitiator(t, address)
	for version := range uint32(2) {
		for range 3 {
			_, err := i.login.fetch(t.Context(), i.kdc(), nil)
			wantError(t, err, fmt.Sprint("whose newest key has version ", version+1))
		}
		if got := requests.Load(); got != int32(version+1) {
			t.Errorf("the KDC was asked %d times", got)
		}
		replace(t, i.options.Keytab, encodeKeytab(broker, testKey(aes256, version+2)))
	}
}

func encodeTicketCache(version uint16, owner name, tickets ...*ticket) []byte {
	b := cryptobyte.NewBuilder(binary.BigEndian.AppendUint16(nil, version))
	counted := func(data []byte) { b.AddUint32LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(data) }) }
	addName := func(n name) {
		b.AddUint64(uint64(len(n.NameString)))
		for _, part := range append([]string{n.realm}, n.NameString...) {
			counted([]byte(part))
		}
	}
	if version == 0x504 {
		b.AddUint16(0)
	}
	addName(owner)
	for _, t := range tickets {
		addName(t.client)
		addName(t.server)
		if b.AddUint16(uint16(t.key.KeyType)); version == 0x503 {
			b.AddUint16(uint16(t.key.KeyType))
		}
		counted(t.key.KeyValue)
		b.AddUint64(0)
		b.AddUint32(uint32(t.end.Unix()))
		b.AddBytes(make([]byte, 4+5+4+4))
		counted(must(t.sealed.Marshal()))
		counted(nil)
	}
	return b.BytesOrPanic()
}

func grantingTicket(left time.Duration) *ticket {
	v := newVisit(testKey(aes256, 1))
	v.service, v.ticket.EndTime = ticketGranter(alice.realm, alice.realm), time.Now().UTC().Add(left)
	return v.held()
}

func TestFaultsOfATicketCacheAreNamed(t *testing.T) {
	valid, expired, other := grantingTicket(time.Hour), grantingTicket(-time.Hour), newVisit(testKey(aes256, 1)).held()
	whole := encodeTicketCache(0x504, alice, expired, valid, other)
	for _, c := range []struct {
		file            []byte
		principal, want string
	}{
		{whole, "alice", ""},
		{whole[:len(whole)-10], "", ""},
		{encodeTicketCache(0x503, alice, valid), "", ""},
		{whole, "bob", `not of "bob@EXAMPLE.COM"`},
		{encodeTicketCache(0x504, alice, expired), "", "expired at"},
		{encodeTicketCache(0x504, alice, other), "", "no ticket-granting ticket"},
		{nil, "", "not a ticket cache"},
	} {
		o := Options{ConfigFiles: testOptions(t, "").ConfigFiles, UseTicketCache: true, Principal: c.principal}
		o.TicketCache = "FILE:" + replace(t, filepath.Join(t.TempDir(), "cache"), c.file)
		i, err := NewInitiator(o, trouble.Reporter{}, zerolog.Nop())
		if err == nil {
			err = i.Check(t.Context())
		}
		wantError(t, err, c.want)
	}
	_, err := ticketCachePath(Options{TicketCache: "KEYRING:persistent:0"}, nil)
	wantError(t, err, "of type KEYRING")
}
