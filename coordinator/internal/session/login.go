package session

import (
	"bytes"
	"crypto/md5"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
)

const (
	opAuth, opSASL = 100, 102
	authXID        = -4
	// maxLoginPacket is far above the server's greeting and challenges.
	maxLoginPacket = 8 << 10
	// digestURI is the name under which every ZooKeeper server offers DIGEST-MD5.
	digestURI = "zookeeper/zk-sasl-md5"
)

var (
	big      = binary.BigEndian
	errLogin = errors.New("cannot log in to ZooKeeper")
)

// loginConn logs in between the server's greeting and the library's reading of it.
// The library has no SASL, and this way no request can go out ahead of the login.
type loginConn struct {
	net.Conn
	security Security
	failed   func(error)
	greeting *bytes.Reader // nil until the login is done
	// exchange, if set, is a login by Kerberos, and first its first message.
	exchange Exchange
	first    []byte
}

func (c *loginConn) Read(p []byte) (int, error) {
	if c.greeting == nil {
		greeting, err := c.readPacket()
		if err != nil {
			return 0, err
		}
		// After length, version and timeout comes the session's id, which is 0 if that has expired.
		if len(greeting) >= 20 && big.Uint64(greeting[12:]) != 0 {
			if err := c.logIn(); err != nil {
				c.failed(fmt.Errorf("%w: %w", errLogin, err))
				return 0, err
			}
		}
		c.greeting = bytes.NewReader(greeting)
	}
	if c.greeting.Len() > 0 {
		return c.greeting.Read(p)
	}
	return c.Conn.Read(p)
}

// readPacket returns a packet with its length.
func (c *loginConn) readPacket() ([]byte, error) {
	packet := make([]byte, 4)
	if _, err := io.ReadFull(c.Conn, packet); err != nil {
		return nil, err
	}
	size := big.Uint32(packet)
	if size > maxLoginPacket {
		return nil, fmt.Errorf("the server sent a packet of %d bytes", size)
	}
	packet = append(packet, make([]byte, size)...)
	_, err := io.ReadFull(c.Conn, packet[4:])
	return packet, err
}

func sized(dst []byte, text string) []byte {
	return append(big.AppendUint32(dst, uint32(len(text))), text...)
}

// ask returns the text in the reply, if it has one.
func (c *loginConn) ask(xid, op int32, body []byte) (string, error) {
	header := big.AppendUint32(big.AppendUint32(nil, uint32(xid)), uint32(op))
	if _, err := c.Write(sized(nil, string(header)+string(body))); err != nil {
		return "", err
	}
	const codeAt, textAt = 16, 24 // length, xid and zxid come first
	reply, err := c.readPacket()
	switch {
	case err != nil:
		return "", err
	case len(reply) < codeAt+4 || int32(big.Uint32(reply[4:])) != xid:
		return "", errors.New("the server's reply is malformed")
	case big.Uint32(reply[codeAt:]) != 0:
		return "", refusal{fmt.Errorf("the server refused the user name or password, with error %d", int32(big.Uint32(reply[codeAt:])))}
	}
	return string(reply[min(textAt, len(reply)):]), nil
}

func (c *loginConn) logIn() (err error) {
	if c.exchange != nil {
		err = c.logInByKerberos()
	} else if c.security.User != "" {
		err = c.logInBySASL()
	}
	if err != nil || c.security.Digest == "" {
		return err
	}
	_, err = c.ask(authXID, opAuth, sized(sized(make([]byte, 4), "digest"), c.security.Digest))
	return err
}

var directive = regexp.MustCompile(`(\w+)="([^"\\]*)"`)

// logInBySASL is the client's half of RFC 2831.
func (c *loginConn) logInBySASL() error {
	challenge, err := c.ask(1, opSASL, sized(nil, ""))
	if err != nil {
		return err
	}
	given := map[string]string{}
	for _, match := range directive.FindAllStringSubmatch(challenge, -1) {
		given[match[1]] = match[2]
	}
	if given["nonce"] == "" {
		return refusal{errors.New("the server does not offer SASL DIGEST-MD5")}
	}
	user, realm, nonce, ours := c.security.User, given["realm"], given["nonce"], rand.Text()
	secret := md5.Sum([]byte(latin1(user) + ":" + realm + ":" + latin1(c.security.Password)))
	key := md5.Sum(fmt.Appendf(nil, "%s:%s:%s", secret[:], nonce, ours))
	proof := func(method string) string {
		return fmt.Sprintf("%x", md5.Sum(fmt.Appendf(nil, "%x:%s:00000001:%s:auth:%x", key, nonce, ours, md5.Sum([]byte(method+":"+digestURI)))))
	}
	outcome, err := c.ask(2, opSASL, sized(nil, fmt.Sprintf(
		`charset=utf-8,username="%s",realm="%s",nonce="%s",nc=00000001,cnonce="%s",digest-uri="%s",response=%s,qop=auth`,
		strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(user), realm, nonce, ours, digestURI, proof("AUTHENTICATE"))))
	if err == nil && outcome != "rspauth="+proof("") {
		return refusal{errors.New("the server does not know that user name and password")}
	}
	return err
}

// latin1 narrows text if all of it fits, as the RFC demands.
func latin1(text string) string {
	var narrow []byte
	for _, r := range text {
		if r > 0xff {
			return text
		}
		narrow = append(narrow, byte(r))
	}
	return string(narrow)
}
