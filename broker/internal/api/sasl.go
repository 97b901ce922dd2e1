package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func saslHandshakeAPI(*parts) descriptor {
	return descriptor{
		key: kmsg.SASLHandshake, maxVersion: 1, maxBytes: maxSmallRequestBytes,
		charge:    chargeNothing,
		authorize: anyone,
		serve:     atOnce(saslHandshake),
	}
}

func saslAuthenticateAPI(*parts) descriptor {
	return descriptor{
		key: kmsg.SASLAuthenticate, maxVersion: 2, maxBytes: 2 * maxSmallRequestBytes, // a Kerberos ticket alone may have 64 KiB
		charge:    chargeNothing,
		authorize: anyone,
		serve:     atOnce(saslAuthenticate),
	}
}

// Package server handles authentication itself. These handlers answer a client that has none to do.

func saslHandshake(*kmsg.SASLHandshakeRequest) *kmsg.SASLHandshakeResponse {
	return &kmsg.SASLHandshakeResponse{ErrorCode: kerr.IllegalSaslState.Code}
}

func saslAuthenticate(*kmsg.SASLAuthenticateRequest) *kmsg.SASLAuthenticateResponse {
	return &kmsg.SASLAuthenticateResponse{
		ErrorCode: kerr.IllegalSaslState.Code, SASLAuthBytes: []byte{},
		ErrorMessage: new("this listener has no SASL, or the client has logged in already"),
	}
}
