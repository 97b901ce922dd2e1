package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
)

var (
	errAbsent        = errors.New("it does not exist")
	errInUse         = errors.New("it has members; stop them first")
	errInternalTopic = errors.New("brokers keep the state of groups and transactions in it")
)

// Changes say what became of each topic or group that a command named.
type Changes []Change

// Change has a Result or an Error.
type Change struct {
	Name string `json:"name"`
	// Result is "created", "exists" or "deleted". In a dry run it is "would be created" or "would be deleted".
	Result string `json:"result,omitempty"`
	Error  string `json:"error,omitempty"`

	message string
}

func (c *Changes) add(kind, name, result, message string, err error) {
	if err != nil {
		*c = append(*c, Change{Name: name, Error: err.Error(), message: fmt.Sprintf("%s %s was not %s: %v", kind, name, result, err)})
	} else {
		*c = append(*c, Change{Name: name, Result: result, message: message})
	}
}

// Print writes what succeeded.
func (c Changes) Print(out io.Writer) {
	for _, change := range c {
		if change.Error == "" {
			fmt.Fprintln(out, show.Text(change.message))
		}
	}
}

// Err joins what failed.
func (c Changes) Err() (err error) {
	for _, change := range c {
		if change.Error != "" {
			err = errors.Join(err, errors.New(show.Text(change.message)))
		}
	}
	return err
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// NewTopic describes topics to create. -1 selects the cluster's default.
type NewTopic struct {
	Partitions  int32
	Replicas    int16
	Settings    map[string]*string
	IfNotExists bool
}

// CreateTopics returns once the brokers know the new leaders, so the next command can use them.
func CreateTopics(ctx context.Context, client *kgo.Client, names []string, topic NewTopic, timeout time.Duration) (changes Changes, _ error) {
	names = distinct(names)
	created, err := kadm.NewClient(client).CreateTopics(ctx, topic.Partitions, topic.Replicas, topic.Settings, names...)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		c := created[name]
		if topic.IfNotExists && errors.Is(c.Err, kerr.TopicAlreadyExists) {
			changes.add("topic", name, "exists", "Topic "+name+" exists already.", nil)
			continue
		}
		message := fmt.Sprintf("Created topic %s: %s of %s.", name, show.Count(c.NumPartitions, "partition"), show.Count(int(c.ReplicationFactor), "replica"))
		if c.Err == nil && cluster.Await(ctx, timeout, func() error { return checkLeaders(ctx, client, name) }) != nil {
			message += " It has no leaders yet."
		}
		changes.add("topic", name, "created", message, cluster.WithMessage(c.Err, c.ErrMessage))
	}
	return changes, nil
}

// checkLeaders passes once every broker that answers sees a leader for each partition.
func checkLeaders(ctx context.Context, client *kgo.Client, topic string) error {
	snapshot, err := cluster.Read(ctx, client, topic)
	if err != nil {
		return err
	}
	views, failures := cluster.AskEach(client, snapshot.BrokerIDs(), func(_ int32, broker kmsg.Requestor) (cluster.Snapshot, error) {
		return cluster.Read(ctx, broker, topic)
	})
	for _, id := range snapshot.BrokerIDs() {
		if errors.Is(failures[id], cluster.ErrNoTopic) || slices.ContainsFunc(views[id].Partitions(), func(p cluster.Partition) bool { return p.Leader < 0 }) {
			return kerr.LeaderNotAvailable
		}
	}
	return nil
}

// DeleteTopics deletes topics, but refuses the internal ones.
func DeleteTopics(ctx context.Context, client *kgo.Client, names []string) (changes Changes, _ error) {
	for _, name := range distinct(names) {
		err := errInternalTopic
		if name != cluster.OffsetsTopic && name != cluster.TransactionsTopic {
			deleted, failure := kadm.NewClient(client).DeleteTopics(ctx, name)
			err = cmp.Or(failure, deleted[name].Err)
			if errors.Is(err, kerr.UnknownTopicOrPartition) {
				err = errAbsent
			}
			err = cluster.WithMessage(err, deleted[name].ErrMessage)
		}
		changes.add("topic", name, "deleted", "Deleted topic "+name+".", err)
	}
	return changes, nil
}

// DeleteGroups deletes groups with their offsets.
func DeleteGroups(ctx context.Context, client *kgo.Client, names []string) (changes Changes, _ error) {
	names = distinct(names)
	deleted, failure := kadm.NewClient(client).DeleteGroups(ctx, names...)
	for _, name := range names {
		result, answered := deleted[name]
		err := result.Err
		switch {
		case !answered:
			err = cmp.Or(failure, errors.New("its coordinator did not answer"))
		case errors.Is(err, kerr.GroupIDNotFound):
			err = errAbsent
		case errors.Is(err, kerr.NonEmptyGroup):
			err = errInUse
		}
		changes.add("group", name, "deleted", "Deleted group "+name+".", err)
	}
	return changes, nil
}
