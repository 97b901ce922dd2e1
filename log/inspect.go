package log

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/klamm/klamm/log/internal/logdir"
	"github.com/klamm/klamm/log/internal/segment"

	"golang.org/x/sys/unix"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/vfs"
)

// InspectedDir is a log dir as Inspect found it.
type InspectedDir struct {
	Path string
	// Refusal is why Open would not start with it, and Failure why it would leave it offline.
	Refusal, Failure error
	// Used says that it names its broker and, unless it is very old, its cluster.
	Used      bool
	BrokerID  int32
	ClusterID string
	Replicas  []TopicPartition
	// Foreign holds the folders that are not a replica's at any stage.
	Foreign []string
}

// Inspect reads the top of a log dir, which a broker may be using. It changes nothing.
func Inspect(path string) InspectedDir {
	dir := InspectedDir{Path: path}
	meta, found, err := logdir.ReadMeta(vfs.OS{}, path)
	dir.Used, dir.BrokerID, dir.ClusterID = found, meta.BrokerID, meta.ClusterID
	if logdir.IsConfigError(err) {
		dir.Refusal, err = err, nil
	}
	entries, listErr := vfs.OS{}.List(path)
	if err = errors.Join(err, listErr); !vfs.IsMissing(err) {
		dir.Failure = err
	}
	if err == nil {
		dir.Failure = unix.Access(path, unix.W_OK)
	}
	for _, e := range entries {
		switch tp, stage, ok := logdir.ParseFolder(e.Name); {
		case !e.IsDir || stage != logdir.Live || tp == logdir.StrayParent:
		case ok:
			dir.Replicas = append(dir.Replicas, tp)
		default:
			dir.Foreign = append(dir.Foreign, e.Name)
		}
	}
	return dir
}

// TopicIDAndEpoch reads a replica's topic id, which is empty if it has none, and the last
// leader epoch in its checkpoint, or -1. A damaged file counts as a missing one.
func (d InspectedDir) TopicIDAndEpoch(tp TopicPartition) (topicID string, leaderEpoch int32, err error) {
	var content [2][]byte
	for i, name := range []string{segment.TopicIDFile, segment.EpochFile} {
		if content[i], err = vfs.ReadFile(vfs.OS{}, filepath.Join(d.Path, tp.String(), name)); err != nil && !vfs.IsMissing(err) {
			return "", -1, err
		}
	}
	if id, err := checkpoint.ParseTopicID(content[0]); err == nil {
		topicID = checkpoint.IDText(id)
	}
	if epochs, _ := checkpoint.ParseEpochs(content[1]); len(epochs) > 0 {
		return topicID, epochs[len(epochs)-1].Epoch, nil
	}
	return topicID, -1, nil
}

// StoredBrokerID returns the broker id that the dirs were last used with. It
// changes nothing, and leaves an unreadable dir for Open to report.
func StoredBrokerID(dirs []string) (id int32, found bool, err error) {
	var source string
	for _, dir := range dirs {
		meta, ok, err := logdir.ReadMeta(vfs.OS{}, dir)
		switch {
		case logdir.IsConfigError(err):
			return 0, false, err
		case !ok:
		case found && meta.BrokerID != id:
			return 0, false, fmt.Errorf("log dir %s belongs to broker %d, but %s to broker %d", source, id, dir, meta.BrokerID)
		default:
			id, found, source = meta.BrokerID, true, dir
		}
	}
	return id, found, nil
}
