package oauth

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
)

const (
	// tokenPatience is how long a login waits for a token that it lacks. A broker hangs up after 10 s.
	tokenPatience = 8 * time.Second
	// replaceRefusedAfter is how old a token must be for a broker's refusal to hasten the next.
	replaceRefusedAfter = 5 * time.Second
)

// login is the client's half.
type login struct {
	tokens     *cache[string]
	extensions map[string]string
}

// NewLogin follows sasl.login.callback.handler.class.
func NewLogin(s Setup) (_ sasl.Mechanism, err error) {
	if err := checkStrimziOptions(s.Options); err != nil {
		return nil, err
	}
	var l login
	var prefix string
	switch s.Setting(LoginSetting) {
	case kafkaLogin, oldKafkaLogin:
		prefix = "extension_"
		l.tokens, err = newKafkaTokens(s)
	case strimziLogin:
		prefix = strimziExtension
		l.tokens, err = newStrimziTokens(s)
	case unsignedLogin, "":
		prefix = "unsecuredLoginExtension_"
		l.tokens, err = newUnsignedTokens(s)
	default:
		err = fmt.Errorf("klamm cannot load Java classes, so %s must be %s or Strimzi's", LoginSetting, kafkaLogin)
	}
	if err != nil {
		return nil, err
	}
	l.extensions = withPrefix(s.Options, prefix)
	for key, value := range l.extensions {
		if !isExtension(key, value) {
			return nil, fmt.Errorf("the JAAS option %.60q needs a name of letters only, other than auth, and a value in ASCII", prefix+key)
		}
	}
	return l, nil
}

func (login) Name() string { return "OAUTHBEARER" }

func (l login) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, tokenPatience)
	defer cancel()
	auth := oauth.Auth{Extensions: l.extensions}
	if found, err := l.tokens.get(ctx, func(token string) bool { auth.Token = token; return true }); err != nil {
		return nil, nil, err
	} else if !found {
		return nil, nil, l.tokens.explain(errors.New("the token expired as it came"))
	}
	_, message, err := auth.AsMechanism().Authenticate(ctx, host)
	return &session{tokens: l.tokens}, message, err
}

type session struct {
	tokens  *cache[string]
	refused bool
}

// Challenge answers a refusal as RFC 7628 asks, after which the broker sends its error. The issuer may
// have withdrawn the token's key, so the next login should have a new token.
func (s *session) Challenge(challenge []byte) (done bool, reply []byte, err error) {
	if s.refused {
		return false, nil, errors.New("the broker refuses the token")
	}
	if s.refused = len(challenge) > 0; s.refused {
		s.tokens.refreshIfOlder(replaceRefusedAfter)
		return false, []byte{1}, nil
	}
	return true, nil, nil
}
