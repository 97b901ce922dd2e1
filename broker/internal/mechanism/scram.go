package mechanism

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// The iteration counts that Kafka accepts for either mechanism.
const (
	MinIterations = 4096
	MaxIterations = 16384
)

var b64 = base64.StdEncoding

// ScramModule is the JAAS login module of the SCRAM mechanisms.
const ScramModule = "org.apache.kafka.common.security.scram.ScramLoginModule"

// SCRAM is one of the SCRAM mechanisms (KIP-84).
type SCRAM struct {
	Name string
	// ID is its number in the admin requests (KIP-554).
	ID      int8
	NewHash func() hash.Hash
	client  func(scram.Auth) sasl.Mechanism
}

var (
	scramSHA256 = &SCRAM{"SCRAM-SHA-256", 1, sha256.New, scram.Auth.AsSha256Mechanism}
	scramSHA512 = &SCRAM{"SCRAM-SHA-512", 2, sha512.New, scram.Auth.AsSha512Mechanism}

	// SCRAMs lists those for which users can have credentials.
	SCRAMs = []*SCRAM{scramSHA256, scramSHA512}
)

// Users finds SCRAM credentials. For an unknown user it returns a Decoy.
type Users interface {
	Credential(user string, kind *SCRAM) (c Credential, known bool)
	// Token does the same for the id of a delegation token (KIP-48). The identity is that of its owner, and
	// has no user if the token is unknown.
	Token(id string, kind *SCRAM) (Credential, Identity)
}

func (k *SCRAM) mechanism() Mechanism {
	return Mechanism{
		Name: k.Name, Module: ScramModule,
		NewClient: func(setup Setup) (sasl.Mechanism, error) {
			options, err := passwordOptions(k.Name, ScramModule, setup.Modules)
			if err != nil {
				return nil, err
			}
			return k.client(scram.Auth{User: options["username"], Pass: options["password"], IsToken: strings.EqualFold(options["tokenauth"], "true")}), nil
		},
		NewServer: func(setup Setup) (func() Exchange, error) {
			return func() Exchange { return &scramExchange{kind: k, users: setup.Users} }, nil
		},
	}
}

// Decoy returns a credential that no password matches, for a user who does not exist. Its salt
// depends only on the key and the user, and looks like those of Kafka's tools.
func (k *SCRAM) Decoy(key []byte, user string) Credential {
	return Credential{salt: fmt.Appendf(nil, "%x", k.mac(key, user))[:26], Iterations: MinIterations}
}

func (k *SCRAM) mac(key []byte, text string) []byte {
	h := hmac.New(k.NewHash, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

func (k *SCRAM) sum(data []byte) []byte {
	h := k.NewHash()
	h.Write(data)
	return h.Sum(nil)
}

// Credential is what a broker keeps of a password.
type Credential struct {
	salt, storedKey, serverKey []byte
	Iterations                 int
}

// NewCredential derives the keys from a salted password.
func (k *SCRAM) NewCredential(salt, saltedPassword []byte, iterations int) Credential {
	return Credential{salt, k.sum(k.mac(saltedPassword, "Client Key")), k.mac(saltedPassword, "Server Key"), iterations}
}

// Derive returns the credential of a password, with the salt and iterations of another.
func (k *SCRAM) Derive(password string, like Credential) Credential {
	salted, err := pbkdf2.Key(k.NewHash, password, like.salt, like.Iterations, k.NewHash().Size())
	if err != nil { // only FIPS mode refuses anything: a salt shorter than a Decoy's
		return like
	}
	return k.NewCredential(like.salt, salted, like.Iterations)
}

// Encode gives the value in a user's znode.
func (c Credential) Encode() string {
	return fmt.Sprintf("salt=%s,stored_key=%s,server_key=%s,iterations=%d",
		b64.EncodeToString(c.salt), b64.EncodeToString(c.storedKey), b64.EncodeToString(c.serverKey), c.Iterations)
}

// Decode parses the value in a user's znode.
func (k *SCRAM) Decode(text string) (c Credential, err error) {
	fields := map[string]string{}
	for field := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(field, "=")
		fields[name] = value
	}
	var errs [4]error
	c.salt, errs[0] = b64.DecodeString(fields["salt"])
	c.storedKey, errs[1] = b64.DecodeString(fields["stored_key"])
	c.serverKey, errs[2] = b64.DecodeString(fields["server_key"])
	c.Iterations, errs[3] = strconv.Atoi(fields["iterations"])
	if size := k.NewHash().Size(); errors.Join(errs[:]...) != nil || len(c.storedKey) != size || len(c.serverKey) != size || c.Iterations < MinIterations {
		return Credential{}, fmt.Errorf("the %s credential needs salt, stored_key, server_key and at least %d iterations", k.Name, MinIterations)
	}
	return c, nil
}

// scramExchange is the server's half of RFC 5802.
type scramExchange struct {
	kind  *SCRAM
	users Users

	who        Identity
	known      bool
	byToken    bool
	credential Credential
	header     string // what the client must echo as its channel binding
	nonce      string
	transcript string
}

var saslName = strings.NewReplacer("=2C", ",", "=3D", "=")

func (e *scramExchange) Step(_ context.Context, message []byte) (reply []byte, who Identity, err error) {
	if e.transcript == "" {
		reply, err = e.challenge(string(message))
		return reply, who, err
	}
	if reply, err = e.verify(string(message)); err != nil {
		return nil, who, loginError(e.who.User, e.known, err)
	}
	return reply, e.who, nil
}

func (e *scramExchange) challenge(first string) ([]byte, error) {
	fields := strings.SplitN(first, ",", 5)
	if len(fields) < 4 || fields[0] != "n" && fields[0] != "y" {
		return nil, errMalformed
	}
	name, hasName := strings.CutPrefix(fields[2], "n=")
	nonce, hasNonce := strings.CutPrefix(fields[3], "r=")
	switch {
	case !hasName || !hasNonce || name == "" || nonce == "":
		return nil, errMalformed
	case fields[1] != "" && fields[1] != "a="+name:
		return nil, errImpersonation
	}
	name, e.header, e.nonce = saslName.Replace(name), fields[0]+","+fields[1]+",", nonce+rand.Text()
	if e.byToken = len(fields) == 5 && asksForToken(fields[4]); e.byToken {
		e.credential, e.who = e.users.Token(name, e.kind)
		e.known = e.who.User != ""
	} else {
		e.who.User = name
		e.credential, e.known = e.users.Credential(name, e.kind)
	}
	reply := fmt.Sprintf("r=%s,s=%s,i=%d", e.nonce, b64.EncodeToString(e.credential.salt), e.credential.Iterations)
	e.transcript = first[len(e.header):] + "," + reply
	return []byte(reply), nil
}

// asksForToken reads the extensions of a client's first message. As in Kafka, the last of a name counts.
func asksForToken(extensions string) (asks bool) {
	for extension := range strings.SplitSeq(extensions, ",") {
		if value, ok := strings.CutPrefix(extension, "tokenauth="); ok {
			asks = strings.EqualFold(value, "true")
		}
	}
	return asks
}

var (
	errWrongToken = errors.New("the delegation token is unknown, or its HMAC is wrong, as it is if the brokers differ in delegation.token.secret.key")
	errTokenEnded = errors.New("the delegation token has expired or was revoked")
)

func (e *scramExchange) verify(final string) ([]byte, error) {
	at := strings.LastIndex(final, ",p=")
	if at < 0 {
		return nil, errMalformed
	}
	fields := strings.SplitN(final[:at], ",", 3)
	proof, err := b64.DecodeString(final[at+len(",p="):])
	// librdkafka before 2.6.1 puts its own nonce in front a second time.
	if err != nil || len(fields) < 2 || fields[0] != "c="+b64.EncodeToString([]byte(e.header)) ||
		!strings.HasPrefix(fields[1], "r=") || !strings.HasSuffix(fields[1], e.nonce) {
		return nil, errMalformed
	}
	signed := e.transcript + "," + final[:at]
	clientKey := e.kind.mac(e.credential.storedKey, signed)
	if len(proof) != len(clientKey) {
		return nil, errMalformed
	}
	subtle.XORBytes(clientKey, clientKey, proof)
	switch proved := hmac.Equal(e.kind.sum(clientKey), e.credential.storedKey) && e.known; {
	case !proved && e.byToken:
		return nil, errWrongToken
	case !proved:
		return nil, errWrongPassword
	case e.byToken && !e.who.Token.Valid():
		return nil, errTokenEnded
	}
	return []byte("v=" + b64.EncodeToString(e.kind.mac(e.credential.serverKey, signed))), nil
}
