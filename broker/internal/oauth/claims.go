package oauth

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
)

// claims are a JWT's header or payload. Numbers are json.Number.
type claims map[string]any

var errNotJWT = errors.New("the token is not a JWT")

func parseClaims(data []byte) (c claims, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if !json.Valid(data) || decoder.Decode(&c) != nil || c == nil {
		return nil, errNotJWT
	}
	return c, nil
}

// readUnverified takes a JWT apart, and checks no signature.
func readUnverified(token string) (header, payload claims, signature string, err error) {
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 3 {
		return nil, nil, "", errNotJWT
	}
	var both [2]claims
	for i := range both {
		data, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[i], "="))
		if err == nil {
			both[i], err = parseClaims(data)
		}
		if err != nil {
			return nil, nil, "", errNotJWT
		}
	}
	return both[0], both[1], parts[2], nil
}

// date returns a claim in seconds since 1970, or the zero time if it is absent.
func (c claims) date(name string) (time.Time, error) {
	if c[name] == nil {
		return time.Time{}, nil
	}
	number, _ := c[name].(json.Number)
	seconds, err := number.Float64()
	if err != nil || seconds < 0 {
		return time.Time{}, fmt.Errorf("the token's %s is not a time", name)
	}
	latest := float64(time.Now().Add(longest).Unix())
	return time.UnixMilli(int64(math.Min(seconds, latest) * 1000)), nil
}

// texts returns a claim that is a string or a list of strings.
func (c claims) texts(name string) (texts []string, ok bool) {
	switch value := c[name].(type) {
	case string:
		return []string{value}, true
	case []any:
		for _, item := range value {
			text, isText := item.(string)
			if !isText {
				return nil, false
			}
			texts = append(texts, text)
		}
		return texts, true
	}
	return nil, false
}

// timeRules are the checks of exp, nbf and iat.
type timeRules struct {
	// late and early are the allowances for exp and for nbf.
	late, early   time.Duration
	needsIssuedAt bool
}

// check returns when the token expires.
func (r timeRules) check(c claims, now time.Time) (time.Time, error) {
	expires, badExpiry := c.date("exp")
	notBefore, badStart := c.date("nbf")
	issued, badIssue := c.date("iat")
	switch err := cmp.Or(badExpiry, badStart, badIssue); {
	case err != nil:
		return expires, err
	case expires.IsZero():
		return expires, errors.New("the token has no exp")
	case issued.IsZero() && r.needsIssuedAt:
		return expires, errors.New("the token has no iat")
	case now.Sub(expires) >= r.late:
		return expires, fmt.Errorf("the token expired %s ago, by this broker's clock", now.Sub(expires).Round(time.Second))
	case notBefore.Sub(now) > r.early:
		return expires, fmt.Errorf("the token is not valid for another %s, by this broker's clock", notBefore.Sub(now).Round(time.Second))
	case expires.Before(issued) && r.needsIssuedAt, expires.Before(notBefore):
		return expires, errors.New("the token expires before it begins")
	}
	return expires, nil
}

// subject returns a claim that is a string, trimmed as Kafka does.
func (c claims) subject(name string) (string, error) {
	text, _ := c[name].(string)
	if text = javaTrim(text); text == "" {
		return "", fmt.Errorf("the token names no user in %s", name)
	}
	return text, nil
}

// javaTrim differs from strings.TrimSpace, which would make one user of names that Kafka tells apart.
func javaTrim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return r <= ' ' })
}
