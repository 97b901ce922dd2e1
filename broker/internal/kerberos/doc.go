// Package kerberos owns logins by Kerberos: both halves of SASL's GSSAPI mechanism (RFC 4752), the
// tickets that a broker or command needs for them, and the files that they come from. Where Java and MIT
// Kerberos differ it follows Java, since a cluster's principals were made to suit Kafka.
//
// An Acceptor never talks to a KDC. An Initiator does so only in goroutines of its own, and a login waits
// for them only if it has no valid ticket. No error holds a key, a ticket or a token, and nothing is
// written to any file. An exchange is for one goroutine; everything else is safe for concurrent use.
//
// # What comes from gokrb5
//
// Every cipher and checksum, the encoding of messages, the keytab's format, and the tokens of RFC 4121.
// Its errors are never passed on, since some quote the keytab. These parts of v8.4.4 are not used:
//
//   - Its service believes the realm that a client claims in its authenticator, cannot answer a request
//     for mutual authentication, and has an unbounded replay cache that a changed service name gets past.
//   - Its client cannot be cancelled, allocates whatever length a KDC announces, picks keys by their date
//     instead of their version, and names the wrong realm after the first hop to another.
//   - Its reader of krb5.conf skips includes and panics on nested blocks, and that of ticket caches panics
//     on a short file.
package kerberos

import "errors"

var errMalformed = errors.New("a Kerberos message is malformed")

// decode runs one of the library's decoders, which may panic, and whose errors may quote their input.
func decode(unmarshal func([]byte) error, data []byte) (err error) {
	defer func() {
		if recover() != nil {
			err = errMalformed
		}
	}()
	if unmarshal(data) != nil {
		return errMalformed
	}
	return nil
}
