package mechanism

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

// PlainModule is the JAAS login module of PLAIN.
const PlainModule = "org.apache.kafka.common.security.plain.PlainLoginModule"

var plainMechanism = Mechanism{Name: "PLAIN", Module: PlainModule, NewClient: newPlainClient, NewServer: newPlainServer}

func newPlainClient(setup Setup) (sasl.Mechanism, error) {
	options, err := passwordOptions("PLAIN", PlainModule, setup.Modules)
	if err != nil {
		return nil, err
	}
	return plain.Auth{User: options["username"], Pass: options["password"]}.AsMechanism(), nil
}

// plainUsers holds a hash of each password, so that comparing takes the same time whatever its length.
type plainUsers map[string][sha256.Size]byte

// PlainPasswords returns each user's password. The first module that names a user counts.
func PlainPasswords(modules []Module) map[string]string {
	passwords := map[string]string{}
	for _, m := range slices.Backward(modules) {
		for option, password := range m.Options {
			if user, ok := strings.CutPrefix(option, "user_"); ok && m.Class == PlainModule {
				passwords[user] = password
			}
		}
	}
	return passwords
}

func newPlainServer(setup Setup) (begin func() Exchange, err error) {
	users := plainUsers{}
	for user, password := range PlainPasswords(setup.Modules) {
		users[user] = sha256.Sum256([]byte(password))
	}
	if !slices.ContainsFunc(setup.Modules, func(m Module) bool { return m.Class == PlainModule }) {
		return nil, fmt.Errorf("PLAIN needs a %s, in listener.name.<listener>.plain.sasl.jaas.config or the JAAS file's KafkaServer section", PlainModule)
	}
	return func() Exchange { return users }, nil
}

// Step checks the one message of RFC 4616.
func (u plainUsers) Step(_ context.Context, message []byte) (reply []byte, who Identity, err error) {
	fields := strings.SplitN(string(message), "\x00", 4)
	if len(fields) != 3 || fields[1] == "" || fields[2] == "" {
		return nil, who, errMalformed
	}
	actAs, user, given := fields[0], fields[1], sha256.Sum256([]byte(fields[2]))
	if wanted, known := u[user]; subtle.ConstantTimeCompare(wanted[:], given[:]) != 1 || !known {
		return nil, who, loginError(user, known, errWrongPassword)
	}
	if actAs != "" && actAs != user {
		return nil, who, loginError(user, true, errImpersonation)
	}
	return nil, Identity{User: user}, nil
}
