package oauth

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/klamm/klamm/coordinator/trouble"
)

const (
	// keyPatience is how long a login waits for a key that it lacks. The whole login has 10 s.
	keyPatience = 5 * time.Second
	// maxTokenHeaderBytes bounds what is parsed before the signature is checked. It has room for a chain of certificates.
	maxTokenHeaderBytes = 16 << 10
)

// Grant is what a valid token proves.
type Grant struct {
	User    string
	Expires time.Time
}

type validate func(ctx context.Context, token string) (Grant, error)

// Validator is the server's half.
type Validator struct{ validate validate }

// NewValidator follows the listener's sasl.server.callback.handler.class.
func NewValidator(s Setup) (v Validator, err error) {
	if err := checkStrimziOptions(s.Options); err != nil {
		return v, err
	}
	switch s.Setting(ValidatorSetting) {
	case kafkaValidator, oldKafkaValidator:
		v.validate, err = newKafkaValidator(s)
	case strimziValidator:
		v.validate, err = newStrimziValidator(s)
	case unsignedValidator, "":
		v.validate, err = newUnsignedValidator(s)
	default:
		err = fmt.Errorf("klamm cannot load Java classes, so %s must be %s or Strimzi's", ValidatorSetting, kafkaValidator)
	}
	return v, err
}

// Check judges a client's first message.
func (v Validator) Check(ctx context.Context, first Message) (Grant, error) {
	grant, err := v.validate(ctx, first.token)
	if err == nil && first.actAs != "" && first.actAs != grant.User {
		return Grant{}, fmt.Errorf("user %.200q asks to act as another user", grant.User)
	}
	return grant, err
}

// signedTokens validates JWTs by an issuer's keys.
type signedTokens struct {
	keys  *cache[keySet]
	times timeRules
	// issuer is empty if any will do.
	issuer string
	// audiences are those of which a token must name one. With none, it must name none (RFC 7519, section 4.1.3).
	audiences   []string
	anyAudience bool
	// user makes the remaining checks, and names the user.
	user    func(claims) (string, error)
	trouble trouble.Reporter
}

func (v signedTokens) validate(ctx context.Context, token string) (grant Grant, err error) {
	c, err := v.verify(ctx, token)
	if err != nil {
		return grant, err
	}
	now := time.Now()
	v.compareClocks(c, now)
	if grant.User, err = v.user(c); err != nil {
		return Grant{}, err
	}
	if grant.Expires, err = v.times.check(c, now); err == nil {
		err = v.checkParties(c)
	}
	if err != nil {
		return Grant{}, fmt.Errorf("user %.200q: %w", grant.User, err)
	}
	return grant, nil
}

// verify returns the claims of a token that the issuer signed. Any failure hastens a refresh, since
// an issuer may also rotate keys that have no id, or keep the id.
func (v signedTokens) verify(ctx context.Context, token string) (claims, error) {
	if strings.IndexByte(token, '.') > maxTokenHeaderBytes {
		return nil, fmt.Errorf("the token's header is longer than %d bytes", maxTokenHeaderBytes)
	}
	signed, err := jose.ParseSignedCompact(token, algorithms)
	if _, other := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); other {
		return nil, errors.New("the token is unsigned, or its algorithm is not one of RSA, ECDSA or EdDSA")
	} else if err != nil {
		return nil, errNotJWT // the library's text may quote the token
	}
	ctx, cancel := context.WithTimeout(ctx, keyPatience)
	defer cancel()
	var payload []byte
	var known bool
	verified, err := v.keys.get(ctx, func(keys keySet) (verified bool) {
		payload, verified, known = keys.verify(signed)
		return verified
	})
	switch {
	case verified:
		return parseClaims(payload)
	case known:
		return nil, errors.New("the token's signature or algorithm does not fit the issuer's key")
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrUndecided, err)
	}
	return nil, errors.New("the token names a key that the issuer does not have")
}

// compareClocks finds an issuer that is ahead, also where the keys come from a file. A token that seems
// old proves nothing.
func (v signedTokens) compareClocks(c claims, now time.Time) {
	const peer = "the issuer of a client's token"
	issued, _ := c.date("iat")
	tolerance := max(v.times.early, defaultSkew)
	if ahead := issued.Sub(now); ahead > tolerance {
		v.trouble.Report(trouble.ClockSkew, peer, fmt.Errorf("the token was issued %s ahead of this broker's clock", ahead.Round(time.Second)))
	} else if ahead > -tolerance {
		v.trouble.Clear(peer, trouble.ClockSkew)
	}
}

func (v signedTokens) checkParties(c claims) error {
	if issuer, _ := c["iss"].(string); v.issuer != "" && issuer != v.issuer {
		return fmt.Errorf("the token is from the issuer %.200q, which is not the expected one", issuer)
	}
	audiences, _ := c.texts("aud")
	switch {
	case v.anyAudience:
	case len(v.audiences) == 0 && c["aud"] != nil:
		return fmt.Errorf("the token is for the audience %.200q, and sasl.oauthbearer.expected.audience is not set", strings.Join(audiences, ","))
	case len(v.audiences) > 0 && !slices.ContainsFunc(audiences, func(a string) bool { return slices.Contains(v.audiences, a) }):
		return fmt.Errorf("the token is for the audience %.200q, which is not the expected one", strings.Join(audiences, ","))
	}
	return nil
}
