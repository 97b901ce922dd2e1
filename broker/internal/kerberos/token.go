package kerberos

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/jcmturner/gofork/encoding/asn1"
	"github.com/jcmturner/gokrb5/v8/asn1tools"
	"github.com/jcmturner/gokrb5/v8/iana"
	"github.com/jcmturner/gokrb5/v8/iana/asnAppTag"
	"github.com/jcmturner/gokrb5/v8/iana/msgtype"
	"github.com/jcmturner/gokrb5/v8/types"
	"golang.org/x/crypto/cryptobyte"
	der "golang.org/x/crypto/cryptobyte/asn1"
)

// TokenTag is the first byte of a client's first message (RFC 2743, section 3.1).
const TokenTag = 0x60

// The kinds of token that have that framing (RFC 4121, section 4.1; RFC 4757, section 7.3).
const requestToken, replyToken, errorToken, rc4WrapToken = 0x0100, 0x0200, 0x0300, 0x0201

// The flags in a request's checksum (RFC 4121, section 4.1.1).
const mutualFlag, sequenceFlag, integrityFlag = 2, 8, 32

// mechanismOID is 1.2.840.113554.1.2.2, encoded.
var mechanismOID = []byte{0x06, 0x09, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x12, 0x01, 0x02, 0x02}

var errNoToken = errors.New("the message is no Kerberos token; SPNEGO and NTLM do not belong in SASL's GSSAPI")

func frame(kind uint16, body []byte) []byte {
	return asn1tools.AddASNAppTag(append(binary.BigEndian.AppendUint16(bytes.Clone(mechanismOID), kind), body...), 0)
}

func unframe(token cryptobyte.String) (kind uint16, body cryptobyte.String, err error) {
	if !token.ReadASN1(&body, TokenTag) || !token.Empty() || !bytes.HasPrefix(body, mechanismOID) || !body.Skip(len(mechanismOID)) || !body.ReadUint16(&kind) {
		return 0, nil, errNoToken
	}
	return kind, body, nil
}

// marshal encodes a message that the library can only decode.
func marshal(message any, tag int) ([]byte, error) {
	encoded, err := asn1.Marshal(message)
	return asn1tools.AddASNAppTag(encoded, tag), err
}

// request is an AP-REQ (RFC 4120, section 5.5.1). Anyone can have changed what is not encrypted.
type request struct {
	// service has at most three components, and is only for messages.
	service               name
	ticket, authenticator types.EncryptedData
}

// parseRequest sees what strangers send, so unlike the library's decoder it allocates next to nothing,
// whatever the token holds.
func parseRequest(token []byte) (r request, err error) {
	kind, body, err := unframe(token)
	if err != nil {
		return r, err
	}
	const generalString = der.Tag(27)
	var fields, sealed, ticket, realm, service, components, component, ignored cryptobyte.String
	var version, messageType int
	ok := kind == requestToken && application(&body, asnAppTag.APREQ, &fields) &&
		integer(&fields, 0, &version) && version == iana.PVNO && integer(&fields, 1, &messageType) && messageType == msgtype.KRB_AP_REQ &&
		fields.SkipASN1(field(2)) && fields.ReadASN1(&sealed, field(3)) && encrypted(&fields, 4, &r.authenticator) &&
		application(&sealed, asnAppTag.Ticket, &ticket) && ticket.SkipASN1(field(0)) && explicit(&ticket, 1, generalString, &realm) &&
		explicit(&ticket, 2, der.SEQUENCE, &service) && encrypted(&ticket, 3, &r.ticket) &&
		explicit(&service, 0, der.INTEGER, &ignored) && explicit(&service, 1, der.SEQUENCE, &components)
	if !ok {
		return r, errMalformed
	}
	clip := func(text []byte) string { return string(text[:min(len(text), 256)]) }
	r.service.realm = clip(realm)
	for len(r.service.NameString) < 3 && components.ReadASN1(&component, generalString) {
		r.service.NameString = append(r.service.NameString, clip(component))
	}
	return r, nil
}

func field(number uint8) der.Tag { return der.Tag(number).ContextSpecific().Constructed() }

func application(s *cryptobyte.String, number uint8, fields *cryptobyte.String) bool {
	var inner cryptobyte.String
	return s.ReadASN1(&inner, der.Tag(TokenTag|number)) && inner.ReadASN1(fields, der.SEQUENCE)
}

func explicit(s *cryptobyte.String, number uint8, tag der.Tag, content *cryptobyte.String) bool {
	var inner cryptobyte.String
	return s.ReadASN1(&inner, field(number)) && inner.ReadASN1(content, tag)
}

func integer(s *cryptobyte.String, number uint8, n any) bool {
	var inner cryptobyte.String
	return s.ReadASN1(&inner, field(number)) && inner.ReadASN1Integer(n)
}

func encrypted(s *cryptobyte.String, number uint8, data *types.EncryptedData) bool {
	var fields cryptobyte.String
	return explicit(s, number, der.SEQUENCE, &fields) && integer(&fields, 0, &data.EType) &&
		(!fields.PeekASN1Tag(field(1)) || integer(&fields, 1, &data.KVNO)) &&
		explicit(&fields, 2, der.OCTET_STRING, (*cryptobyte.String)(&data.Cipher))
}
