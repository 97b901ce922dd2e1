package kerberos

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

func TestEveryEnctypeLogsIn(t *testing.T) {
	for _, e := range enctypes {
		k := testKey(e.id, 1)
		a, _ := testAcceptor(t, "allow_weak_crypto=true", k)
		v := newVisit(k)
		if user, err := play(a, v.first(), v.last()); user != "alice" {
			t.Errorf("%s: %q, %v", e.names[0], user, err)
		}
		if user, sent, err := converse(a, v.held()); user != "alice" || len(sent) != 3 {
			t.Errorf("%s, mutual: %q after %d messages, %v", e.names[0], user, len(sent), err)
		}
	}
}

func TestTicketsAndAuthenticatorsAreChecked(t *testing.T) {
	k, rc4, ago := testKey(aes256, 3), testKey(etypeID.RC4_HMAC, 3), func(d time.Duration) time.Time { return time.Now().UTC().Add(-d) }
	for i, c := range []struct {
		change        func(*visit)
		want, reports string
	}{
		{change: func(v *visit) { v.service = newName(3, "EXAMPLE.COM", "KAFKA", "alias") }},
		{change: func(v *visit) { v.serviceKey.version = 77 }},
		{change: func(v *visit) { v.ticket.EndTime, v.proof.CTime = ago(4*time.Minute), ago(4*time.Minute) }},
		{change: func(v *visit) { v.ticket.Flags.Bytes, v.ticket.Flags.BitLength = nil, 0 }},
		{func(v *visit) { v.ticket.EndTime = ago(6 * time.Minute) }, "the ticket expired", ""},
		{func(v *visit) { v.ticket.StartTime = ago(-6 * time.Minute) }, "from a KDC whose clock", "clock-skew"},
		{func(v *visit) { types.SetFlag(&v.ticket.Flags, flags.Invalid) }, "postdated", ""},
		{func(v *visit) { v.proof.CTime = ago(6 * time.Minute) }, "behind this machine's", `clock-skew: the client "alice@EXAMPLE.COM"`},
		{func(v *visit) { v.proof.CTime = ago(-6 * time.Minute) }, "ahead of this machine's", "clock-skew"},
		{func(v *visit) { v.ticket.CRealm = "GUESTS.COM" }, `claims to be "alice@EXAMPLE.COM"`, ""},
		{func(v *visit) { v.proof.CName.NameString = []string{"admin"} }, "claims to be", ""},
		{func(v *visit) { v.ticket.CRealm, v.proof.CRealm = "GUESTS.COM", "GUESTS.COM" }, "none of sasl.kerberos.principal.to.local.rules", ""},
		{func(v *visit) { v.proof.Cksum.Checksum = []byte{1} }, "malformed", ""},
		{func(v *visit) { v.proof.SubKey = key{KeyType: aes256, KeyValue: []byte{1}} }, "malformed", ""},
		{func(v *visit) { v.proof.SubKey = testKey(aes256, 9).key }, "not signed", ""},
		{func(v *visit) { v.proof.SubKey = rc4.key }, "subkey uses rc4-hmac", ""},
		{func(v *visit) { v.ticket.Key = rc4.key }, "session key uses rc4-hmac", ""},
		{func(v *visit) { v.serviceKey = rc4 }, "ticket uses rc4-hmac", ""},
		{func(v *visit) { v.serviceKey.key = key{KeyType: etypeID.DES3_CBC_SHA1_KD, KeyValue: make([]byte, 24)} }, "des3-cbc-sha1, which klamm does not have", ""},
		{func(v *visit) { v.service, v.serviceKey = newName(3, "EXAMPLE.COM", "HTTP", "web"), testKey(aes256, 9) }, `is for "HTTP/web@EXAMPLE.COM"`, ""},
		{func(v *visit) { v.serviceKey = testKey(aes256, 2) }, "no longer has", ""},
		{func(v *visit) { v.serviceKey = testKey(aes256, 4) }, "may be stale", "login-refused: the keytab"},
	} {
		a, board := testAcceptor(t, "", k, rc4)
		v := newVisit(k)
		c.change(v)
		user, err := play(a, v.first(), v.last())
		reported := standing(board)
		if wantError(t, err, c.want); (user == "alice") != (c.want == "") || !strings.HasPrefix(reported, c.reports) || (reported == "") != (c.reports == "") {
			t.Errorf("case %d lets in %q, and reports %q", i, user, reported)
		}
	}
}

func TestAReplayIsRefusedWhateverIsChangedInTheClear(t *testing.T) {
	k := testKey(aes256, 1)
	a, _ := testAcceptor(t, "", k)
	v := newVisit(k)
	first := v.first()
	must(play(a, first, v.last()))
	for _, change := range []func(*messages.APReq){
		func(*messages.APReq) {},
		func(r *messages.APReq) { r.Ticket.SName.NameString = []string{"kafka", "other"} },
		func(r *messages.APReq) { r.Ticket.Realm = "OTHER" },
		func(r *messages.APReq) { r.Ticket.EncPart.KVNO, r.EncryptedAuthenticator.KVNO = 8, 9 },
		func(r *messages.APReq) { types.SetFlag(&r.APOptions, flags.APOptionMutualRequired) },
	} {
		var r messages.APReq
		_, body, _ := unframe(first)
		wantError(t, r.Unmarshal(body), "")
		change(&r)
		if _, err := play(a, frame(requestToken, must(r.Marshal())), v.last()); !errors.Is(err, errReplay) {
			t.Errorf("got %v", err)
		}
	}
	// Two threads of a client may well log in within one microsecond.
	must(play(a, v.first(), v.last()))
}

func TestARestartLetsNoRecordedLoginIn(t *testing.T) {
	for _, id := range []int32{aes256, etypeID.RC4_HMAC} {
		k := testKey(id, 1)
		a, _ := testAcceptor(t, "allow_weak_crypto=true", k)
		v := newVisit(k)
		oneWay := [][]byte{v.first(), v.last()}
		must(play(a, oneWay...))
		_, mutual, err := converse(a, v.held())
		wantError(t, err, "")
		a.replays = NewReplayCache()
		for _, recorded := range [][][]byte{oneWay, mutual} {
			if user, err := play(a, recorded...); err == nil {
				t.Errorf("%s: a replay of %d messages lets in %q", enctypeName(id), len(recorded), user)
			}
		}
	}
}

func TestAfterARestartASlowClockDelaysOnlyOneWayLogins(t *testing.T) {
	r, slow := NewReplayCache(), time.Now().Add(-time.Minute)
	if err := r.admit(alice, []byte("a"), slow, 5*time.Minute, false); !errors.Is(err, ErrTransient) {
		t.Errorf("got %v", err)
	}
	wantError(t, r.admit(alice, []byte("a"), slow, 5*time.Minute, true), "")
	r.began = r.began.Add(-2 * time.Minute)
	wantError(t, r.admit(alice, []byte("b"), slow, 5*time.Minute, false), "")
}

func TestOnlyALongDelayAfterARestartIsTrouble(t *testing.T) {
	k := testKey(aes256, 1)
	for behind, isTrouble := range map[time.Duration]bool{2 * time.Second: false, time.Minute: true} {
		a, board := testAcceptor(t, "", k)
		v := newVisit(k)
		v.proof.CTime, a.replays = v.proof.CTime.Add(-behind), NewReplayCache()
		if _, err := play(a, v.first()); !errors.Is(err, errForgotten) || (standing(board) != "") != isTrouble {
			t.Errorf("%v behind: %v, and it reports %q", behind, err, standing(board))
		}
	}
}

func TestAFullReplayCacheForgetsNothingAndHindersOnlyItsFlooder(t *testing.T) {
	r, start, flooder := longRunning(), time.Now(), newName(1, "EXAMPLE.COM", "flooder")
	r.limit = 100
	admit := func(who name, n int) error {
		return r.admit(who, fmt.Append(nil, who, n), start.Add(time.Duration(n)*time.Millisecond), time.Hour, false)
	}
	wantError(t, admit(alice, 0), "")
	for n := range 1000 {
		if wantError(t, admit(flooder, n), ""); r.size > r.limit {
			t.Fatalf("it holds %d", r.size)
		}
	}
	for n := range 1000 {
		if admit(flooder, n) == nil {
			t.Fatalf("login %d was replayed", n)
		}
	}
	wantError(t, admit(alice, 0), "used before")
	wantError(t, admit(alice, -5000), "")

	var err error
	for n := 0; err == nil && n < 1000; n++ {
		err = admit(newName(1, "EXAMPLE.COM", fmt.Sprint(n)), 0)
	}
	if wantError(t, err, "too many principals"); len(r.clients) > r.limit {
		t.Errorf("it holds %d clients", len(r.clients))
	}
	// Time empties it. What has gone stays refused, even if clockskew has been raised since.
	if r.sweep(start.Add(2 * time.Hour)); r.size != 0 || len(r.clients) != 0 {
		t.Errorf("it still holds %d", r.size)
	}
	wantError(t, admit(flooder, 999), "may be a replay")
}

func TestARotatedKeytabCountsAtOnce(t *testing.T) {
	old, next := testKey(aes256, 255), testKey(aes256, 256)
	a, board := testAcceptor(t, "", old)
	for i, c := range []struct {
		file                []byte
		takesOld, takesNext bool
		reports             string
	}{
		{encodeKeytab(broker, old), true, false, "opens a client's ticket for version 256"},
		{encodeKeytab(broker, next, old), true, true, ""},
		{encodeKeytab(broker, next, old)[:150], true, true, "cut short"},
		{encodeKeytab(alice, next), true, true, `only for "alice@EXAMPLE.COM"`},
		{encodeKeytab(broker, next), false, true, ""},
	} {
		replace(t, a.keytab.path, c.file)
		_, _, errOld := converse(a, newVisit(old).held())
		_, _, errNext := converse(a, newVisit(next).held())
		reported := standing(board)
		if (errOld == nil) != c.takesOld || (errNext == nil) != c.takesNext || !strings.Contains(reported, c.reports) || (reported == "") != (c.reports == "") || leaksKey(reported) {
			t.Errorf("step %d: %v, %v, and it reports %q", i, errOld, errNext, reported)
		}
	}
}

func TestWindowsRotatesItsTokens(t *testing.T) {
	k := testKey(aes256, 1)
	a, _ := testAcceptor(t, "", k)
	for _, count := range []int{12, 28} {
		v := newVisit(k)
		header, body := v.last()[:16], v.last()[16:]
		binary.BigEndian.PutUint16(header[6:], uint16(count))
		cut := len(body) - count%len(body)
		if user, err := play(a, v.first(), slices.Concat(header, body[cut:], body[:cut])); user != "alice" {
			t.Errorf("rotated by %d: %v", count, err)
		}
	}
}

func TestTheServersOfferDoesNotPassForTheClientsChoice(t *testing.T) {
	for id, turnRound := range map[int32]func([]byte){
		aes256: func(offer []byte) { offer[2] ^= sentByAcceptor },
		etypeID.RC4_HMAC: func(offer []byte) {
			for i := range 4 {
				offer[bytes.Index(offer, rc4Header)+len(rc4Header)+4+i] ^= 0xff
			}
		},
	} {
		k := testKey(id, 1)
		a, _ := testAcceptor(t, "allow_rc4=true", k)
		e := a.Begin()
		offer, _, err := e.Step(newVisit(k).first())
		wantError(t, err, "")
		turnRound(offer)
		_, _, err = e.Step(offer)
		wantError(t, err, "not signed")
	}
}

func TestTheClientWantsProofOfTheServer(t *testing.T) {
	k := testKey(aes256, 1)
	a, _ := testAcceptor(t, "", k)
	held := newVisit(k).held()
	earlier, first, _ := newClientExchange(held, func() {})
	recorded, _, err := a.Begin().Step(first)
	wantError(t, err, "")
	damaged := bytes.Clone(recorded)
	damaged[len(damaged)-1]++
	for want, reply := range map[string][]byte{
		"to another request": recorded, "not encrypted with the session key": damaged, "does not take Kerberos": nil,
		"no Kerberos token": must((&securityContext{key: held.key, acceptor: true}).wrapLayer()),
	} {
		e, _, _ := newClientExchange(held, func() { t.Error("it counts as accepted") })
		e.proof.Cusec = earlier.proof.Cusec + 1
		_, _, err := e.Challenge(reply)
		wantError(t, err, want)
	}
}
