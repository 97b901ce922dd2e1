package kerberos

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/jcmturner/gofork/encoding/asn1"
	"github.com/jcmturner/gokrb5/v8/iana/asnAppTag"
	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/iana/msgtype"
	"github.com/jcmturner/gokrb5/v8/iana/patype"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

// FuzzKerberosTokens sends the input as each message of a login, in either direction. It also sends it
// encrypted, as a client or a KDC could who has the keys.
func FuzzKerberosTokens(f *testing.F) {
	var keys []versionedKey
	for _, e := range enctypes {
		keys = append(keys, testKey(e.id, 1))
	}
	// The corpus holds times, and should not go stale.
	a, _ := testAcceptor(f, "allow_weak_crypto=true\nclockskew=9000d", keys...)
	const asFirst, asTicket, asAuthenticator, asLast, asReply, roles = 0, 1, 2, 3, 4, 5
	for i, k := range keys {
		v := newVisit(k)
		_, mutual, _ := converse(a, v.held())
		_, first, _ := newClientExchange(v.held(), func() {})
		reply, _, _ := a.Begin().Step(first)
		for role, seeds := range [roles][][]byte{
			{v.first(), mutual[0]}, {must(marshal(v.ticket, asnAppTag.EncTicketPart))}, {must(v.proof.Marshal())}, {v.last()},
			{reply, frame(errorToken, refusalOf(errorcode.KRB_AP_ERR_SKEW, 0)[4:])},
		} {
			for _, seed := range seeds {
				f.Add(seed, uint8(role), uint8(i))
			}
		}
	}
	f.Fuzz(func(t *testing.T, input []byte, role, enctype uint8) {
		a.replays = longRunning()
		v, first := newVisit(keys[int(enctype)%len(keys)]), input
		switch role % roles {
		case asTicket:
			first = frame(requestToken, must(v.seal(input).present(&v.proof, keyusage.AP_REQ_AUTHENTICATOR)))
		case asAuthenticator:
			r := messages.APReq{PVNO: 5, MsgType: msgtype.KRB_AP_REQ, APOptions: types.NewKrbFlags(), Ticket: v.held().sealed}
			r.EncryptedAuthenticator = must(encrypt(input, v.ticket.Key, keyusage.AP_REQ_AUTHENTICATOR))
			first = frame(requestToken, must(r.Marshal()))
		case asLast:
			c := &securityContext{key: v.ticket.Key, acceptor: true}
			payload, err := c.unwrap(input)
			if err != nil {
				payload, err = c.unwrapRC4(input)
			}
			if accepted := c.checkLayer(input) == nil; accepted && err != nil || err == nil && !bytes.Equal(payload, noSecurityLayer) {
				t.Fatalf("% x passes for what the client has signed", payload)
			}
			return
		case asReply:
			e, _, _ := newClientExchange(v.held(), func() {})
			e.proof.CTime = time.Unix(1, 0) // no server has answered that
			if _, _, err := e.Challenge(input); err == nil {
				t.Fatal("the client takes the reply")
			}
			return
		}
		if r, err := parseRequest(first); err == nil {
			var theirs messages.APReq
			if _, body, _ := unframe(first); decode(theirs.Unmarshal, body) == nil && !bytes.Equal(r.authenticator.Cipher, theirs.EncryptedAuthenticator.Cipher) {
				t.Fatal("the library finds another authenticator")
			}
		}
		e := a.Begin()
		if _, user, err := e.Step(first); err != nil {
			if role%roles == asFirst && leaksKey(err.Error()) && !leaksKey(string(input)) { // it may quote a name
				t.Fatalf("the error holds a key: %q", err)
			}
			return
		} else if user != "" || !e.client.equal(alice) {
			t.Fatalf("only alice has both a ticket and an authenticator, but %s gets on, as user %q", e.client, user)
		}
		if _, err := play(a, first); err == nil {
			t.Fatal("the same message is taken twice")
		}
	})
}

// FuzzKerberosText reads the input as krb5.conf, which must mean the same when it is saved on Windows or
// written out again, and as name rules, which must give only simple names.
func FuzzKerberosText(f *testing.F) {
	f.Add(estateConfig, "alice")
	f.Add("[libdefaults]\npermitted_enctypes = DEFAULT -aes128-sha2 +rc4\nclockskew = 0:01:05\n", "alice")
	for _, c := range ruleCases {
		f.Add(c.rules, c.principal)
	}
	read := func(text string) (profile, error) {
		r := &profileReader{profile: profile{}, readDir: func(string) ([]fs.DirEntry, error) { return nil, nil }}
		r.readFile = func(path string) ([]byte, error) { return []byte(map[string]string{"": text}[path]), nil }
		return r.profile, r.include("")
	}
	f.Fuzz(func(t *testing.T, text, principal string) {
		if all, err := parseRules(text); err == nil && len(text)+len(principal) < 500 {
			client, _ := parseName(principal, "EXAMPLE.COM")
			if user, err := all.userOf(client, "EXAMPLE.COM"); (err == nil) != (user != "") || hasSeparator(user) {
				t.Fatalf("the user is %q, %v", user, err)
			}
		}
		p, err := read(text)
		if err != nil {
			return
		}
		if utf8.ValidString(text) && !strings.Contains(text, "\r") {
			if saved, err := read("\ufeff" + strings.ReplaceAll(text, "\n", " \r\n")); err != nil || !reflect.DeepEqual(saved, p) {
				t.Fatalf("saved on Windows, %q becomes %q, %v", p, saved, err)
			}
		}
		var written strings.Builder
		for _, key := range slices.Sorted(maps.Keys(p)) {
			path := strings.Split(key, "\n")
			for _, value := range p[key] {
				fmt.Fprintf(&written, "[%s]\n%s=\"%s\"\n%s", path[0], strings.Join(path[1:], "={\n"), value, strings.Repeat("}\n", len(path)-2))
			}
		}
		// A tag such as "include x" or "[a" can be read in one place and not be written in another.
		if again, err := read(written.String()); err == nil && !strings.Contains(text, "include") && !reflect.DeepEqual(again, p) {
			t.Fatalf("written out, %q becomes %q", p, again)
		}
		if c, err := newConfig(p); err == nil {
			path := c.realmsTowards("HADOOP.EXAMPLE.COM", "FAR")
			if c.skew <= 0 || c.ticketLifetime <= 0 || path[len(path)-1] != "FAR" || slices.ContainsFunc(c.permitted, func(id int32) bool { return absentEnctypes[id] != "" }) {
				t.Fatalf("%+v, with the path %q", c, path)
			}
		}
	})
}

// FuzzKerberosCredentials reads the input as a keytab, a ticket cache, and each part of a KDC's reply.
// Whatever key comes out must be usable and must have been in the input, and no error may hold one.
func FuzzKerberosCredentials(f *testing.F) {
	held, now := grantingTicket(time.Hour), time.Now().UTC()
	asked := messages.KDCReqBody{Nonce: 0x123456, EType: []int32{aes256, 17}}
	part := messages.EncKDCRepPart{Key: held.key, Nonce: asked.Nonce, Flags: types.NewKrbFlags(), AuthTime: now, EndTime: held.end, SName: held.server.PrincipalName}
	reply := messages.ASRep{KDCRepFields: messages.KDCRepFields{PVNO: 5, MsgType: msgtype.KRB_AS_REP, CName: alice.PrincipalName, Ticket: held.sealed}}
	hints := types.PADataSequence{{PADataType: patype.PA_ETYPE_INFO2, PADataValue: must(asn1.Marshal(types.ETypeInfo2{{EType: 23}, {EType: 17, Salt: "salt"}}))}}
	for _, seed := range [][]byte{
		encodeKeytab(broker, testKey(aes256, 1), testKey(16, 1), testKey(17, 300)), encodeKeytab(alice, testKey(aes256, 1)),
		encodeTicketCache(0x504, alice, held, held), encodeTicketCache(0x503, alice, held),
		must(part.Marshal()), must(reply.Marshal()), must(asn1.Marshal(hints)), refusalOf(errorcode.KRB_AP_ERR_SKEW, 0)[4:],
	} {
		f.Add(seed)
	}
	k := kdcClient{config: &config{skew: 9000 * 24 * time.Hour}}
	f.Fuzz(func(t *testing.T, input []byte) {
		check := func(k key) {
			if !isUsable(k) || !bytes.Contains(input, k.KeyValue) {
				t.Fatalf("a key of type %d and %d bytes comes out", k.KeyType, len(k.KeyValue))
			}
		}
		ring, notKeytab := parseKeytab(input, broker)
		for i := 0; notKeytab == nil && i < len(ring.keys); i++ {
			if check(ring.keys[i].key); ring.keys[i].version > ring.keys[0].version {
				t.Fatal("the newest key is not the first")
			}
		}
		cached, notCache := parseTicketCache(input)
		if notCache == nil {
			if check(cached.key); cached.server.grantsFor() != cached.client.realm {
				t.Fatalf("%s passes for a ticket-granting ticket of %s", cached, cached.client)
			}
		}
		var outer messages.ASRep
		_ = decode(outer.Unmarshal, input) // what it has read of a faulty one does as well
		issued, notReply := k.ticketIn(&outer.KDCRepFields, input, asked)
		if notReply == nil {
			if check(issued.key); !bytes.Contains(input, []byte{0x12, 0x34, 0x56}) {
				t.Fatal("a reply without the nonce is taken")
			}
		}
		if id := preferredEnctype(&kdcError{messages.KRBError{EData: input}}, asked.EType); !slices.Contains(asked.EType, id) {
			t.Fatalf("the KDC gets its way with type %d", id)
		}
		var refusal kdcError
		_ = decode(refusal.Unmarshal, input)
		if text := fmt.Sprint(notKeytab, notCache, notReply, refusal.Error()); leaksKey(text) {
			t.Fatalf("an error holds a key: %q", text)
		}
	})
}
