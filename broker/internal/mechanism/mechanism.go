// Package mechanism holds the SASL mechanisms, each with its client and its server half. A mechanism
// is one file and one entry in All, from which the settings, the listeners and the clients take it.
//
// No error holds a secret. An Exchange is for one goroutine; everything else is safe for concurrent use.
package mechanism

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm/klamm/broker/internal/upkeep"
	"github.com/klamm/klamm/coordinator/trouble"
)

// All lists the mechanisms that klamm has.
var All = []Mechanism{
	plainMechanism,
	scramSHA256.mechanism(),
	scramSHA512.mechanism(),
	oauthBearerMechanism,
	gssapiMechanism,
}

// Mechanism is one SASL mechanism.
type Mechanism struct {
	Name string
	// Module is the Java class that names the mechanism's entries in a JAAS configuration.
	Module string
	// NewClient returns the half that logs in to a broker.
	NewClient func(Setup) (sasl.Mechanism, error)
	// NewServer is called whenever a listener's settings change. begin is called for each login.
	NewServer func(Setup) (begin func() Exchange, err error)
}

// Setup is what either half of a mechanism is made from.
type Setup struct {
	Modules []Module
	// Setting returns a setting of the listener, or of the client's file, by Kafka's name for it.
	Setting func(name string) string
	// Users is for the server's half only.
	Users  Users
	Logger zerolog.Logger
	// Trouble takes what the doctor should know of. It may be left unset.
	Trouble trouble.Reporter
	// Kept carries what a mechanism has fetched over to the listener's next build. It is nil for a client's file.
	Kept *upkeep.Set
	JVM  JVM
	// TLS loads the stores that get names by Kafka's ssl.* settings, for a connection to host.
	TLS func(get func(string) string, host string) (*tls.Config, error)
	// IsUnknownURL, if set, reports whether a URL came from that setting dynamically, and is in no static one.
	IsUnknownURL func(setting, url string) bool
}

// JVM holds the system properties and the environment that a Java broker or client would have here.
type JVM struct{ Properties, Variables map[string]string }

// ErrTryAgain marks a login that could not be judged. The connection is closed without a verdict, since
// clients give up on a refusal.
var ErrTryAgain = errors.New("the client should try again")

// Module is one entry of a JAAS configuration.
type Module struct {
	Class   string
	Options map[string]string
}

// Exchange is the server's half of one login.
type Exchange interface {
	// Step answers the client's next message. The identity has a user once the client has authenticated.
	// ctx ends with the connection.
	Step(ctx context.Context, message []byte) (reply []byte, who Identity, err error)
}

// Identity is whom a login has proved the client to be.
type Identity struct {
	User string
	// Expires, unless it is zero, is when the credential runs out, and the session with it (KIP-368).
	Expires time.Time
	// Token is nil unless the client logged in by a delegation token.
	Token Token
}

// Token is a delegation token, which may be revoked or cut short while its sessions last.
type Token interface {
	// Valid is cheap enough to call for each request.
	Valid() bool
}

// Named returns a mechanism, or false if klamm has none of that name.
func Named(name string) (Mechanism, bool) {
	if i := slices.Index(Names(), name); i >= 0 {
		return All[i], true
	}
	return Mechanism{}, false
}

// Names returns the name of every mechanism.
func Names() (names []string) {
	for _, m := range All {
		names = append(names, m.Name)
	}
	return names
}

// NamesInProse returns them as "A, B and C".
func NamesInProse() string { return inProse(Names()) }

// CheckModule rejects a login module that belongs to no mechanism.
func CheckModule(class string) error {
	var known []string
	for _, m := range All {
		if m.Module == class {
			return nil
		}
		known = append(known, m.Module[strings.LastIndexByte(m.Module, '.')+1:])
	}
	return fmt.Errorf("klamm knows only %s", inProse(slices.Compact(known)))
}

func inProse(names []string) string {
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " and " + names[last]
}

// passwordOptions returns the options of the module that has a username and password, preferably
// one of that class. Java takes them from either password module, whatever the mechanism.
func passwordOptions(mechanism, class string, modules []Module) (map[string]string, error) {
	for _, wanted := range []string{class, PlainModule, ScramModule} {
		for _, m := range modules {
			if m.Class == wanted && m.Options["username"] != "" && m.Options["password"] != "" {
				return m.Options, nil
			}
		}
	}
	return nil, fmt.Errorf("logging in by %s needs a %s with username and password, in sasl.jaas.config or the JAAS file", mechanism, class)
}

var (
	errMalformed     = errors.New("the SASL message is malformed")
	errImpersonation = errors.New("the client asks to act as another user")
	errWrongPassword = errors.New("the user is unknown or the password is wrong")
)

// loginError names only a user who exists: any other name may be a password typed in the wrong place.
func loginError(user string, known bool, cause error) error {
	if !known {
		return cause
	}
	return fmt.Errorf("user %q: %w", user, cause)
}
