package oauth

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
)

const (
	maxKeys = 1000
	// maxCandidates bounds the signatures that are computed for a token that names no key.
	maxCandidates          = 8
	minRSABits, maxRSABits = 2048, 16384
)

// algorithms leaves out "none" and HMAC, with which a published key would do to sign.
var (
	rsaAlgorithms = []jose.SignatureAlgorithm{jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512}
	ecAlgorithms  = map[int]jose.SignatureAlgorithm{256: jose.ES256, 384: jose.ES384, 521: jose.ES512}
	algorithms    = append([]jose.SignatureAlgorithm{jose.ES256, jose.ES384, jose.ES512, jose.EdDSA}, rsaAlgorithms...)
)

// key is a public key that may have signed tokens.
type key struct {
	id         string
	algorithms []jose.SignatureAlgorithm
	public     any
}

type keySet []key

// keyUse says which keys count, by their "use".
type keyUse int

const (
	signingOrUnmarked keyUse = iota
	markedForSigning
	anyUse
)

var errNoKeys = errors.New(`it has no key for signatures that is RSA of 2048 bits or more, EC or Ed25519, and has a fitting "use"`)

// parseKeys reads a JWK set (RFC 7517). It passes over keys that it cannot use, as section 5 asks.
func parseKeys(data []byte, use keyUse) (keys keySet, err error) {
	var set struct{ Keys []json.RawMessage }
	if json.Unmarshal(data, &set) != nil || set.Keys == nil {
		return nil, errors.New(`it is not a JSON object with a list of "keys"`)
	} else if len(set.Keys) > maxKeys {
		return nil, fmt.Errorf("it has more than %d keys", maxKeys)
	}
	for _, entry := range set.Keys {
		if k, usable := parseKey(entry, use); usable {
			keys = append(keys, k)
		}
	}
	if len(keys) == 0 {
		return nil, errNoKeys
	}
	return keys, nil
}

func parseKey(entry []byte, use keyUse) (k key, usable bool) {
	var about struct {
		Kid, Use, Alg        string
		Operations           []string `json:"key_ops"`
		Kty, Crv, N, E, X, Y string
	}
	if json.Unmarshal(entry, &about) != nil {
		return k, false
	}
	signs := about.Use == "sig" || about.Use == "" && use == signingOrUnmarked
	if use != anyUse && (!signs || about.Operations != nil && !slices.Contains(about.Operations, "verify")) {
		return k, false
	}
	// The library gets only the public numbers. It would reject a key for an odd certificate or thumbprint,
	// or for base64 with padding, which Java takes.
	members := map[string]string{"kty": about.Kty, "crv": about.Crv}
	for name, number := range map[string]string{"n": about.N, "e": about.E, "x": about.X, "y": about.Y} {
		if number != "" {
			members[name] = strings.NewReplacer("=", "", "+", "-", "/", "_").Replace(number)
		}
	}
	var parsed jose.JSONWebKey
	if plain, err := json.Marshal(members); err != nil || parsed.UnmarshalJSON(plain) != nil || !parsed.Valid() {
		return k, false
	}
	k = key{id: about.Kid, public: parsed.Key}
	switch public := parsed.Key.(type) {
	case *rsa.PublicKey:
		if bits := public.N.BitLen(); bits >= minRSABits && bits <= maxRSABits {
			k.algorithms = rsaAlgorithms
		}
	case *ecdsa.PublicKey:
		k.algorithms = []jose.SignatureAlgorithm{ecAlgorithms[public.Params().BitSize]}
	case ed25519.PublicKey:
		k.algorithms = []jose.SignatureAlgorithm{jose.EdDSA}
	}
	if only := jose.SignatureAlgorithm(about.Alg); only != "" { // RFC 8725, section 3.1
		k.algorithms = slices.DeleteFunc(slices.Clone(k.algorithms), func(a jose.SignatureAlgorithm) bool { return a != only })
	}
	return k, len(k.algorithms) > 0
}

// verify returns the payload if one of the keys signed it, and otherwise whether any has the id that it names.
func (keys keySet) verify(signed *jose.JSONWebSignature) (payload []byte, verified, known bool) {
	header, tried := signed.Signatures[0].Protected, 0
	for _, k := range keys {
		if header.KeyID != "" && header.KeyID != k.id {
			continue
		}
		known = true
		if tried < maxCandidates && slices.Contains(k.algorithms, jose.SignatureAlgorithm(header.Algorithm)) {
			tried++
			if payload, err := signed.Verify(k.public); err == nil {
				return payload, true, true
			}
		}
	}
	return nil, false, known
}

// keySource describes where an issuer's keys are.
type keySource struct {
	endpoint      endpoint
	authorization credential
	use           keyUse
	// lifetime, unless it is 0, is how long keys may be used while the issuer is away.
	refresh, lifetime          time.Duration
	pause, backoff, maxBackoff time.Duration
	warnings                   []string
}

func (k keySource) open(s Setup) (*cache[keySet], error) {
	if k.endpoint.file != "" {
		k.refresh, k.maxBackoff = min(k.refresh, rereadAfter), min(k.maxBackoff, rereadAfter)
	}
	return keep(s, source[keySet]{
		what: "the signing keys", endpoint: k.endpoint,
		identity: fmt.Sprintf("%q %q %d %d", k.endpoint.url, k.endpoint.file, k.use, k.lifetime),
		tuning:   fmt.Sprintf("%q %d", k.authorization, k.refresh),
		pause:    k.pause, backoff: k.backoff, maxBackoff: k.maxBackoff,
		warnings: append(k.warnings, k.endpoint.warnings()...),
		fetch:    func(ctx context.Context) (*fetched[keySet], error, error) { return k.fetch(ctx, s) },
	})
}

func (k keySource) fetch(ctx context.Context, s Setup) (_ *fetched[keySet], skew, err error) {
	authorization, err := k.authorization.read()
	if err != nil {
		return nil, nil, err
	}
	a, err := k.endpoint.ask(ctx, s, authorization, nil)
	if err != nil {
		return nil, a.skew, err
	}
	keys, err := parseKeys(a.body, k.use)
	if err != nil && !errors.Is(err, errNoKeys) { // a set without keys withdraws the old ones
		return nil, a.skew, err
	}
	result := &fetched[keySet]{value: keys, refreshAt: time.Now().Add(k.refresh)}
	if k.lifetime > 0 {
		result.expires = time.Now().Add(k.lifetime)
	}
	return result, a.skew, err
}
