package security

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/kerberos"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/trouble"
)

// zooKeeperKerberos names ZooKeeper's servers as their own client does. It is also an upkeep.Task.
type zooKeeperKerberos struct {
	*kerberos.Initiator
	// service is the same for all servers, and so is host if it is set.
	service, host string
	canonicalize  bool
}

// servicePrincipal passes over a realm, as Java does, where domain_realm decides.
var servicePrincipal = regexp.MustCompile(`^([^/@]+)/([^/@]+)(@[^/@]*)?$`)

func newZooKeeperKerberos(module map[string]string, get Settings, report trouble.Reporter, logger zerolog.Logger) (coordinator.Kerberos, error) {
	z := &zooKeeperKerberos{
		service:      cmp.Or(get("klamm.zookeeper.kerberos.service.name"), "zookeeper"),
		canonicalize: !strings.EqualFold(get("klamm.zookeeper.kerberos.canonicalize"), "false"),
	}
	if principal := get("klamm.zookeeper.kerberos.principal"); principal != "" {
		parts := servicePrincipal.FindStringSubmatch(principal)
		if parts == nil {
			return nil, fmt.Errorf("klamm.zookeeper.kerberos.principal, or -Dzookeeper.server.principal, is %.100q, which is not of the form service/host", principal)
		}
		z.service, z.host, z.canonicalize = parts[1], parts[2], false
	}
	options, err := kerberos.ReadOptions(module, get)
	if err != nil {
		return nil, err
	}
	if z.Initiator, err = kerberos.NewInitiator(options, report, logger); err != nil {
		return nil, err
	}
	return z, nil
}

func (z *zooKeeperKerberos) target(host, address string) kerberos.Target {
	if !z.canonicalize {
		address = ""
	}
	return kerberos.Target{Service: z.service, Host: cmp.Or(z.host, host), Address: address}
}

func (z *zooKeeperKerberos) Expect(host, address string) { z.Initiator.Expect(z.target(host, address)) }

func (z *zooKeeperKerberos) Begin(ctx context.Context, host, address string) (coordinator.Exchange, []byte, error) {
	return z.Initiator.Begin(ctx, z.target(host, address))
}
