// Package console serves the read-only web console: the files in assets, and the JSON
// under /api that they draw.
//
// It reads no record and no broker setting, and znodes only with their secrets hidden.
// However many people watch, the cluster is asked once for all. A handler is safe
// for concurrent use.
package console

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"strings"

	"github.com/klamm/klamm/broker/clients"
	"github.com/klamm/klamm/broker/internal/monitor"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/browse"
)

//go:embed assets
var embedded embed.FS

var errNotFound = errors.New("not found")

type console struct {
	clusterID string
	monitor   *monitor.Monitor
	zooKeeper *coordinator.Client

	clusters cached[clusterView]
	groups   cached[groupsSnapshot]
	clients  cached[clients.Listing]
}

// New returns the console's handler.
func New(clusterID string, s *monitor.Monitor, zooKeeper *coordinator.Client) http.Handler {
	c := &console{clusterID: clusterID, monitor: s, zooKeeper: zooKeeper}
	c.clusters.build, c.groups.build, c.clients.build = c.buildClusterView, c.readGroups, s.Clients
	assets, _ := fs.Sub(embedded, "assets") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServerFS(assets))
	mux.Handle("/api/cluster", asJSON(func(r *http.Request) (clusterView, error) { return c.clusters.get(r.Context()), nil }))
	mux.Handle("/api/topic", asJSON(c.topic))
	mux.Handle("/api/groups", asJSON(c.groupList))
	mux.Handle("/api/group", asJSON(c.group))
	mux.Handle("/api/clients", asJSON(func(r *http.Request) (clients.Listing, error) { return c.clients.get(r.Context()), nil }))
	mux.Handle("/api/znode", asJSON(c.znode))
	return mux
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
	return browse.Get(ctx, c.zooKeeper, r.URL.Query().Get("path"))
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
