package security

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A properties file joins a PEM text into one line, which encoding/pem cannot read.
var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END `)

func readPEM(text []byte, password string, withKey bool) (c contents, err error) {
	var key any
	keys, blocks := 0, pemBlock.FindAllSubmatch(text, maxCertificates+1)
	if len(blocks) > maxCertificates {
		return c, errTooMany
	}
	for _, block := range blocks {
		kind, body := string(block[1]), string(block[2])
		isKey := strings.HasSuffix(kind, "PRIVATE KEY")
		if kind != "CERTIFICATE" && (!isKey || !withKey) {
			continue
		}
		if strings.Contains(body, "Proc-Type:") {
			return c, errors.New("the key has OpenSSL's old encryption; convert it with openssl pkcs8 -topk8")
		}
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(body), ""))
		if err != nil {
			return c, fmt.Errorf("a %s is not base64", kind)
		}
		if isKey {
			keys++
			if keys > maxSealed {
				return c, errTooMany
			}
			if key, err = parseKey(kind, der, password); err != nil {
				return c, err
			}
		} else {
			c.trusted = append(c.trusted, parseCertificate(der))
		}
	}
	if key != nil {
		c.keys = []keyEntry{{key: key, chain: chainFor(key, c.trusted)}}
	}
	return c, nil
}

func parseKey(kind string, der []byte, password string) (any, error) {
	switch kind {
	case "RSA PRIVATE KEY":
		return x509.ParsePKCS1PrivateKey(der)
	case "EC PRIVATE KEY":
		return x509.ParseECPrivateKey(der)
	case "ENCRYPTED PRIVATE KEY":
		return decryptKey(der, password)
	}
	return parsePKCS8(der)
}
