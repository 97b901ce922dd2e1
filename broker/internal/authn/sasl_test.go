package authn

import (
	"bytes"
	"crypto/pbkdf2"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/security"
)

const password = "a long pass,word="

func usersWith(name string) *Users {
	users, config := NewUsers(nil, zerolog.Nop()), map[string]string{}
	for _, kind := range scramKinds {
		salted, _ := pbkdf2.Key(kind.newHash, password, []byte("salt"), minIterations, kind.newHash().Size())
		config[kind.name] = kind.credentialOf([]byte("salt"), salted, minIterations).encode()
	}
	users.apply(name, config)
	return users
}

func plainExchange() server.Exchange {
	begin, _ := plainUsersOf([]security.Module{{Class: security.PlainModule, Options: map[string]string{"user_ann": password, "user_empty": "", "username": "x"}}})
	return begin()
}

func TestPlain(t *testing.T) {
	for message, want := range map[string]string{
		"\x00ann\x00" + password: "ann", "ann\x00ann\x00" + password: "ann",
		"admin\x00ann\x00" + password: "", "\x00ann\x00" + password + "\x00": "", "\x00ann\x00x": "", "\x00empty\x00": "", "\x00bob\x00" + password: "", "": "",
	} {
		if _, user, err := plainExchange().Step([]byte(message)); user != want || (err == nil) != (want != "") {
			t.Errorf("%q: %q, %v", message, user, err)
		}
	}
}

func TestSCRAM(t *testing.T) {
	const name = "a=b,c"
	users := usersWith("a%3Db%2Cc")
	converse := func(auth scram.Auth, tamper *strings.Replacer) (user string, final []byte) {
		exchange := &scramExchange{kind: scramKinds[1], users: users}
		session, message, err := auth.AsSha512Mechanism().Authenticate(t.Context(), "")
		for done := false; err == nil && !done; {
			var reply []byte
			final = message
			if reply, user, err = exchange.Step([]byte(tamper.Replace(string(message)))); err == nil {
				done, message, err = session.Challenge(reply)
			}
		}
		if err != nil && (user != "" || strings.Contains(err.Error(), password)) {
			t.Errorf("%q, %v", user, err)
		}
		return user, final
	}
	good, untouched := scram.Auth{User: name, Pass: password, Nonce: []byte("fixed")}, strings.NewReplacer()
	user, overheard := converse(good, untouched)
	if user != name {
		t.Errorf("the user is %q", user)
	}
	for label, auth := range map[string]scram.Auth{
		"a wrong password": {User: name, Pass: "x"}, "an unknown user": {User: "b", Pass: password},
		"another's name": {Zid: "admin", User: name, Pass: password}, "a token": {User: name, Pass: password, IsToken: true},
	} {
		if user, _ := converse(auth, untouched); user != "" {
			t.Errorf("%s got in", label)
		}
	}
	if user, _ := converse(good, strings.NewReplacer("n,,", "y,,")); user != "" {
		t.Error("a changed header got in")
	}
	replayed := &scramExchange{kind: scramKinds[1], users: users}
	if _, _, err := replayed.Step([]byte("n,,n=a=3Db=2Cc,r=Zml4ZWQ")); err != nil {
		t.Fatal(err)
	}
	if _, user, _ := replayed.Step(overheard); user != "" {
		t.Error("a replayed proof got in")
	}
}

func TestTheDefaultEntityIsNobody(t *testing.T) {
	if _, known := usersWith(defaultEntity).credential(defaultEntity, scramKinds[0]); known {
		t.Error("it can log in")
	}
}

// FuzzSASL checks that no messages get in without the password, and that a stored credential survives rewriting.
func FuzzSASL(f *testing.F) {
	users := usersWith("ann")
	stored, _ := users.credential("ann", scramKinds[0])
	f.Add([]byte("n,,n=ann,r=abc"), []byte("c=biws,r=NONCE,p="+b64.EncodeToString(make([]byte, 32))))
	f.Add([]byte("y,a=ann,n=ann,r=abc,tokenauth=false"), []byte("c=eSxhPWFubiw=,r=abcNONCE,x=y,p="+b64.EncodeToString(make([]byte, 64))))
	f.Add([]byte("ann\x00ann\x00guess"), []byte(stored.encode()))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		if _, user, _ := plainExchange().Step(first); user != "" && !bytes.HasSuffix(first, []byte(password)) {
			t.Errorf("PLAIN let %q in", user)
		}
		for _, kind := range scramKinds {
			exchange := &scramExchange{kind: kind, users: users}
			_, user, err := exchange.Step(first)
			if err == nil && user == "" {
				_, user, err = exchange.Step(bytes.ReplaceAll(second, []byte("NONCE"), []byte(exchange.nonce)))
			}
			if err == nil || user != "" {
				t.Errorf("%s let %q in", kind.name, user)
			}
			if c, err := kind.decode(string(second)); err == nil {
				if again, err := kind.decode(c.encode()); err != nil || again.encode() != c.encode() {
					t.Errorf("%s reads back as %s: %v", c.encode(), again.encode(), err)
				}
			}
		}
	})
}

func FuzzStoredCredential(f *testing.F) {
	kind := scramKinds[0]
	f.Add(kind.credentialOf([]byte("salt"), []byte(password), minIterations).encode())
	f.Fuzz(func(t *testing.T, text string) {
		c, err := kind.decode(text)
		if err != nil {
			return
		}
		if again, err := kind.decode(c.encode()); err != nil || again.encode() != c.encode() {
			t.Errorf("%q comes back as %q, %v", c.encode(), again.encode(), err)
		}
	})
}
