package oauth

import (
	"errors"
	"regexp"
	"strings"
)

// Refusal is the challenge that tells a client that its token is not taken (RFC 7628, section 3.2.2).
const Refusal = `{"status":"invalid_token"}`

// The grammar of RFC 7628, section 3.1, with the token of RFC 6750.
var (
	headerShape    = regexp.MustCompile(`^n,(?:a=((?:[^\x00=,]|=2C|=3D)+))?,$`)
	pairKeyShape   = regexp.MustCompile(`^[A-Za-z]+$`)
	pairValueShape = regexp.MustCompile(`^[\x20-\x7e\t\r\n]+$`)
	tokenShape     = regexp.MustCompile(`^[A-Za-z0-9._~+/-]+=*$`)
)

var errMalformed = errors.New("the SASL message is malformed")

// Message is a client's first message. Its extensions (KIP-342) are dropped, since nothing here reads them.
type Message struct{ token, actAs string }

// ParseMessage reads one.
func ParseMessage(data []byte) (m Message, err error) {
	text, ended := strings.CutSuffix(string(data), "\x01\x01")
	header, pairs, _ := strings.Cut(text, "\x01")
	match := headerShape.FindStringSubmatch(header)
	if !ended || match == nil {
		return m, errMalformed
	}
	m.actAs = strings.NewReplacer("=2C", ",", "=3D", "=").Replace(match[1])
	for pair := range strings.SplitSeq(pairs, "\x01") {
		key, value, _ := strings.Cut(pair, "=")
		if key != "auth" {
			if !isExtension(key, value) {
				return Message{}, errMalformed
			}
			continue
		}
		scheme, token, _ := strings.Cut(value, " ")
		if token = strings.TrimLeft(token, " "); m.token != "" || !strings.EqualFold(scheme, "Bearer") || !tokenShape.MatchString(token) {
			return Message{}, errMalformed
		}
		m.token = token
	}
	if m.token == "" {
		return Message{}, errMalformed
	}
	return m, nil
}

func isExtension(key, value string) bool {
	return key != "auth" && pairKeyShape.MatchString(key) && pairValueShape.MatchString(value)
}
