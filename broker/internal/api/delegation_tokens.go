package api

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/server"
)

func createDelegationTokenAPI(*parts) descriptor {
	return descriptor{
		key: kmsg.CreateDelegationToken, maxVersion: 3, maxBytes: maxSmallRequestBytes,
		authorize: anyone,
		serve:     withCall(createDelegationToken),
	}
}

func renewDelegationTokenAPI(*parts) descriptor {
	return descriptor{
		key: kmsg.RenewDelegationToken, maxVersion: 2, maxBytes: maxSmallRequestBytes,
		authorize: anyone,
		serve:     withCall(renewDelegationToken),
	}
}

func expireDelegationTokenAPI(*parts) descriptor {
	return descriptor{
		key: kmsg.ExpireDelegationToken, maxVersion: 2, maxBytes: maxSmallRequestBytes,
		authorize: anyone,
		serve:     withCall(expireDelegationToken),
	}
}

func describeDelegationTokenAPI(*parts) descriptor {
	return descriptor{
		key: kmsg.DescribeDelegationToken, maxVersion: 3, maxBytes: maxSmallRequestBytes,
		authorize: anyone,
		serve:     withCall(describeDelegationToken),
	}
}

// tokenRefusal is the answer of a Kafka broker that has no key for tokens. They are only for clients that have authenticated.
func tokenRefusal(call *server.Call) int16 {
	if call.Principal == server.Anonymous {
		return kerr.DelegationTokenRequestNotAllowed.Code
	}
	return kerr.DelegationTokenAuthDisabled.Code
}

func createDelegationToken(_ context.Context, call *server.Call, request *kmsg.CreateDelegationTokenRequest) *kmsg.CreateDelegationTokenResponse {
	kind, name, _ := strings.Cut(call.Principal, ":")
	response := &kmsg.CreateDelegationTokenResponse{
		ErrorCode:     tokenRefusal(call),
		PrincipalType: kind, PrincipalName: name,
		TokenRequesterPrincipalType: kind, TokenRequesterPrincipalName: name,
		IssueTimestamp: -1, ExpiryTimestamp: -1, MaxTimestamp: -1,
	}
	if kind, name := request.OwnerPrincipalType, request.OwnerPrincipalName; kind != nil && name != nil && *name != "" {
		response.PrincipalType, response.PrincipalName = *kind, *name
	}
	return response
}

func renewDelegationToken(_ context.Context, call *server.Call, _ *kmsg.RenewDelegationTokenRequest) *kmsg.RenewDelegationTokenResponse {
	return &kmsg.RenewDelegationTokenResponse{ErrorCode: tokenRefusal(call), ExpiryTimestamp: -1}
}

func expireDelegationToken(_ context.Context, call *server.Call, _ *kmsg.ExpireDelegationTokenRequest) *kmsg.ExpireDelegationTokenResponse {
	return &kmsg.ExpireDelegationTokenResponse{ErrorCode: tokenRefusal(call), ExpiryTimestamp: -1}
}

func describeDelegationToken(_ context.Context, call *server.Call, _ *kmsg.DescribeDelegationTokenRequest) *kmsg.DescribeDelegationTokenResponse {
	return &kmsg.DescribeDelegationTokenResponse{ErrorCode: tokenRefusal(call)}
}
