package oauth

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"time"
)

// assumedLifetime is that of a token that comes with no word of its own.
const assumedLifetime = 5 * time.Minute

// credential is a secret that is given as text, or is in a file that may change.
type credential struct{ prefix, text, file string }

func basic(id, secret string) credential {
	return credential{prefix: "Basic ", text: base64.StdEncoding.EncodeToString([]byte(id + ":" + secret))}
}

func (c credential) isSet() bool { return c.text != "" || c.file != "" }

func (c credential) read() (string, error) {
	if c.file == "" {
		if c.text == "" {
			return "", nil
		}
		return c.prefix + c.text, nil
	}
	data, err := readFile(c.file)
	text := strings.TrimSpace(string(data))
	if err == nil && (text == "" || strings.ContainsAny(text, " \t\r\n")) {
		err = fmt.Errorf("%s does not hold a token alone", c.file)
	}
	return c.prefix + text, err
}

// tokenSource describes how to get a token: ready made, or by a request to the issuer (RFC 6749).
type tokenSource struct {
	ready credential

	endpoint      endpoint
	authorization credential
	form          map[string]credential

	// maxLifetime, unless it is 0, shortens the time for which a token is used.
	maxLifetime time.Duration
}

// refreshRule is Kafka's for when to replace a token (KIP-255).
type refreshRule struct {
	factor, jitter    float64
	minPeriod, buffer time.Duration
}

func readRefreshRule(v values) refreshRule {
	return refreshRule{
		factor: v.number("sasl.login.refresh.window.factor", 0.8), jitter: v.number("sasl.login.refresh.window.jitter", 0.05),
		minPeriod: v.span("sasl.login.refresh.min.period.seconds", time.Second, time.Minute),
		buffer:    v.span("sasl.login.refresh.buffer.seconds", time.Second, 5*time.Minute),
	}
}

// after returns how long to keep a new token. Unlike Kafka's rule it always leaves some of the lifetime.
func (r refreshRule) after(lifetime time.Duration) time.Duration {
	wait := time.Duration(float64(lifetime) * min(r.factor+r.jitter*rand.Float64(), 0.95))
	if r.minPeriod+r.buffer < lifetime {
		wait = min(max(wait, r.minPeriod), lifetime-r.buffer)
	}
	return wait
}

func (t tokenSource) open(s Setup) (_ *cache[string], err error) {
	settings := s.settings(&err)
	rule := readRefreshRule(settings)
	from := source[string]{
		what: "a token", endpoint: t.endpoint, warnings: t.endpoint.warnings(), pause: defaultPause,
		identity:   fmt.Sprintf("%q %q %q %q %d", t.ready, t.endpoint.url, t.authorization, t.form, t.maxLifetime),
		tuning:     fmt.Sprint(rule),
		backoff:    settings.span("sasl.login.retry.backoff.ms", time.Millisecond, 100*time.Millisecond),
		maxBackoff: settings.span("sasl.login.retry.backoff.max.ms", time.Millisecond, 10*time.Second),
		fetch:      func(ctx context.Context) (*fetched[string], error, error) { return t.request(ctx, s, rule) },
	}
	if t.ready.isSet() {
		from.endpoint, from.warnings, from.fetch = endpoint{file: t.ready.file}, nil, t.readReady
	}
	if err != nil {
		return nil, err
	}
	return keep(s, from)
}

func (t tokenSource) readReady(context.Context) (_ *fetched[string], skew, err error) {
	token, err := t.ready.read()
	if err != nil {
		return nil, nil, err
	} else if !tokenShape.MatchString(token) {
		return nil, nil, errors.New("it does not hold a token")
	}
	expires := expiryOf(token)
	if !expires.IsZero() && time.Now().After(expires) {
		return nil, nil, fmt.Errorf("the token there expired at %s", expires.UTC().Format(time.RFC3339))
	}
	return &fetched[string]{value: token, expires: expires, refreshAt: time.Now().Add(rereadAfter)}, nil, nil
}

func (t tokenSource) request(ctx context.Context, s Setup, rule refreshRule) (_ *fetched[string], skew, err error) {
	authorization, err := t.authorization.read()
	if err != nil {
		return nil, nil, err
	}
	form := url.Values{}
	for name, c := range t.form {
		value, err := c.read()
		if err != nil {
			return nil, nil, err
		} else if value != "" {
			form.Set(name, value)
		}
	}
	a, err := t.endpoint.ask(ctx, s, authorization, form)
	if err != nil {
		return nil, a.skew, err
	}
	now := time.Now()
	token, lifetime, err := parseTokenAnswer(a.body, now)
	if err != nil {
		return nil, a.skew, err
	}
	if t.maxLifetime > 0 {
		lifetime = min(lifetime, t.maxLifetime)
	}
	return &fetched[string]{value: token, expires: now.Add(lifetime), refreshAt: now.Add(rule.after(lifetime))}, a.skew, nil
}

// parseTokenAnswer reads RFC 6749's answer. The lifetime is the shorter of expires_in and what the token's exp leaves.
func parseTokenAnswer(body []byte, now time.Time) (token string, lifetime time.Duration, err error) {
	var said struct {
		Token     string      `json:"access_token"`
		ExpiresIn json.Number `json:"expires_in"` // some issuers put it in quotes
	}
	if json.Unmarshal(body, &said) != nil || !tokenShape.MatchString(said.Token) {
		return "", 0, errors.New("its answer is not JSON with a usable access_token")
	}
	lifetime = assumedLifetime
	seconds, _ := said.ExpiresIn.Float64()
	if seconds > 0 {
		lifetime = max(time.Duration(min(seconds, longest.Seconds())*float64(time.Second)), time.Second)
	}
	switch expires := expiryOf(said.Token); {
	case expires.IsZero():
	case !expires.After(now):
		return "", 0, fmt.Errorf("the new token expired %s ago, by this clock", now.Sub(expires).Round(time.Second))
	case seconds <= 0 || expires.Sub(now) < lifetime:
		lifetime = expires.Sub(now)
	}
	return said.Token, lifetime, nil
}

// expiryOf returns the zero time for a token that is not a JWT with exp.
func expiryOf(token string) time.Time {
	_, c, _, _ := readUnverified(token)
	expires, _ := c.date("exp")
	return expires
}
