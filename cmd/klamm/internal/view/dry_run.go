package view

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
)

func (c *Changes) foresee(kind, name, result, detail string, err error) {
	if err != nil {
		*c = append(*c, Change{Name: name, Error: err.Error(), message: fmt.Sprintf("%s %s cannot be %s: %v", kind, name, result, err)})
	} else {
		*c = append(*c, Change{Name: name, Result: "would be " + result, message: fmt.Sprintf("The %s %s would be %s%s.", kind, name, result, detail)})
	}
}

// DryRunCreateTopics has the controller validate what CreateTopics would ask for.
func DryRunCreateTopics(ctx context.Context, client *kgo.Client, names []string, topic NewTopic) (changes Changes, _ error) {
	names = distinct(names)
	validated, err := kadm.NewClient(client).ValidateCreateTopics(ctx, topic.Partitions, topic.Replicas, topic.Settings, names...)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		c, detail := validated[name], ""
		if topic.IfNotExists && errors.Is(c.Err, kerr.TopicAlreadyExists) {
			changes.add("topic", name, "exists", "Topic "+name+" exists already.", nil)
			continue
		}
		if c.NumPartitions > 0 { // the brokers tell only those who may read its settings
			detail = fmt.Sprintf(": %s of %s", show.Count(c.NumPartitions, "partition"), show.Count(int(c.ReplicationFactor), "replica"))
		}
		changes.foresee("topic", name, "created", detail, cluster.WithMessage(c.Err, c.ErrMessage))
	}
	return changes, nil
}

// DryRunDeleteTopics says what DeleteTopics would do. Kafka has no request that checks the right to delete.
func DryRunDeleteTopics(ctx context.Context, client *kgo.Client, names []string) (changes Changes, _ error) {
	for _, name := range distinct(names) {
		snapshot, err := cluster.Read(ctx, client, name)
		if name == cluster.OffsetsTopic || name == cluster.TransactionsTopic {
			err = errInternalTopic
		} else if errors.Is(err, cluster.ErrNoTopic) {
			err = errAbsent
		}
		changes.foresee("topic", name, "deleted", ", with its "+show.Count(len(snapshot.Partitions()), "partition"), err)
	}
	return changes, nil
}

// DryRunDeleteGroups says what DeleteGroups would do.
func DryRunDeleteGroups(ctx context.Context, client *kgo.Client, names []string) (changes Changes, _ error) {
	for _, group := range cluster.ReadGroups(ctx, client, distinct(names)) {
		var err error
		switch {
		case group.Problem != "":
			err = errors.New(group.Problem)
		case !group.Exists():
			err = errAbsent
		case len(group.Members) > 0:
			err = errInUse
		}
		changes.foresee("group", group.Name, "deleted", ", with its offsets", err)
	}
	return changes, nil
}
