package broker

import (
	"crypto/tls"
	"maps"
	"slices"

	"github.com/klamm/klamm/broker/internal/files"
	"github.com/klamm/klamm/broker/security"
)

// watchedStores are the stores of the HTTP port or of the link to ZooKeeper.
type watchedStores struct {
	use    string
	tls    security.TLS
	loaded files.Reloader[*security.Stores]
}

// certificates returns a function that lists the certificates on which the broker depends just then.
func (a *builder) certificates() func() []security.Expiry {
	var others []*watchedStores
	if a.httpStores != nil {
		others = append(others, &watchedStores{use: "the HTTP port", tls: *a.httpStores})
	}
	if stores, on := security.ZooKeeperTLS(a.settings.ByName); on {
		others = append(others, &watchedStores{use: "the link to ZooKeeper", tls: stores})
	}
	return func() []security.Expiry {
		expiries := a.listeners.certificates()
		for _, w := range others {
			// Whoever uses the stores reports a change that cannot be loaded, and goes on with the last, as this does.
			if stores, _ := w.loaded.Get(nil, w.tls.Files(), w.tls.Load); stores != nil {
				expiries = append(expiries, stores.Expiries(w.use, true)...)
			}
		}
		return expiries
	}
}

func (set *listenerSet) certificates() []security.Expiry {
	set.mu.Lock()
	defer set.mu.Unlock()
	expiries := []security.Expiry{}
	for _, name := range slices.Sorted(maps.Keys(set.open)) {
		if l := set.open[name]; l.Encrypts() {
			verifiesPeers := l.security.InterBroker || l.security.Security().TLS.ClientAuth != tls.NoClientCert
			expiries = append(expiries, l.security.Stores().Expiries("listener "+name, verifiesPeers)...)
		}
	}
	return expiries
}
