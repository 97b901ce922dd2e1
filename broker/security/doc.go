// Package security turns Kafka's security settings into what Go needs: key and trust stores into TLS,
// JAAS text into logins, and both into a way to reach a broker or ZooKeeper. The broker and klamm's
// commands share it.
//
// No error holds a password, a key or a piece of JAAS text. Everything is safe for concurrent use. The
// package is not a public API.
//
// # Why it reads stores itself
//
// A store that Kafka runs on must open here, and yield the same key. The libraries fall short of that,
// and export no layer to build on:
//
//   - keystore-go takes each byte of a password for a character, so no password beyond Latin-1 opens a
//     JKS store, and it does not hand out a sealed key. It also forgets the order of the entries, which
//     has a part in Java's choice among keys.
//   - go-pkcs12 refuses a file that has no MAC, is in BER, or holds a certificate that Go cannot parse. Of
//     a file from keytool with a key and trusted entries, it returns neither a second key, nor the
//     aliases, nor which certificates are trusted.
//
// So the containers are read here, with encoding/asn1 and cryptobyte, as are the two password schemes
// that only these formats have: JKS's, and that of RFC 7292, appendix B. Every cipher, hash and MAC, and
// PBKDF2, comes from the standard library, except RC2, which comes from go-pkcs12. Nothing here writes a store.
package security
