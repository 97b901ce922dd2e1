package authn

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"strings"

	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/security"
)

var (
	errMalformed     = errors.New("the SASL message is malformed")
	errImpersonation = errors.New("the client asks to act as another user")
	errWrongPassword = errors.New("the user is unknown or the password is wrong")
)

// plainUsers holds a hash of each password, so that comparing takes the same time whatever its length.
type plainUsers map[string][sha256.Size]byte

func plainUsersOf(modules []security.Module) (begin func() server.Exchange, err error) {
	users, found := plainUsers{}, false
	for _, m := range modules {
		if m.Class != security.PlainModule {
			continue
		}
		found = true
		for option, password := range m.Options {
			if user, ok := strings.CutPrefix(option, "user_"); ok {
				if _, earlier := users[user]; !earlier {
					users[user] = sha256.Sum256([]byte(password))
				}
			}
		}
	}
	if !found {
		return nil, fmt.Errorf("PLAIN needs a %s, in listener.name.<listener>.plain.sasl.jaas.config or the JAAS file's KafkaServer section", security.PlainModule)
	}
	return func() server.Exchange { return users }, nil
}

// Step checks the one message of RFC 4616.
func (u plainUsers) Step(message []byte) (reply []byte, user string, err error) {
	fields := strings.SplitN(string(message), "\x00", 4)
	if len(fields) != 3 || fields[1] == "" || fields[2] == "" {
		return nil, "", errMalformed
	}
	actAs, user, given := fields[0], fields[1], sha256.Sum256([]byte(fields[2]))
	if wanted, known := u[user]; subtle.ConstantTimeCompare(wanted[:], given[:]) != 1 || !known {
		return nil, "", loginError(user, known, errWrongPassword)
	}
	if actAs != "" && actAs != user {
		return nil, "", loginError(user, true, errImpersonation)
	}
	return nil, user, nil
}

// loginError names only a user who exists: any other name may be a password typed in the wrong place.
func loginError(user string, known bool, cause error) error {
	if !known {
		return cause
	}
	return fmt.Errorf("user %q: %w", user, cause)
}
