package doctor

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/trouble"
)

// checkLogins leaves a broker that does not answer, or denies the request, to checkBrokers and checkDisks.
func (e *evidence) checkLogins(ctx context.Context) (found []Finding, err error) {
	var registered []coordinator.Broker
	if e.topologyErr == nil {
		if registered, err = e.ZooKeeper.Brokers(ctx); err != nil {
			return nil, err
		}
	}
	reports, err := e.readLogins(ctx, registered)
	for _, id := range slices.Sorted(maps.Keys(reports)) {
		for _, entry := range reports[id].Entries {
			if peer, known := e.brokerAt(entry.Peer, registered); known {
				if time.Since(e.Brokers[peer]) < entry.Quiet {
					continue // it has restarted since, and has not been tried again
				}
				entry.Peer = fmt.Sprintf("broker %d at %s", peer, strings.TrimPrefix(entry.Peer, trouble.BrokerAt))
				found = append(found, refusedByBroker(id, entry))
			} else if strings.HasPrefix(entry.Peer, trouble.BrokerAt) {
				found = append(found, refusedByBroker(id, entry))
			} else {
				found = append(found, loginFinding(id, entry))
			}
		}
	}
	return append(found, compareTokenSecrets(reports)...), err
}

// readLogins also asks the brokers that no metadata lists: the seeds, which may be cut off from ZooKeeper, and
// the registered ones, which the controller may be unable to reach.
func (e *evidence) readLogins(ctx context.Context, registered []coordinator.Broker) (map[int32]trouble.Report, error) {
	bounded := func(client *kgo.Client) map[int32]trouble.Report {
		ctx, cancel := context.WithTimeout(ctx, e.Timeout/3)
		defer cancel()
		return cluster.ReadLogins(ctx, client)
	}
	reports := bounded(e.Client)
	for _, id := range e.answered() {
		if report := e.disks[id].Logins; report != nil {
			reports[id] = *report
		}
	}
	listeners := map[string]bool{}
	for _, report := range reports {
		listeners[strings.ToUpper(report.Listener)] = true
	}
	var unlisted []string
	for _, b := range registered {
		if _, heard := reports[b.ID]; heard || slices.Contains(e.bootstrap.BrokerIDs(), b.ID) {
			continue
		}
		for _, endpoint := range b.Endpoints {
			if listeners[strings.ToUpper(endpoint.Listener)] {
				unlisted = append(unlisted, addressOf(endpoint))
			}
		}
	}
	if len(unlisted) == 0 {
		return reports, nil
	}
	client, err := kgo.NewClient(append(slices.Clone(e.Client.Opts()), kgo.SeedBrokers(unlisted...))...)
	if err != nil {
		return reports, err
	}
	defer client.Close()
	maps.Copy(reports, bounded(client))
	return reports, nil
}

func addressOf(e coordinator.Endpoint) string {
	return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
}

// brokerAt returns the broker that an entry's peer stands for, if it is one with a known address.
func (e *evidence) brokerAt(peer string, registered []coordinator.Broker) (id int32, known bool) {
	for _, b := range registered {
		if slices.ContainsFunc(b.Endpoints, func(at coordinator.Endpoint) bool { return trouble.BrokerAt+addressOf(at) == peer }) {
			return b.ID, true
		}
	}
	for _, b := range e.bootstrap.Brokers {
		if trouble.BrokerAt+b.Address == peer {
			return b.ID, true
		}
	}
	return 0, false
}

func refusedByBroker(broker int32, entry trouble.Entry) Finding {
	f := loginFinding(broker, entry)
	f.Cure = fmt.Sprintf("Compare broker %d's JAAS entry, keytab or certificate with the users, mechanisms and trust store of the other, whose log says what it refused. "+
		"'klamm preflight' with broker %[1]d's settings tries the login.", broker)
	return f
}

func loginFinding(broker int32, entry trouble.Entry) Finding {
	f := Finding{
		Kind: string(entry.Kind), subject: fmt.Sprint(broker, " ", entry.Login, " ", entry.Peer), since: time.Now().Add(-entry.Age),
		Problem: fmt.Sprintf("broker %d has trouble with %s", broker, entry.Peer),
		Cause:   fmt.Sprintf("Last seen %s ago, in %s: %s.", show.Age(entry.Quiet), entry.Login, strings.TrimSuffix(entry.Cause, ".")),
	}
	switch entry.Kind {
	case trouble.Refused:
		f.Problem = fmt.Sprintf("broker %d cannot log in to %s", broker, entry.Peer)
		f.Cure = fmt.Sprintf("Give broker %d the password, keytab or client secret that is valid there.", broker)
		switch {
		case strings.HasPrefix(entry.Peer, trouble.Keytab):
			f.Problem = fmt.Sprintf("broker %d cannot use %s", broker, entry.Peer)
			f.Cure = "Put the principal's current key in it, and let the broker read it. It counts at once. 'klamm preflight' with the broker's settings tries it at the KDC."
		case strings.HasPrefix(entry.Peer, trouble.Service):
			f.Problem = fmt.Sprintf("broker %d gets no ticket for %s", broker, entry.Peer)
			f.Cure = "Create or unlock that principal at the KDC, or correct the service's name, the host's name in DNS, or domain_realm in krb5.conf."
		case entry.Peer == trouble.TicketCache:
			f.Problem = fmt.Sprintf("broker %d cannot use %s", broker, entry.Peer)
			f.Cure = "Run kinit as the broker's user, or give the broker a keytab."
		case entry.Peer == trouble.ZooKeeper:
			f.Cure = fmt.Sprintf("Make the Client section of broker %d's JAAS file agree with the Server section of ZooKeeper's, and restart the side that you changed. "+
				"Meanwhile the broker drops out of the cluster, and would not start again.", broker)
		}
	case trouble.Away:
		f.Problem = fmt.Sprintf("broker %d gets no usable answer from %s", broker, entry.Peer)
		f.Cure = "Start it, or correct its address or the network. Tickets, tokens and keys that the broker has serve until they run out."
	case trouble.Slow:
		f.Problem = fmt.Sprintf("broker %d gets slow answers from %s", broker, entry.Peer)
		f.Cure = "Look at its load, and at the network and DNS on the way there."
	case trouble.ClockSkew:
		f.Problem = fmt.Sprintf("the clock of broker %d disagrees with that of %s", broker, entry.Peer)
		f.Cure = "Set both clocks by NTP."
	}
	return f
}

func compareTokenSecrets(reports map[int32]trouble.Report) []Finding {
	holders := map[string][]int32{}
	for id, report := range reports {
		holders[report.TokenSecret] = append(holders[report.TokenSecret], id)
	}
	if len(holders) < 2 {
		return nil
	}
	var groups []string
	for secret, ids := range holders {
		if secret == "" {
			groups = append(groups, "none on "+brokerNames(ids))
		} else {
			groups = append(groups, "one on "+brokerNames(ids))
		}
	}
	slices.Sort(groups)
	return []Finding{{
		Kind: "token-secrets-differ", Problem: "a delegation token logs in on some brokers only",
		Cause: "They differ in delegation.token.secret.key: there is " + strings.Join(groups, "; ") + ".",
		Cure:  "Give every broker the secret under which the tokens in use were made, and restart those that had another.",
	}}
}
