package authn

import (
	"bytes"
	"crypto/pbkdf2"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm/klamm/broker/internal/mechanism"
)

const password = "a long pass,word="

func usersWith(name string) *Users {
	users, config := NewUsers(nil, nil, zerolog.Nop()), map[string]string{}
	for _, kind := range mechanism.SCRAMs {
		salted, _ := pbkdf2.Key(kind.NewHash, password, []byte("salt"), mechanism.MinIterations, kind.NewHash().Size())
		config[kind.Name] = kind.NewCredential([]byte("salt"), salted, mechanism.MinIterations).Encode()
	}
	users.apply(name, config)
	return users
}

func scramExchange(kind *mechanism.SCRAM, users mechanism.Users) mechanism.Exchange {
	m, _ := mechanism.Named(kind.Name)
	begin, _ := m.NewServer(mechanism.Setup{Users: users})
	return begin()
}

func plainExchange() mechanism.Exchange {
	plain, _ := mechanism.Named("PLAIN")
	begin, _ := plain.NewServer(mechanism.Setup{Modules: []mechanism.Module{{Class: mechanism.PlainModule, Options: map[string]string{"user_ann": password, "user_empty": "", "username": "x"}}}})
	return begin()
}

func step(t *testing.T, exchange mechanism.Exchange, message []byte) (reply []byte, user string, err error) {
	reply, who, err := exchange.Step(t.Context(), message)
	return reply, who.User, err
}

func TestPlain(t *testing.T) {
	for message, want := range map[string]string{
		"\x00ann\x00" + password: "ann", "ann\x00ann\x00" + password: "ann",
		"admin\x00ann\x00" + password: "", "\x00ann\x00" + password + "\x00": "", "\x00ann\x00x": "", "\x00empty\x00": "", "\x00bob\x00" + password: "", "": "",
	} {
		if _, user, err := step(t, plainExchange(), []byte(message)); user != want || (err == nil) != (want != "") {
			t.Errorf("%q: %q, %v", message, user, err)
		}
	}
}

func TestSCRAM(t *testing.T) {
	const name = "a=b,c"
	users := usersWith("a%3Db%2Cc")
	converse := func(auth scram.Auth, tamper *strings.Replacer) (user string, final []byte) {
		exchange := scramExchange(mechanism.SCRAMs[1], users)
		session, message, err := auth.AsSha512Mechanism().Authenticate(t.Context(), "")
		for done := false; err == nil && !done; {
			var reply []byte
			final = message
			if reply, user, err = step(t, exchange, []byte(tamper.Replace(string(message)))); err == nil {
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
	replayed := scramExchange(mechanism.SCRAMs[1], users)
	if _, _, err := step(t, replayed, []byte("n,,n=a=3Db=2Cc,r=Zml4ZWQ")); err != nil {
		t.Fatal(err)
	}
	if _, user, _ := step(t, replayed, overheard); user != "" {
		t.Error("a replayed proof got in")
	}
}

// tokenHolders adds one token, of bob's, whose id is "id".
type tokenHolders struct {
	*Users
	credentials map[*mechanism.SCRAM]mechanism.Credential
	valid       bool
}

func withToken(users *Users, valid bool) tokenHolders {
	h := tokenHolders{users, map[*mechanism.SCRAM]mechanism.Credential{}, valid}
	for _, kind := range mechanism.SCRAMs {
		h.credentials[kind] = kind.Derive(password, kind.Decoy(nil, "id"))
	}
	return h
}

func (h tokenHolders) Valid() bool { return h.valid }

func (h tokenHolders) Token(id string, kind *mechanism.SCRAM) (mechanism.Credential, mechanism.Identity) {
	if id != "id" {
		return h.Users.Token(id, kind)
	}
	return h.credentials[kind], mechanism.Identity{User: "bob", Token: h}
}

func TestATokenLogsInAsItsOwner(t *testing.T) {
	for _, c := range []struct {
		auth  scram.Auth
		valid bool
		want  string
	}{
		{scram.Auth{User: "id", Pass: password, IsToken: true}, true, "bob"},
		{scram.Auth{User: "id", Pass: password, IsToken: true}, false, ""},
		{scram.Auth{User: "id", Pass: "guess", IsToken: true}, true, ""},
		{scram.Auth{User: "id", Pass: password}, true, ""},
		{scram.Auth{User: "ann", Pass: password, IsToken: true}, true, ""},
	} {
		client := c.auth.AsSha256Mechanism()
		if user, err := converseWith(t, client, scramExchange(mechanism.SCRAMs[0], withToken(usersWith("ann"), c.valid))); user != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%+v: %q, %v", c, user, err)
		}
	}
}

func converseWith(t *testing.T, client sasl.Mechanism, exchange mechanism.Exchange) (user string, err error) {
	session, message, err := client.Authenticate(t.Context(), "")
	for done := false; err == nil && !done; {
		if message, user, err = step(t, exchange, message); err == nil {
			done, message, err = session.Challenge(message)
		}
	}
	return user, err
}

func TestTheDefaultEntityIsNobody(t *testing.T) {
	if _, known := usersWith(defaultEntity).Credential(defaultEntity, mechanism.SCRAMs[0]); known {
		t.Error("it can log in")
	}
}

// FuzzSASL checks that no messages get in without the password, and that a stored credential survives rewriting.
func FuzzSASL(f *testing.F) {
	users := withToken(usersWith("ann"), true)
	f.Add([]byte("n,,n=id,r=abc,x=y,tokenauth=TRUE"), []byte("c=biws,r=NONCE,p="+base64.StdEncoding.EncodeToString(make([]byte, 32))))
	f.Add([]byte("n,,n=ann,r=abc,tokenauth=true"), []byte("c=biws,r=NONCE,p="+base64.StdEncoding.EncodeToString(make([]byte, 64))))
	stored, _ := users.Credential("ann", mechanism.SCRAMs[0])
	f.Add([]byte("n,,n=ann,r=abc"), []byte("c=biws,r=NONCE,p="+base64.StdEncoding.EncodeToString(make([]byte, 32))))
	f.Add([]byte("y,a=ann,n=ann,r=abc,tokenauth=false"), []byte("c=eSxhPWFubiw=,r=abcNONCE,x=y,p="+base64.StdEncoding.EncodeToString(make([]byte, 64))))
	f.Add([]byte("ann\x00ann\x00guess"), []byte(stored.Encode()))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		if _, user, _ := step(t, plainExchange(), first); user != "" && !bytes.HasSuffix(first, []byte(password)) {
			t.Errorf("PLAIN let %q in", user)
		}
		for _, kind := range mechanism.SCRAMs {
			exchange := scramExchange(kind, users)
			challenge, user, err := step(t, exchange, first)
			if err == nil && user == "" {
				nonce, _, _ := bytes.Cut(bytes.TrimPrefix(challenge, []byte("r=")), []byte(","))
				_, user, err = step(t, exchange, bytes.ReplaceAll(second, []byte("NONCE"), nonce))
			}
			if err == nil || user != "" {
				t.Errorf("%s let %q in", kind.Name, user)
			}
			if c, err := kind.Decode(string(second)); err == nil {
				if again, err := kind.Decode(c.Encode()); err != nil || again.Encode() != c.Encode() {
					t.Errorf("%s reads back as %s: %v", c.Encode(), again.Encode(), err)
				}
			}
		}
	})
}

func FuzzStoredCredential(f *testing.F) {
	kind := mechanism.SCRAMs[0]
	f.Add(kind.NewCredential([]byte("salt"), []byte(password), mechanism.MinIterations).Encode())
	f.Fuzz(func(t *testing.T, text string) {
		c, err := kind.Decode(text)
		if err != nil {
			return
		}
		if again, err := kind.Decode(c.Encode()); err != nil || again.Encode() != c.Encode() {
			t.Errorf("%q comes back as %q, %v", c.Encode(), again.Encode(), err)
		}
	})
}

func TestEveryMechanismWithPasswordsAcceptsItsOwnClient(t *testing.T) {
	for _, name := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		m, _ := mechanism.Named(name)
		for given, want := range map[string]string{password: "ann", "wrong": ""} {
			modules := []mechanism.Module{{Class: m.Module, Options: map[string]string{"username": "ann", "password": given, "user_ann": password}}}
			setup := mechanism.Setup{Modules: modules, Users: usersWith("ann")}
			client, clientErr := m.NewClient(setup)
			begin, serverErr := m.NewServer(setup)
			if clientErr != nil || serverErr != nil || client.Name() != m.Name {
				t.Fatalf("%s: %v, %v", m.Name, clientErr, serverErr)
			}
			user, err := converseWith(t, client, begin())
			if user != want || (err == nil) != (want != "") {
				t.Errorf("%s with the password %q: %q, %v", m.Name, given, user, err)
			}
		}
	}
}
