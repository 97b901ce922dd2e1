package znode

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"
)

// Where Kafka keeps delegation tokens. A notice holds the bare id of the token that has changed.
const (
	TokensPath        = "/delegation_token/tokens"
	TokenChangesPath  = "/delegation_token/token_changes"
	TokenChangePrefix = TokenChangesPath + "/token_change_"
)

// TokenPath holds a delegation token.
func TokenPath(id string) string { return TokensPath + "/" + id }

// Token is a delegation token (KIP-48) without its HMAC, which is never stored.
type Token struct {
	ID string
	// Principals are written like "User:alice". The Requester asked for the token (KIP-373).
	Owner, Requester string
	Renewers         []string
	// Times are in Unix milliseconds. A renewal moves Expiry, up to Max.
	Issued, Expiry, Max int64
}

// ValidUntil is the last millisecond in which the token counts.
func (t Token) ValidUntil() int64 { return min(t.Expiry, t.Max) }

var likeJava = strings.NewReplacer("+", "%20", "~", "%7E")

// Escape is how Kafka writes a name or a principal in ZooKeeper. url.QueryUnescape is its reverse.
func Escape(text string) string { return likeJava.Replace(url.QueryEscape(text)) }

// Encode writes version 3. With old set it writes version 1, the only one that Kafka before 3.3 reads, unless
// that would lose the requester.
func (t Token) Encode(old bool) []byte {
	renewers := make([]string, len(t.Renewers))
	for i, renewer := range t.Renewers {
		renewers[i] = Escape(renewer)
	}
	fields := object{
		"version": 1, "tokenId": t.ID, "owner": Escape(t.Owner), "renewers": renewers,
		"issueTimestamp": t.Issued, "expiryTimestamp": t.Expiry, "maxTimestamp": t.Max,
	}
	if !old || t.Requester != t.Owner {
		fields["version"], fields["tokenRequester"] = 3, Escape(t.Requester)
	}
	return encode(fields)
}

// DecodeToken reads versions 1 to 3.
func DecodeToken(data []byte) (Token, error) {
	var j struct {
		Version                                       int
		TokenID, Owner, TokenRequester                string
		Renewers                                      []string
		IssueTimestamp, ExpiryTimestamp, MaxTimestamp *int64
	}
	switch err := json.Unmarshal(data, &j); {
	case err != nil:
		return Token{}, err
	case j.Version < 1 || j.Version > 3:
		return Token{}, fmt.Errorf("its version is %d, and not from 1 to 3", j.Version)
	case j.TokenID == "" || j.IssueTimestamp == nil || j.ExpiryTimestamp == nil || j.MaxTimestamp == nil:
		return Token{}, errors.New("it needs tokenId, issueTimestamp, expiryTimestamp and maxTimestamp")
	case j.Version < 3:
		j.TokenRequester = j.Owner
	}
	principals := append([]string{j.Owner, j.TokenRequester}, j.Renewers...)
	for i, escaped := range principals {
		principal, err := url.QueryUnescape(escaped)
		if err != nil || !strings.Contains(principal, ":") {
			return Token{}, fmt.Errorf("%.60q is not an escaped principal, such as User%%3Aalice", escaped)
		}
		principals[i] = principal
	}
	return Token{
		ID: j.TokenID, Owner: principals[0], Requester: principals[1], Renewers: principals[2:],
		Issued: *j.IssueTimestamp, Expiry: *j.ExpiryTimestamp, Max: *j.MaxTimestamp,
	}, nil
}

func explainToken(data []byte) (string, error) {
	t, err := DecodeToken(data)
	return fmt.Sprintf("a delegation token of %s, valid until %s", t.Owner, time.UnixMilli(t.ValidUntil()).UTC().Format(time.RFC3339)), err
}
