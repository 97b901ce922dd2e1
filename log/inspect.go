package log

import (
	"errors"
	"path/filepath"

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
	survey := InspectedDir{Path: path}
	meta, found, err := readMeta(vfs.OS{}, path)
	survey.Used, survey.BrokerID, survey.ClusterID = found, meta.BrokerID, meta.ClusterID
	if isRefusal(err) {
		survey.Refusal, err = err, nil
	}
	entries, listErr := vfs.OS{}.List(path)
	if err = errors.Join(err, listErr); !vfs.IsMissing(err) {
		survey.Failure = err
	}
	if err == nil {
		survey.Failure = unix.Access(path, unix.W_OK)
	}
	for _, e := range entries {
		switch tp, stage, ok := parseFolder(e.Name); {
		case !e.IsDir || stage != "":
		case ok:
			survey.Replicas = append(survey.Replicas, tp)
		default:
			survey.Foreign = append(survey.Foreign, e.Name)
		}
	}
	return survey
}

// TopicIDAndEpoch reads a replica's topic id, which is empty if it has none, and the last
// leader epoch that it has noted, or -1. A damaged file counts as a missing one.
func (d InspectedDir) TopicIDAndEpoch(tp TopicPartition) (topicID string, leaderEpoch int32, err error) {
	var content [2][]byte
	for i, name := range []string{topicIDFile, epochFile} {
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
