package api

import (
	"context"
	"slices"
	"strings"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/token"
	"github.com/klamm/klamm/coordinator"
)

func createDelegationTokenAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.CreateDelegationToken, maxVersion: 3, maxBytes: maxSmallRequestBytes,
		authorize: byHandler,
		serve:     withCall(p.delegationTokens().create),
	}
}

func renewDelegationTokenAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.RenewDelegationToken, maxVersion: 2, maxBytes: maxSmallRequestBytes,
		authorize: byHandler,
		serve:     withCall(p.delegationTokens().renew),
	}
}

func expireDelegationTokenAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.ExpireDelegationToken, maxVersion: 2, maxBytes: maxSmallRequestBytes,
		authorize: byHandler,
		serve:     withCall(p.delegationTokens().expire),
	}
}

func describeDelegationTokenAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DescribeDelegationToken, maxVersion: 3, maxBytes: maxSmallRequestBytes,
		authorize: byHandler,
		serve:     withCall(p.delegationTokens().describe),
	}
}

const userType = "User"

// delegationTokens serves KIP-48 and KIP-373. No ACL lets anyone but its owner and renewers change a token.
type delegationTokens struct {
	tokens *token.Manager
	acls   *acl.Authorizer
	logger zerolog.Logger
}

func (p *parts) delegationTokens() delegationTokens {
	return delegationTokens{p.Tokens, p.ACLs, p.sampledLogger}
}

// mayAskForTokens is false for a client that has not proved who it is, or has only by a token. Otherwise a
// token's holder could outlive it.
func mayAskForTokens(call *server.Call) bool {
	return call.Principal != server.Anonymous && !call.ByToken
}

func (h delegationTokens) refusal(call *server.Call) error {
	switch {
	case !mayAskForTokens(call):
		return kerr.DelegationTokenRequestNotAllowed
	case h.tokens == nil:
		return kerr.DelegationTokenAuthDisabled
	}
	return nil
}

// code logs an error that says more than its code, since these responses have no place for a message.
func (h delegationTokens) code(call *server.Call, err error) int16 {
	if err != nil && err.Error() != errcode.Kafka(err).Error() {
		h.logger.Warn().Str("principal", call.Principal).Str("request", kmsg.NameForKey(call.Request.Key())).Err(err).Msg("a request about a delegation token has failed")
	}
	return errcode.Of(err)
}

func (h delegationTokens) create(ctx context.Context, call *server.Call, request *kmsg.CreateDelegationTokenRequest) *kmsg.CreateDelegationTokenResponse {
	response := &kmsg.CreateDelegationTokenResponse{IssueTimestamp: -1, ExpiryTimestamp: -1, MaxTimestamp: -1}
	response.TokenRequesterPrincipalType, response.TokenRequesterPrincipalName, _ = strings.Cut(call.Principal, ":")
	response.PrincipalType, response.PrincipalName = response.TokenRequesterPrincipalType, response.TokenRequesterPrincipalName
	if name := request.OwnerPrincipalName; name != nil && *name != "" {
		response.PrincipalType, response.PrincipalName = "", *name
		if request.OwnerPrincipalType != nil {
			response.PrincipalType = *request.OwnerPrincipalType
		}
	}
	wanted := coordinator.Token{Owner: response.PrincipalType + ":" + response.PrincipalName, Requester: call.Principal}
	// Kafka takes an owner of any type, and then logs the holder in as the user of that name, past that user's ACLs.
	allUsers := response.PrincipalType == userType
	for _, renewer := range request.Renewers {
		wanted.Renewers = append(wanted.Renewers, renewer.PrincipalType+":"+renewer.PrincipalName)
		allUsers = allUsers && renewer.PrincipalType == userType
	}

	var created token.Token
	err := h.refusal(call)
	switch {
	case !mayAskForTokens(call):
	case wanted.Owner != call.Principal && !principalOf(h.acls, call).May(acl.CreateTokens, acl.User(wanted.Owner)):
		err = kerr.DelegationTokenAuthorizationFailed
	case !allUsers:
		err = kerr.InvalidPrincipalType
	case err == nil:
		ctx, cancel := context.WithTimeout(ctx, credentialsTimeout)
		defer cancel()
		created, err = h.tokens.Create(ctx, wanted, request.MaxLifetimeMillis)
	}
	if response.ErrorCode = h.code(call, err); err == nil {
		response.TokenID, response.HMAC = created.ID, created.HMAC
		response.IssueTimestamp, response.ExpiryTimestamp, response.MaxTimestamp = created.Issued, created.Expiry, created.Max
	}
	return response
}

func (h delegationTokens) renew(ctx context.Context, call *server.Call, request *kmsg.RenewDelegationTokenRequest) *kmsg.RenewDelegationTokenResponse {
	code, expiry := h.change(ctx, call, h.tokens.Renew, request.HMAC, request.RenewTimeMillis)
	return &kmsg.RenewDelegationTokenResponse{ErrorCode: code, ExpiryTimestamp: expiry}
}

func (h delegationTokens) expire(ctx context.Context, call *server.Call, request *kmsg.ExpireDelegationTokenRequest) *kmsg.ExpireDelegationTokenResponse {
	code, expiry := h.change(ctx, call, h.tokens.Expire, request.HMAC, request.ExpiryPeriodMillis)
	return &kmsg.ExpireDelegationTokenResponse{ErrorCode: code, ExpiryTimestamp: expiry}
}

type tokenChange func(ctx context.Context, by string, hmac []byte, periodMillis int64) (expiry int64, err error)

func (h delegationTokens) change(ctx context.Context, call *server.Call, do tokenChange, hmac []byte, periodMillis int64) (code int16, expiry int64) {
	ctx, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	err := h.refusal(call)
	if err == nil {
		expiry, err = do(ctx, call.Principal, hmac, periodMillis)
	}
	if err != nil {
		return h.code(call, err), -1
	}
	return 0, expiry
}

func (h delegationTokens) describe(ctx context.Context, call *server.Call, request *kmsg.DescribeDelegationTokenRequest) *kmsg.DescribeDelegationTokenResponse {
	response := &kmsg.DescribeDelegationTokenResponse{ErrorCode: errcode.Of(h.refusal(call))}
	if response.ErrorCode != 0 {
		return response
	}
	asked, caller := map[string]bool{}, principalOf(h.acls, call)
	for _, owner := range request.Owners {
		asked[owner.PrincipalType+":"+owner.PrincipalName] = true
	}
	for _, t := range h.tokens.List(ctx) {
		parties := append([]string{t.Owner, t.Requester}, t.Renewers...)
		if request.Owners != nil && !slices.ContainsFunc(parties, func(party string) bool { return asked[party] }) {
			continue
		}
		if slices.Contains(parties, call.Principal) || caller.Could(acl.Describe, acl.DelegationToken(t.ID)) || caller.Could(acl.DescribeTokens, acl.User(t.Owner)) {
			response.TokenDetails = append(response.TokenDetails, describeToken(t))
		}
	}
	return response
}

func describeToken(t token.Token) kmsg.DescribeDelegationTokenResponseTokenDetail {
	out := kmsg.DescribeDelegationTokenResponseTokenDetail{TokenID: t.ID, HMAC: t.HMAC, IssueTimestamp: t.Issued, ExpiryTimestamp: t.Expiry, MaxTimestamp: t.Max}
	out.PrincipalType, out.PrincipalName, _ = strings.Cut(t.Owner, ":")
	out.TokenRequesterPrincipalType, out.TokenRequesterPrincipalName, _ = strings.Cut(t.Requester, ":")
	out.Renewers = each(t.Renewers, func(principal string) (r kmsg.DescribeDelegationTokenResponseTokenDetailRenewer) {
		r.PrincipalType, r.PrincipalName, _ = strings.Cut(principal, ":")
		return r
	})
	return out
}
