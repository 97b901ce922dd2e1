// Package backup saves a cluster's znodes to a file, and rebuilds the cluster from that file in an
// empty ZooKeeper.
//
// The brokers' logs are always newer than the file. So a restored tree never reuses an epoch or a
// producer id that a broker may have seen, never trusts a saved leader or ISR, and never orders a
// deletion.
//
// The package keeps no state, so it is safe for concurrent use. It is not a public API.
package backup

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

const (
	format = "klamm-zookeeper-backup/1"
	// maxBytes is above what a ZooKeeper server can keep in memory and still snapshot.
	maxBytes = 4 << 30
)

// roots are the top-level znodes of a cluster, in the order in which they are read. ZooKeeper offers
// clients no snapshot, so the order keeps a backup consistent. The offsets' progress is read before
// the offsets, so a replay at worst repeats writes. Topics are read before their configs, because a
// config is created first.
var roots = []string{
	"klamm", "brokers", "config", "consumers", "admin", "cluster", "controller", "controller_epoch",
	"delegation_token", "feature", "isr_change_notification", "kafka-acl", "kafka-acl-changes",
	"kafka-acl-extended", "kafka-acl-extended-changes", "latest_producer_id_block", "log_dir_event_notification",
}

// snapshot is a cluster's persistent znodes. Its file is JSON under gzip, whose
// checksum shows damage and truncation.
type snapshot struct {
	Format string    `json:"format"`
	Taken  time.Time `json:"taken"`
	// Protected is true if ZooKeeper ACLs restricted who could change the tree.
	Protected bool `json:"protected"`
	// BrokerSequence is the version of the znode that generates broker ids.
	BrokerSequence int32 `json:"broker_sequence"`
	// Nodes has parents before their children.
	Nodes []savedNode `json:"znodes"`
}

// savedNode is one znode. It has neither Text nor Binary if its data is null, which Kafka
// distinguishes from empty.
type savedNode struct {
	Path   string  `json:"path"`
	Text   *string `json:"text,omitempty"`
	Binary []byte  `json:"base64,omitempty"`
}

func newNode(path string, data []byte) savedNode {
	if data != nil && utf8.Valid(data) {
		return savedNode{Path: path, Text: new(string(data))}
	}
	return savedNode{Path: path, Binary: data}
}

func (n savedNode) data() []byte {
	if n.Text != nil {
		return []byte(*n.Text)
	}
	return n.Binary
}

// Write writes the file.
func (b *snapshot) Write(w io.Writer) error {
	zipper := gzip.NewWriter(w)
	return errors.Join(json.NewEncoder(zipper).Encode(b), zipper.Close())
}

// readSnapshot reads and checks a whole file.
func readSnapshot(r io.Reader) (*snapshot, error) {
	var b snapshot
	if err := b.read(r); err != nil {
		return nil, fmt.Errorf("it is not a whole backup from klamm zk backup: %w", err)
	}
	return &b, nil
}

func (b *snapshot) read(r io.Reader) error {
	unzipper, err := gzip.NewReader(r)
	if err != nil {
		return err
	}
	content, err := io.ReadAll(io.LimitReader(unzipper, maxBytes))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(content, b); err != nil {
		return err
	}
	if b.Format != format {
		return fmt.Errorf("its format is %.60q, and this klamm reads %q", b.Format, format)
	}
	if b.Taken.Unix() <= 0 {
		return errors.New("it does not say when it was taken")
	}
	seen := map[string]bool{}
	for _, n := range b.Nodes {
		parent := path.Dir(n.Path)
		rooted := parent == "/" && slices.Contains(roots, n.Path[1:])
		if seen[n.Path] || path.Clean(n.Path) != n.Path || !rooted && !seen[parent] {
			return fmt.Errorf("the znode %.200q is repeated, out of place or not a cluster's", n.Path)
		}
		seen[n.Path] = true
	}
	_, err = b.clusterID()
	return err
}

func (b *snapshot) clusterID() (string, error) {
	i := slices.IndexFunc(b.Nodes, func(n savedNode) bool { return n.Path == znode.ClusterIDPath })
	if i < 0 {
		return "", fmt.Errorf("there is no %s", znode.ClusterIDPath)
	}
	id, err := znode.DecodeClusterID(b.Nodes[i].data())
	if err != nil {
		return "", fmt.Errorf("%s: %w", znode.ClusterIDPath, err)
	}
	return id, nil
}

// Summary says what a backup holds.
type Summary struct {
	ClusterID              string
	Taken                  time.Time
	Znodes, Topics, Groups int
	// Notes are for the operator, a sentence each.
	Notes []string
}

// Summary counts what the backup holds.
func (b *snapshot) Summary() Summary {
	s := Summary{Taken: b.Taken, Znodes: len(b.Nodes)}
	s.ClusterID, _ = b.clusterID() // checked when taken or read
	for _, n := range b.Nodes {
		switch path.Dir(n.Path) {
		case znode.TopicsPath:
			s.Topics++
		case "/consumers":
			s.Groups++
		}
	}
	return s
}

func below(path, ancestor string) bool { return strings.HasPrefix(path, ancestor+"/") }
