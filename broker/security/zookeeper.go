package security

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/files"
	"github.com/klamm/klamm/broker/internal/kerberos"
	"github.com/klamm/klamm/broker/internal/mechanism"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/trouble"
)

// ZooKeeper follows the settings that secure the link to ZooKeeper. A store that
// changes is read again for the next connection.
func ZooKeeper(get Settings, report trouble.Reporter, logger zerolog.Logger) (s coordinator.Security, err error) {
	s.Trouble = report
	s.Digest, s.RestrictNodes = get("klamm.zookeeper.digest"), strings.EqualFold(get("zookeeper.set.acl"), "true")
	if s.Digest != "" && !strings.Contains(s.Digest, ":") {
		return s, errors.New("klamm.zookeeper.digest must be user:password")
	}
	if err = addZooKeeperLogin(&s, get, logger); err != nil {
		return s, err
	}
	known := s.Digest != "" || s.User != "" || s.Kerberos != nil
	if t, on := ZooKeeperTLS(get); on {
		stores := new(files.Reloader[*Stores])
		if _, err := stores.Get(nil, t.Files(), t.Load); err != nil {
			return s, fmt.Errorf("TLS to ZooKeeper (zookeeper.ssl.*): %w", err)
		}
		s.Encrypt = func(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
			current, stale := stores.Get(nil, t.Files(), t.Load)
			encrypted, err := current.encrypt(ctx, conn, address, func(leaf *x509.Certificate, host string) error {
				return checkZooKeeperHost(leaf, host, conn.RemoteAddr())
			})
			if err != nil {
				return nil, errors.Join(err, stale)
			}
			return encrypted, nil
		}
		known = known || t.Keys.isSet()
	}
	if s.RestrictNodes && !known {
		return s, errors.New("zookeeper.set.acl is true, but ZooKeeper could not tell who klamm is: give the JAAS file a Client section, or set klamm.zookeeper.digest, or use TLS with zookeeper.ssl.keystore.location")
	}
	return s, nil
}

// ZooKeeperTLS collects the zookeeper.ssl.* settings, and reports whether they apply.
func ZooKeeperTLS(get Settings) (_ TLS, on bool) {
	return TLS{
		Keys:      Store{Location: get("zookeeper.ssl.keystore.location"), PEM: get("klamm.zookeeper.ssl.keystore.pem"), Password: get("zookeeper.ssl.keystore.password")},
		Trust:     Store{Location: get("zookeeper.ssl.truststore.location"), Password: get("zookeeper.ssl.truststore.password")},
		Protocols: get("zookeeper.ssl.enabled.protocols"), CipherSuites: get("zookeeper.ssl.cipher.suites"),
		AnyHost: get("zookeeper.ssl.endpoint.identification.algorithm") == "",
	}, strings.EqualFold(get("zookeeper.ssl.client.enable"), "true")
}

// checkZooKeeperHost also accepts a certificate for the address that the host resolved to, as ZooKeeper's
// own client does. There the common name may be that address, if the certificate has no other names.
func checkZooKeeperHost(leaf *x509.Certificate, host string, remote net.Addr) error {
	addresses := leaf.IPAddresses
	if len(addresses)+len(leaf.DNSNames) == 0 {
		addresses = []net.IP{net.ParseIP(leaf.Subject.CommonName)}
	}
	if tcp, ok := remote.(*net.TCPAddr); ok && slices.ContainsFunc(addresses, tcp.IP.Equal) {
		return nil
	}
	return checkHost(leaf, host)
}

func addZooKeeperLogin(s *coordinator.Security, get Settings, logger zerolog.Logger) error {
	const inline = "klamm.zookeeper.jaas.config"
	file, section := get("klamm.jaas.file"), get("klamm.zookeeper.jaas.section")
	where := fmt.Sprintf("section %s of %s", section, file)
	modules, err := FindModules(get(inline), file, section)
	if get(inline) != "" {
		where = inline
		if err != nil {
			err = fmt.Errorf("%s is written like %w", inline, err)
		}
	}
	if err != nil || len(modules) == 0 {
		return err
	}
	switch m := modules[0]; m.Class {
	case kerberos.Module:
		if s.Kerberos, err = newZooKeeperKerberos(m.Options, get, s.Trouble, logger); err != nil {
			return fmt.Errorf("%s: %w", where, err)
		}
	case digestModule, mechanism.PlainModule:
		if m.Options["username"] == "" || m.Options["password"] == "" {
			return fmt.Errorf("%s needs a username and a password", where)
		}
		s.User, s.Password = m.Options["username"], m.Options["password"]
	default:
		return fmt.Errorf("%s has %s, but klamm logs in to ZooKeeper only by %s or %s", where, m.Class, digestModule, kerberos.Module)
	}
	return nil
}
