package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Tokens are only for clients that have authenticated, and on a plaintext listener none has.

const (
	userPrincipal = "User"
	anonymous     = "ANONYMOUS"
)

func createDelegationToken(request *kmsg.CreateDelegationTokenRequest) *kmsg.CreateDelegationTokenResponse {
	response := &kmsg.CreateDelegationTokenResponse{
		ErrorCode:     kerr.DelegationTokenRequestNotAllowed.Code,
		PrincipalType: userPrincipal, PrincipalName: anonymous,
		TokenRequesterPrincipalType: userPrincipal, TokenRequesterPrincipalName: anonymous,
		IssueTimestamp: -1, ExpiryTimestamp: -1, MaxTimestamp: -1,
	}
	if kind, name := request.OwnerPrincipalType, request.OwnerPrincipalName; kind != nil && name != nil && *name != "" {
		response.PrincipalType, response.PrincipalName = *kind, *name
	}
	return response
}

func renewDelegationToken(*kmsg.RenewDelegationTokenRequest) *kmsg.RenewDelegationTokenResponse {
	return &kmsg.RenewDelegationTokenResponse{ErrorCode: kerr.DelegationTokenRequestNotAllowed.Code, ExpiryTimestamp: -1}
}

func expireDelegationToken(*kmsg.ExpireDelegationTokenRequest) *kmsg.ExpireDelegationTokenResponse {
	return &kmsg.ExpireDelegationTokenResponse{ErrorCode: kerr.DelegationTokenRequestNotAllowed.Code, ExpiryTimestamp: -1}
}

func describeDelegationToken(*kmsg.DescribeDelegationTokenRequest) *kmsg.DescribeDelegationTokenResponse {
	return &kmsg.DescribeDelegationTokenResponse{ErrorCode: kerr.DelegationTokenRequestNotAllowed.Code}
}
