package coordinator

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// Errors of the calls on topics.
var (
	ErrTopicExists   = errors.New("the topic already exists")
	ErrTopicDeleting = errors.New("the topic is being deleted")
	ErrNoTopic       = errors.New("no such topic")
	ErrConflict      = errors.New("the topic's partition count has changed")
)

// Topic is a topic as ZooKeeper holds it.
type Topic struct {
	ID [16]byte
	// Assignment lists each partition's replicas, the preferred leader first.
	Assignment            [][]int32
	Reassigning, Deleting bool
}

// CreateTopic writes a topic and its config in one step. The controller then gives its partitions leaders.
// The id is zero if the protocol has none.
func (c *Client) CreateTopic(ctx context.Context, name string, assignment [][]int32, config map[string]string) (id [16]byte, err error) {
	topic := znode.Topic{Partitions: appendAssignments(nil, assignment)}
	if err := errors.Join(znode.CheckTopicName(name), topic.Check()); err != nil {
		return id, err
	}
	if c.Protocol().Has(interbroker.TopicIDs) {
		if topic.ID, err = znode.NewID(rand.Reader); err != nil {
			return id, err
		}
	}
	replyLost := false
	err = c.editTopic(ctx, name, func(s *session.Session, t topicNodes) error {
		switch existing, _ := znode.DecodeTopic(t.topic.Data); {
		case replyLost && existing.ID == topic.ID && (topic.ID != [16]byte{} || bytes.Equal(t.topic.Data, topic.Encode())):
			return nil
		case t.deletion.Exists:
			return ErrTopicDeleting
		case t.topic.Exists:
			return ErrTopicExists
		}
		release, err := s.Reserve(ctx, znode.TopicsPath, name)
		if err != nil {
			return err
		}
		defer release()
		_, err = s.Multi(ctx,
			session.Put(znode.ConfigPath("topics", name), znode.EncodeConfig(config), t.config),
			session.Create(znode.TopicPath(name), topic.Encode()))
		replyLost = replyLost || errors.Is(err, ErrUnavailable)
		return err
	})
	if err != nil {
		return id, err
	}
	if runner := c.controller.Load(); runner != nil {
		if active := runner.active(); active != nil {
			active.TopicCreated(name)
		}
	}
	return topic.ID, nil
}

// Topic reads a topic, or fails with ErrNoTopic.
func (c *Client) Topic(ctx context.Context, name string) (topic Topic, err error) {
	err = c.editTopic(ctx, name, func(_ *session.Session, t topicNodes) error {
		content, err := t.decode()
		if err != nil {
			return err
		}
		topic = Topic{ID: content.ID, Deleting: t.deletion.Exists}
		for _, a := range content.Partitions {
			topic.Assignment = append(topic.Assignment, a.Replicas)
			topic.Reassigning = topic.Reassigning || a.Reassigning()
		}
		return nil
	})
	return topic, err
}

// AddPartitions grows a topic. It fails with ErrConflict unless the topic has
// expectedCount partitions, and with ErrNoTopic if it is being deleted.
func (c *Client) AddPartitions(ctx context.Context, name string, expectedCount int, added [][]int32) error {
	var attempted []byte
	return c.editTopic(ctx, name, func(s *session.Session, t topicNodes) error {
		content, err := t.decode()
		switch {
		case err != nil:
			return err
		case t.deletion.Exists:
			return fmt.Errorf("%w: %w", ErrNoTopic, ErrTopicDeleting)
		case bytes.Equal(t.topic.Data, attempted):
			return nil
		case len(content.Partitions) != expectedCount:
			return ErrConflict
		}
		content.Partitions = appendAssignments(content.Partitions, added)
		if err := content.Check(); err != nil {
			return err
		}
		data := content.Encode()
		if _, err = s.Multi(ctx, session.Put(znode.TopicPath(name), data, t.topic)); errors.Is(err, ErrUnavailable) {
			attempted = data
		}
		return err
	})
}

// DeleteTopic asks the controller to delete a topic, or fails with ErrNoTopic. Asking twice is no error.
func (c *Client) DeleteTopic(ctx context.Context, name string) error {
	var attempted int64 // the czxid of the topic, which may be gone or replaced before a retry
	return c.editTopic(ctx, name, func(s *session.Session, t topicNodes) error {
		switch {
		case attempted != 0 && attempted != t.topic.Stat.Czxid:
			return nil
		case !t.topic.Exists:
			return ErrNoTopic
		case t.deletion.Exists:
			return nil
		}
		attempted = t.topic.Stat.Czxid
		_, err := s.Multi(ctx, session.Check(znode.TopicPath(name), session.AnyVersion), session.Create(znode.DeletionPath(name), nil))
		return err
	})
}

type topicNodes struct {
	name                    string
	topic, config, deletion session.Node
}

func (t topicNodes) decode() (znode.Topic, error) {
	if !t.topic.Exists {
		return znode.Topic{}, ErrNoTopic
	}
	content, err := znode.DecodeTopic(t.topic.Data)
	if err != nil {
		return content, fmt.Errorf("%s is malformed: %w", znode.TopicPath(t.name), err)
	}
	return content, nil
}

// editTopic reads a topic's znodes and passes them to edit. It starts over after a version conflict or
// a lost connection.
func (c *Client) editTopic(ctx context.Context, name string, edit func(*session.Session, topicNodes) error) error {
	if znode.CheckTopicName(name) != nil {
		return fmt.Errorf("topic %q: %w", name, ErrNoTopic)
	}
	paths := []string{znode.TopicPath(name), znode.ConfigPath("topics", name), znode.DeletionPath(name)}
	err := c.retry(ctx, func(s *session.Session) error {
		return readAndEdit(ctx, s, paths, func(nodes []session.Node) error {
			return edit(s, topicNodes{name, nodes[0], nodes[1], nodes[2]})
		})
	})
	if err != nil {
		return fmt.Errorf("topic %s: %w", name, err)
	}
	return nil
}

func appendAssignments(to []znode.Assignment, replicas [][]int32) []znode.Assignment {
	for _, r := range replicas {
		to = append(to, znode.Assignment{Replicas: r})
	}
	return to
}

// Assigned reads every topic, and returns the partitions that have the broker among their replicas.
func (c *Client) Assigned(ctx context.Context, broker int32) (Assigned, error) {
	var nodes map[string]session.Node
	err := c.retry(ctx, func(s *session.Session) (err error) {
		if err = s.Sync(ctx); err == nil {
			nodes, err = s.GetChildren(ctx, znode.TopicsPath)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	assigned := Assigned{}
	for at, node := range nodes {
		topic, malformed := znode.DecodeTopic(node.Data)
		if malformed != nil {
			assigned[path.Base(at)] = nil
			continue
		}
		for i, a := range topic.Partitions {
			if slices.Contains(a.Replicas, broker) {
				assigned[path.Base(at)] = append(assigned[path.Base(at)], int32(i))
			}
		}
	}
	return assigned, nil
}

// Assigned is a broker's partitions in order, by topic. A topic whose znode is malformed has nil.
type Assigned map[string][]int32

// Has reports whether the partition is assigned. It is true for every partition of a malformed topic,
// so that no log is discarded because of one.
func (a Assigned) Has(topic string, partition int32) bool {
	partitions, exists := a[topic]
	_, found := slices.BinarySearch(partitions, partition)
	return found || exists && partitions == nil
}
