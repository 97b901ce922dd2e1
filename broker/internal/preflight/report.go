// Package preflight decides whether klamm can take a broker's place: with its
// settings, on its log dirs, in its cluster.
//
// It only reads, and every obstacle that it names comes with the way round it.
// A Report belongs to one goroutine.
package preflight

import (
	"fmt"
	"slices"
	"strings"

	"github.com/klamm/klamm/coordinator/interbroker"
)

// The subjects of findings.
const (
	Settings  = "settings"
	LogDirs   = "log dirs"
	ZooKeeper = "ZooKeeper"
	Peers     = "brokers"
	TLS       = "TLS"
	Issuer    = "issuer"
	// Predecessor is the running Java broker that klamm is to replace.
	Predecessor = "running"
)

// Finding is one thing that the operator should know.
type Finding struct {
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

// Report is what was found.
type Report struct {
	// BrokerID is -1 if the broker has none yet, and ClusterID empty if ZooKeeper gave none.
	BrokerID  int32  `json:"broker"`
	ClusterID string `json:"cluster_id"`
	Replicas  int    `json:"replicas"`
	// Protocol is the inter-broker protocol that the broker would keep to.
	Protocol interbroker.Protocol `json:"protocol"`
	// Obstacles would keep the broker from starting, or from serving as its predecessor does. Notes would not.
	Obstacles []Finding `json:"obstacles"`
	Notes     []Finding `json:"notes"`

	// running is set if a Java broker is registered under this id.
	running bool
	// hasTokens is set if the cluster has delegation tokens.
	hasTokens bool
}

// Block adds an obstacle.
func (r *Report) Block(subject, format string, args ...any) {
	r.Obstacles = append(r.Obstacles, Finding{subject, fmt.Sprintf(format, args...)})
}

// Note adds a note.
func (r *Report) Note(subject, format string, args ...any) {
	r.Notes = append(r.Notes, Finding{subject, fmt.Sprintf(format, args...)})
}

// Err lists the obstacles, and is nil if there is none.
func (r *Report) Err() error {
	if len(r.Obstacles) == 0 {
		return nil
	}
	var texts []string
	for _, f := range r.Obstacles {
		texts = append(texts, f.Text)
	}
	return fmt.Errorf("nothing was changed, because: %s", strings.Join(texts, ". Also: "))
}

// some keeps a long list readable.
func some(names []string) string {
	const most = 10
	slices.Sort(names)
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
