// Package console serves the read-only web console: the files in assets, and the JSON
// under /api that they draw.
//
// It shows no record and no secret, and changes nothing. A figure that is unknown is null or
// negative in the JSON, never zero. However many people watch, the cluster is surveyed once for
// all. A handler is safe for concurrent use.
package console

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/klamm/klamm/broker/clients"
	"github.com/klamm/klamm/broker/internal/monitor"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/browse"
)

//go:embed assets
var embedded embed.FS

var errNotFound = errors.New("not found")

// Config holds what the console shows.
type Config struct {
	ClusterID string
	Monitor   *monitor.Monitor
	ZooKeeper *coordinator.Client
	Scan      Scan
	// Unguarded is set if the cluster has ACLs, but the port has no password.
	Unguarded bool
}

type console struct {
	Config

	clusters   cached[clusterView]
	groups     cached[groupsSnapshot]
	lastListed map[string]time.Time
	clients    cached[clients.Listing]
	examiner   examiner
}

// New returns the console's handler, and a function that ends its work in the background.
func New(config Config) (_ http.Handler, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	c := &console{Config: config, lastListed: map[string]time.Time{}, examiner: examiner{scan: config.Scan, ctx: ctx}}
	c.clusters.build, c.groups.build, c.clients.build = c.buildClusterView, c.readGroups, c.Monitor.Clients
	assets, _ := fs.Sub(embedded, "assets") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServerFS(assets))
	mux.Handle("/api/cluster", asJSON(c.cluster))
	mux.Handle("/api/topic", asJSON(c.topic))
	mux.Handle("/api/groups", asJSON(c.groupList))
	mux.Handle("/api/group", asJSON(c.group))
	mux.Handle("/api/znode", asJSON(c.znode))
	mux.Handle("/api/clients", c.forOperators(asJSON(func(r *http.Request) (clients.Listing, error) { return c.clients.get(r.Context()), nil })))
	mux.Handle("/api/doctor", c.forOperators(asJSON(c.doctor)))
	return mux, func() {
		cancel()
		c.examiner.wait()
	}
}

// forOperators guards what tells who logs in from where, and whose login fails. ACLs keep that from
// ordinary clients, so an open port must not hand it to the network.
func (c Config) forOperators(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if from, err := netip.ParseAddrPort(r.RemoteAddr); c.Unguarded && (err != nil || !from.Addr().IsLoopback()) {
			http.Error(w, "this cluster has ACLs, so other machines see this only once klamm.http.password is set", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func asJSON[T any](view func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch found, err := view(r); {
		case errors.Is(err, errNotFound), errors.Is(err, browse.ErrNoZnode):
			http.Error(w, err.Error(), http.StatusNotFound)
		case errors.Is(err, browse.ErrZnodePath):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(found) // the browser has gone
		}
	})
}

func (c *console) znode(r *http.Request) (browse.Znode, error) {
	ctx, cancel := context.WithTimeout(r.Context(), monitor.Timeout)
	defer cancel()
	return browse.Get(ctx, c.ZooKeeper, r.URL.Query().Get("path"))
}

// gaps describes what is missing from a view, with one line for each broker that failed.
func gaps(what string, err error) (lines []string) {
	if err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			lines = append(lines, what+" are missing from "+line)
		}
	}
	return lines
}
