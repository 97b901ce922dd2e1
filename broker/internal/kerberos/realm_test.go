package kerberos

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/asnAppTag"
	"github.com/jcmturner/gokrb5/v8/iana/chksumtype"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
	"github.com/rs/zerolog"
	"golang.org/x/crypto/cryptobyte"

	"github.com/klamm/klamm/coordinator/trouble"
)

// These tests issue their own tickets, to have any that they like. Those in integration/kerberos use a real KDC.

const aes256 = etypeID.AES256_CTS_HMAC_SHA1_96

var (
	alice  = newName(1, "EXAMPLE.COM", "alice")
	broker = newName(3, "EXAMPLE.COM", "kafka", "one.example.com")
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t testing.TB, err error, want string) {
	t.Helper()
	if want == "" && err != nil || !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("want %q, got %v", want, err)
	}
}

// keyMark fills the first half of every key in these tests, so that a leak can be seen.
var keyMark = bytes.Repeat([]byte{0x9b}, 8)

func leaksKey(text string) bool {
	return strings.Contains(text, string(keyMark)) || strings.Contains(text, "9b9b9b9b9b9b9b9b") || strings.Contains(text, "155 155 155 155") ||
		strings.Contains(text, strings.Repeat(`\x9b`, 8))
}

func testKey(id int32, version uint32) versionedKey {
	e, _ := enctypeOf(id)
	return versionedKey{key{KeyType: id, KeyValue: append(bytes.Clone(keyMark), bytes.Repeat([]byte{byte(version)}, max(e.keyBytes, 16)-len(keyMark))...)}, version}
}

func encodeKeytab(owner name, keys ...versionedKey) []byte {
	b := cryptobyte.NewBuilder([]byte{5, 2})
	counted := func(b *cryptobyte.Builder, data []byte) {
		b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(data) })
	}
	for _, k := range keys {
		b.AddUint32LengthPrefixed(func(b *cryptobyte.Builder) {
			b.AddUint16(uint16(len(owner.NameString)))
			for _, part := range append([]string{owner.realm}, owner.NameString...) {
				counted(b, []byte(part))
			}
			b.AddUint64(1 << 32) // the name's type, and a date of 0 as ktpass writes
			b.AddUint8(uint8(k.version))
			b.AddUint16(uint16(k.KeyType))
			counted(b, k.KeyValue)
			b.AddUint32(k.version)
		})
	}
	return b.BytesOrPanic()
}

// replace gives a path a new file, which no coarse clock can hide.
func replace(t testing.TB, path string, data []byte) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path+"~", data, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+"~", path); err != nil {
		t.Fatal(err)
	}
	return path
}

// testOptions are the broker's, with more lines for libdefaults.
func testOptions(t testing.TB, conf string, keys ...versionedKey) Options {
	dir := t.TempDir()
	return Options{
		ConfigFiles: replace(t, filepath.Join(dir, "krb5.conf"), []byte("[libdefaults]\ndefault_realm=EXAMPLE.COM\ndns_lookup_kdc=false\n"+conf)),
		Principal:   broker.text(), UseKeytab: true, Keytab: replace(t, filepath.Join(dir, "keytab"), encodeKeytab(broker, keys...)),
		RenewFactor: 0.8, MinTimeBeforeRelogin: time.Minute,
	}
}

// longRunning returns the replay cache of a broker that started long ago.
func longRunning() *ReplayCache {
	r := NewReplayCache()
	r.began = r.began.AddDate(-50, 0, 0)
	return r
}

func testAcceptor(t testing.TB, conf string, keys ...versionedKey) (*Acceptor, *trouble.Board) {
	board := new(trouble.Board)
	return must(NewAcceptor(testOptions(t, conf, keys...), "DEFAULT", longRunning(), board.For("test"), zerolog.Nop())), board
}

// visit is alice's login, without mutual authentication, before it is encrypted.
type visit struct {
	service    name
	serviceKey versionedKey
	ticket     messages.EncTicketPart
	proof      types.Authenticator
}

func newVisit(k versionedKey) *visit {
	now := time.Now().UTC()
	v := &visit{service: broker, serviceKey: k, proof: must(types.NewAuthenticator(alice.realm, alice.PrincipalName))}
	v.ticket = messages.EncTicketPart{
		Flags: types.NewKrbFlags(), Key: testKey(k.KeyType, 200).key, CRealm: alice.realm, CName: alice.PrincipalName, AuthTime: now, EndTime: now.Add(time.Hour),
	}
	v.proof.Cksum = types.Checksum{CksumType: chksumtype.GSSAPI, Checksum: binary.LittleEndian.AppendUint32(make([]byte, checksumFlagsAt), integrityFlag)}
	return v
}

func (v *visit) seal(plain []byte) *ticket {
	sealed := messages.Ticket{TktVNO: 5, Realm: v.service.realm, SName: v.service.PrincipalName, EncPart: must(encrypt(plain, v.serviceKey.key, keyusage.KDC_REP_TICKET))}
	sealed.EncPart.KVNO = int(v.serviceKey.version)
	return &ticket{sealed: sealed, key: v.ticket.Key, client: name{v.ticket.CName, v.ticket.CRealm}, server: v.service, end: v.ticket.EndTime}
}

func (v *visit) held() *ticket { return v.seal(must(marshal(v.ticket, asnAppTag.EncTicketPart))) }

func (v *visit) first() []byte {
	return frame(requestToken, must(v.held().present(&v.proof, keyusage.AP_REQ_AUTHENTICATOR)))
}

func (v *visit) last() []byte { return must((&securityContext{key: v.ticket.Key}).wrapLayer()) }

// play sends the messages in turn, and returns the outcome.
func play(a *Acceptor, messages ...[]byte) (user string, err error) {
	e := a.Begin()
	for _, message := range messages {
		if _, user, err = e.Step(message); err != nil {
			break
		}
	}
	return user, err
}

// converse logs in with mutual authentication, and returns what the client has sent.
func converse(a *Acceptor, t *ticket) (user string, sent [][]byte, err error) {
	server := a.Begin()
	client, message, err := newClientExchange(t, func() {})
	for err == nil {
		sent = append(sent, message)
		if message, user, err = server.Step(message); err != nil || user != "" {
			break
		}
		_, message, err = client.Challenge(message)
	}
	return user, sent, err
}

func standing(board *trouble.Board) (text string) {
	for _, e := range board.Entries() {
		text += fmt.Sprintf("%s: %s: %s\n", e.Kind, e.Peer, e.Cause)
	}
	return text
}
