package web

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/monitor"
)

const risksShown = 20

// notReady does not look at ZooKeeper: leaders serve without it, and its outage
// would otherwise take every broker out of service at once.
func (s *Server) notReady(b *Broker) (why string) {
	switch stalled := b.Monitor.Logs.StalledDirs(); {
	case s.stopping.Load():
		return "stopping"
	case len(stalled) > 0:
		return "these log dirs do not answer: " + strings.Join(stalled, ", ")
	case b.Isolated():
		return "cut off from the other brokers"
	case b.Monitor.Metadata.Image().Broker(b.Monitor.BrokerID) == nil:
		return "the controller has not counted this broker in: check that it can reach the advertised address, and look in the logs for a refused login or an ACL denial"
	default:
		return ""
	}
}

func (s *Server) ready(w http.ResponseWriter, _ *http.Request, b *Broker) {
	if why := s.notReady(b); why != "" {
		unavailable(w, why)
		return
	}
	fmt.Fprintln(w, "ready")
}

func (s *Server) safeToStop(w http.ResponseWriter, r *http.Request, b *Broker) {
	allow := r.URL.Query().Get("allow")
	switch why := s.notReady(b); {
	case allow != "" && allow != "unavoidable":
		http.Error(w, "allow must be unavoidable, or be left out", http.StatusBadRequest)
		return
	case why != "":
		unavailable(w, "cannot tell: "+why)
		return
	case !b.ZooKeeperConnected(r.Context()):
		unavailable(w, "not safe: ZooKeeper is out of reach, so no partition could get a new leader")
		return
	case b.Monitor.Metadata.Image().Controller == metadata.NoBroker:
		unavailable(w, "not safe: there is no controller, so no partition could get a new leader")
		return
	}
	risks, silent := b.Monitor.RisksOfStopping(r.Context())
	if allow != "" {
		risks = slices.DeleteFunc(risks, monitor.Risk.Unavoidable)
	}
	if len(risks) == 0 {
		fmt.Fprintln(w, "safe to stop")
		return
	}
	lines := []string{fmt.Sprintf("not safe: without broker %d, these partitions would be under their minimum ISR", b.Monitor.BrokerID)}
	for _, risk := range risks[:min(len(risks), risksShown)] {
		lines = append(lines, "  "+risk.String())
	}
	if more := len(risks) - risksShown; more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more", more))
	}
	if len(silent) > 0 {
		lines = append(lines, fmt.Sprintf("The brokers %v are registered but do not answer, so they do not count", silent))
	}
	if slices.ContainsFunc(risks, monitor.Risk.Unavoidable) {
		lines = append(lines, "Waiting does not help a partition that needs all its replicas. Give it more, or pass over it with ?allow=unavoidable")
	}
	unavailable(w, strings.Join(lines, "\n"))
}
