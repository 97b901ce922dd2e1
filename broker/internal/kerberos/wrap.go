package kerberos

import (
	"bytes"
	"crypto/hmac"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/crypto/rfc4757"
	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
)

// noSecurityLayer is both the server's offer and the client's choice: that nothing is wrapped after the
// login, and so that there is no largest size (RFC 4752, section 3.3). Kafka has no other layer.
var noSecurityLayer = []byte{1, 0, 0, 0}

var (
	errSealed = errors.New("the peer encrypts its choice of a security layer, which RFC 4752 forbids")
	errForged = errors.New("the peer's choice of a security layer is not signed with the session's key")
)

// securityContext signs and checks the one message that each side sends once they share a key. With only
// one there is no order to check, and gokrb5's clients number theirs wrongly.
type securityContext struct {
	key key
	// acceptor is set on the server's side, and acceptorKey if the server has chosen the key.
	acceptor, acceptorKey bool
	sequence              uint32
	// sent is the checksum of this side's message, if the key is RC4's.
	sent []byte
}

// The flags of a wrap token (RFC 4121, section 4.2.2).
const sentByAcceptor, sealed, acceptorSubkey = 1, 2, 4

func wrapUsage(byAcceptor bool) uint32 {
	if byAcceptor {
		return keyusage.GSSAPI_ACCEPTOR_SEAL
	}
	return keyusage.GSSAPI_INITIATOR_SEAL
}

// wrapLayer returns this side's message.
func (c *securityContext) wrapLayer() ([]byte, error) {
	if c.key.KeyType == etypeID.RC4_HMAC {
		return c.wrapRC4(noSecurityLayer)
	}
	token := gssapi.WrapToken{SndSeqNum: uint64(c.sequence), Payload: noSecurityLayer}
	if c.acceptor {
		token.Flags |= sentByAcceptor
	}
	if c.acceptorKey {
		token.Flags |= acceptorSubkey
	}
	if err := token.SetCheckSum(c.key, wrapUsage(c.acceptor)); err != nil {
		return nil, err
	}
	token.EC = uint16(len(token.CheckSum))
	return token.Marshal()
}

// checkLayer checks the other side's message. A client may add a name to act as, which Kafka ignores too.
func (c *securityContext) checkLayer(token []byte) error {
	unwrap := c.unwrap
	if c.key.KeyType == etypeID.RC4_HMAC {
		unwrap = c.unwrapRC4
	}
	payload, err := unwrap(token)
	switch {
	case err != nil:
		return err
	case len(payload) < len(noSecurityLayer):
		return errMalformed
	case payload[0]&noSecurityLayer[0] == 0:
		return errors.New("the peer insists on a SASL security layer, which Kafka's protocol does not have")
	}
	return nil
}

func (c *securityContext) unwrap(message []byte) ([]byte, error) {
	if len(message) <= gssapi.HdrLen {
		return nil, errMalformed
	}
	// Windows rotates what follows the header, and the library does not turn it back (RFC 4121, section 4.2.5).
	header, body := message[:gssapi.HdrLen], message[gssapi.HdrLen:]
	turn := int(binary.BigEndian.Uint16(header[6:])) % len(body)
	var token gssapi.WrapToken
	if token.Unmarshal(slices.Concat(header, body[turn:], body[:turn]), !c.acceptor) != nil {
		return nil, errMalformed
	}
	if token.Flags&sealed != 0 {
		return nil, errSealed
	}
	if signed, _ := token.Verify(c.key, wrapUsage(!c.acceptor)); !signed { // its error has the right checksum in it
		return nil, errForged
	}
	return token.Payload, nil
}

// An RC4 key calls for the older token of RFC 4757, section 7.3. After its kind come the algorithms, and
// then eight bytes each of sequence number, checksum and confounder, and the padded payload.
var rc4Header = []byte{rc4WrapToken >> 8, rc4WrapToken & 0xff, 0x11, 0, 0xff, 0xff, 0xff, 0xff}

const rc4FieldBytes = 8

func (c *securityContext) rc4Checksum(confounded []byte) ([]byte, error) {
	const usage = 13
	sum, err := rfc4757.Checksum(c.key.KeyValue, usage, slices.Concat(rc4Header, confounded))
	if err != nil {
		return nil, err
	}
	return sum[:rc4FieldBytes], nil
}

// rc4Sequence encrypts or decrypts the sequence number and direction.
func (c *securityContext) rc4Sequence(field, checksum []byte) ([]byte, error) {
	return rfc4757.EncryptData(rfc4757.HMAC(rfc4757.HMAC(c.key.KeyValue, make([]byte, 4)), checksum), field, crypto.RC4HMAC{})
}

func rc4Direction(byAcceptor bool) []byte {
	if byAcceptor {
		return []byte{0xff, 0xff, 0xff, 0xff}
	}
	return make([]byte, 4)
}

func (c *securityContext) wrapRC4(payload []byte) (token []byte, err error) {
	confounded := slices.Concat(randomBytes(rc4FieldBytes), payload, []byte{1})
	if c.sent, err = c.rc4Checksum(confounded); err != nil {
		return nil, err
	}
	sequence, err := c.rc4Sequence(append(binary.BigEndian.AppendUint32(nil, c.sequence), rc4Direction(c.acceptor)...), c.sent)
	return frame(rc4WrapToken, slices.Concat(rc4Header[2:], sequence, c.sent, confounded)), err
}

func (c *securityContext) unwrapRC4(token []byte) ([]byte, error) {
	var algorithms, sequence, checksum []byte
	kind, rest, err := unframe(token)
	switch ok := rest.ReadBytes(&algorithms, len(rc4Header)-2) && rest.ReadBytes(&sequence, rc4FieldBytes) && rest.ReadBytes(&checksum, rc4FieldBytes); {
	case err != nil || kind != rc4WrapToken || !ok || len(rest) <= rc4FieldBytes:
		return nil, errMalformed
	case !bytes.Equal(algorithms, rc4Header[2:]):
		return nil, errSealed
	}
	wanted, err := c.rc4Checksum(rest)
	if err == nil {
		sequence, err = c.rc4Sequence(sequence, checksum)
	}
	// The checksum does not cover the direction, so this side's own message could come back with that flipped.
	if err != nil || !hmac.Equal(checksum, wanted) || bytes.Equal(checksum, c.sent) || !bytes.Equal(sequence[4:], rc4Direction(!c.acceptor)) {
		return nil, errForged
	}
	padded := rest[rc4FieldBytes:]
	return padded[:max(0, len(padded)-int(padded[len(padded)-1]))], nil
}
