package compat

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha512"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	tokenSecret = "tokens-s3cret"
	hourMillis  = int64(time.Hour / time.Millisecond)
)

// withTokens gives a cluster a listener for users, and a secret for their tokens.
func withTokens(options *harness.Options) {
	options.Security = &harness.Security{Protocol: "SASL_PLAINTEXT", Beside: true}
	options.Settings["delegation.token.secret.key"] = tokenSecret
}

func hmacOf(id string) []byte {
	h := hmac.New(sha512.New, []byte(tokenSecret))
	h.Write([]byte(id))
	return h.Sum(nil)
}

func newToken(owner string, lifetime int64, renewers ...string) *kmsg.CreateDelegationTokenRequest {
	request := &kmsg.CreateDelegationTokenRequest{MaxLifetimeMillis: lifetime}
	if owner != "" {
		request.OwnerPrincipalType, request.OwnerPrincipalName = new("User"), &owner
	}
	for _, name := range renewers {
		request.Renewers = append(request.Renewers, kmsg.CreateDelegationTokenRequestRenewer{PrincipalType: "User", PrincipalName: name})
	}
	return request
}

func renewToken(id string, period int64) kmsg.Request {
	return &kmsg.RenewDelegationTokenRequest{HMAC: hmacOf(id), RenewTimeMillis: period}
}

func expireToken(id string, period int64) kmsg.Request {
	return &kmsg.ExpireDelegationTokenRequest{HMAC: hmacOf(id), ExpiryPeriodMillis: period}
}

func tokensOf(users ...string) *kmsg.DescribeDelegationTokenRequest {
	request := &kmsg.DescribeDelegationTokenRequest{}
	for _, name := range users {
		request.Owners = append(request.Owners, kmsg.DescribeDelegationTokenRequestOwner{PrincipalType: "User", PrincipalName: name})
	}
	return request
}

// inHours turns times into the hours from now.
func inHours(times ...*int64) {
	for _, at := range times {
		if *at > 0 {
			*at = int64(time.Until(time.UnixMilli(*at)).Round(time.Hour) / time.Hour)
		}
	}
}

func maskHMAC(id string, given *[]byte) {
	if hmac.Equal(*given, hmacOf(id)) {
		*given = []byte("that of the id")
	}
}

// aboutToken is ask for the APIs of tokens. It returns the id of a new one, which later replies show as its label.
func (s *side) aboutToken(label string, version int16, request kmsg.Request) (id string) {
	s.t.Helper()
	request.SetVersion(version)
	response := send[kmsg.Response](s, request)
	switch r := response.(type) {
	case *kmsg.CreateDelegationTokenResponse:
		if id = r.TokenID; id != "" {
			s.texts[id] = fmt.Sprintf("<%s in v%d, with %d letters>", label, version, len(id))
		}
		maskHMAC(id, &r.HMAC)
		inHours(&r.IssueTimestamp, &r.ExpiryTimestamp, &r.MaxTimestamp)
	case *kmsg.RenewDelegationTokenResponse:
		inHours(&r.ExpiryTimestamp)
	case *kmsg.ExpireDelegationTokenResponse:
		inHours(&r.ExpiryTimestamp)
	case *kmsg.DescribeDelegationTokenResponse:
		for i := range r.TokenDetails {
			t := &r.TokenDetails[i]
			maskHMAC(t.TokenID, &t.HMAC)
			inHours(&t.IssueTimestamp, &t.ExpiryTimestamp, &t.MaxTimestamp)
		}
		slices.SortFunc(r.TokenDetails, func(a, b kmsg.DescribeDelegationTokenResponseTokenDetail) int {
			return cmp.Compare(s.texts[a.TokenID], s.texts[b.TokenID])
		})
	}
	key := kmsg.Key(request.Key())
	s.asked[apiVersion{key, version}] = true
	s.note(key.Name(), version, label, response)
	return id
}

func (s *side) eachAboutToken(label string, request kmsg.Request) (ids []string) {
	s.t.Helper()
	for _, version := range s.versions(kmsg.Key(request.Key())) {
		if id := s.aboutToken(label, version, request); id != "" {
			ids = append(ids, id)
		}
	}
	return ids
}

func (s *side) readToken(label, id string) {
	var content map[string]any
	harness.Check(s.t, s.cluster.ZooKeeper.GetJSON("/delegation_token/tokens/"+id, &content))
	for key, value := range content {
		if number, ok := value.(float64); ok && key != "version" {
			at := int64(number)
			inHours(&at)
			content[key] = at
		}
	}
	out := fields{}
	s.flattenJSON(out, "", "", content)
	s.transcript = append(s.transcript, exchange{api: "ZooKeeper", label: label, fields: out})
}

// useTokens leaves no token behind. Without ACLs it is anyone's right to make and see another's.
func useTokens(s *side) {
	alice, bob, carol := s.as("alice"), s.as("bob"), s.as("carol")
	id := alice.aboutToken("for days", 3, newToken("", 72*hourMillis, "bob", "CN=a b*~+/é", ""))
	s.readToken("a new token", id)
	ids := append(alice.eachAboutToken("by default", newToken("", -1)), id,
		alice.aboutToken("for hours", 3, newToken("alice", 2*hourMillis, "bob", "bob")),
		alice.aboutToken("for too long", 3, newToken("", 1000*hourMillis)),
		alice.aboutToken("for no time", 3, newToken("", 0)))
	alice.eachAboutToken("a group as renewer", changed(newToken("", -1, "bob"), func(r *kmsg.CreateDelegationTokenRequest) { r.Renewers[0].PrincipalType = "Group" }))
	if forAlice := carol.aboutToken("for another", 3, newToken("alice", -1)); forAlice != "" {
		s.readToken("a token for another", forAlice)
		carol.eachAboutToken("by the requester", renewToken(forAlice, -1))
		ids = append(ids, forAlice)
	}

	for name, change := range (table[func(string, int64) kmsg.Request]{"renewing": renewToken, "expiring": expireToken}).all {
		alice.eachAboutToken(name+" by the owner", change(id, 5*hourMillis))
		bob.aboutToken(name+" by a renewer", 2, change(id, 30*hourMillis))
		bob.aboutToken(name+" past its life", 2, change(id, 100*hourMillis))
		carol.eachAboutToken(name+" by a stranger", change(id, hourMillis))
		carol.eachAboutToken(name+" at once by a stranger", change(id, -1))
		alice.eachAboutToken(name+" an unknown token", change("unknown", -1))
		s.eachAboutToken(name+" without a login", change(id, -1))
	}
	alice.aboutToken("renewing by default", 2, renewToken(id, -1))
	s.readToken("a renewed token", id)

	for name, user := range (table[*side]{"the owner": alice, "a renewer": bob, "a stranger": carol, "nobody": s}).all {
		user.eachAboutToken("all, by "+name, tokensOf())
		user.eachAboutToken("a renewer's, by "+name, tokensOf("bob", "nobody"))
		user.eachAboutToken("a requester's, by "+name, tokensOf("carol"))
		user.eachAboutToken("nobody's, by "+name, &kmsg.DescribeDelegationTokenRequest{Owners: []kmsg.DescribeDelegationTokenRequestOwner{}})
	}

	ended := send[*kmsg.ExpireDelegationTokenResponse](bob, expireToken(id, 0)).ExpiryTimestamp
	time.Sleep(time.Until(time.UnixMilli(ended + 2))) // the broker shares this clock
	alice.eachAboutToken("renewing too late", renewToken(id, -1))
	alice.eachAboutToken("expiring too late", expireToken(id, hourMillis))
	bob.eachAboutToken("with one that has run out", tokensOf("bob"))
	for i, id := range ids {
		alice.aboutToken("revoking", int16(i%3), expireToken(id, -1))
	}
	alice.eachAboutToken("revoking again", expireToken(id, -1))
	alice.eachAboutToken("none left", tokensOf())
}

func useTokensWithRights(s *side) {
	alice, carol := s.as("alice"), s.as("carol")
	own := alice.aboutToken("her own", 3, newToken("", -1, "bob"))
	ids := []string{own, alice.aboutToken("her second", 3, newToken("alice", -1))}
	for name, user := range (table[*side]{"the owner": alice, "a renewer": s.as("bob"), "a stranger": carol}).all {
		user.eachAboutToken("without rights, by "+name, tokensOf())
		user.eachAboutToken("the owner's, without rights, by "+name, tokensOf("alice"))
		user.aboutToken("without rights, by "+name, 2, renewToken(own, hourMillis))
	}
	user, token := kmsg.ACLResourceTypeUser, kmsg.ACLResourceTypeDelegationToken
	may := func(operation kmsg.ACLOperation, resource acl) acl {
		return aclFor("User:carol", allow, operation, resource)
	}
	for label, acls := range (table[[]acl]{
		"CreateTokens":            {may(kmsg.ACLOperationCreateTokens, literal(user, "User:alice"))},
		"CreateTokens, bare name": {may(kmsg.ACLOperationCreateTokens, literal(user, "alice"))},
		"DescribeTokens":          {may(kmsg.ACLOperationDescribeTokens, prefixed(user, "User:a"))},
		"Describe on a user":      {may(kmsg.ACLOperationDescribe, literal(user, "*"))},
		"All on another user":     {may(kmsg.ACLOperationAll, literal(user, "User:bob"))},
		"All on users":            {may(kmsg.ACLOperationAll, literal(user, "*"))},
		"All on the cluster":      {may(kmsg.ACLOperationAll, theCluster)},
		"All on tokens":           {may(kmsg.ACLOperationAll, literal(token, "*"))},
		"Describe on one token":   {may(kmsg.ACLOperationDescribe, literal(token, own))},
		"all tokens but one":      {may(kmsg.ACLOperationDescribe, literal(token, "*")), aclFor("User:carol", deny, kmsg.ACLOperationDescribe, literal(token, own))},
	}).all {
		s.under(acls, func() {
			carol.eachAboutToken("with "+label, tokensOf())
			carol.eachAboutToken("with "+label, expireToken(own, -1))
			if id := carol.aboutToken("with "+label, 3, newToken("alice", -1)); id != "" {
				carol.eachAboutToken("as the requester, with "+label, tokensOf())
				alice.aboutToken("revoking", 2, expireToken(id, -1))
			}
		})
	}
	for _, id := range ids {
		alice.aboutToken("revoking", 2, expireToken(id, -1))
	}
}
