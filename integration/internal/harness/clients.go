package harness

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ClientOptions point franz-go at the cluster and make it notice changes quickly.
func (c *Cluster) ClientOptions() []kgo.Opt {
	return append(c.ownCredentials(),
		kgo.SeedBrokers(strings.Split(c.Bootstrap(), ",")...),
		kgo.MetadataMinAge(50*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.AlwaysRetryEOF(), // a proxy accepts, then hangs up, while its broker starts
	)
}

// Client returns a franz-go client that is closed when the test ends.
func (c *Cluster) Client(options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	client, err := kgo.NewClient(append(c.ClientOptions(), options...)...)
	Check(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// Admin returns a franz-go admin client that is closed when the test ends.
func (c *Cluster) Admin() *kadm.Client {
	c.t.Helper()
	return kadm.NewClient(c.Client())
}

// Request sends one request to this very broker on a new connection, at the
// highest version both sides know, and does not retry.
func (b *Broker) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	client, err := kgo.NewClient(append(b.cluster.ownCredentials(), kgo.SeedBrokers(b.addr))...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.SeedBrokers()[0].Request(ctx, request)
}

// Metadata is this broker's view of the given topics, or of all. It creates none.
func (b *Broker) Metadata(topics ...string) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	ctx, cancel := context.WithTimeout(b.t.Context(), 10*time.Second)
	defer cancel()
	response, err := b.Request(ctx, request)
	if err != nil {
		return nil, fmt.Errorf("metadata from broker %d: %w", b.ID, err)
	}
	return response.(*kmsg.MetadataResponse), nil
}

// WaitForBrokers waits until each running broker lists exactly the running ones.
func (c *Cluster) WaitForBrokers() {
	c.t.Helper()
	want := IDs(c.Running())
	for _, b := range c.Running() {
		Eventually(c.t, fmt.Sprintf("%s lists the brokers %v", b, want), func() error {
			b.live()
			metadata, err := b.Metadata()
			if err != nil {
				return err
			}
			var got []int32
			for _, broker := range metadata.Brokers {
				got = append(got, broker.NodeID)
			}
			if slices.Sort(got); !slices.Equal(got, want) || !slices.Contains(want, metadata.ControllerID) {
				return fmt.Errorf("it lists %v, with controller %d", got, metadata.ControllerID)
			}
			return nil
		})
	}
}

// CreateTopic creates a topic, with settings written "key=value", and waits until it is healthy.
func (c *Cluster) CreateTopic(name string, partitions int32, replicas int16, settings ...string) {
	c.t.Helper()
	c.createTopic(kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}, settings)
}

// CreateTopicOn is CreateTopic with each partition's replicas given; the first leads.
func (c *Cluster) CreateTopicOn(name string, assignment [][]int32, settings ...string) {
	c.t.Helper()
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
	for partition, replicas := range assignment {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(partition), Replicas: replicas})
	}
	c.createTopic(topic, settings)
}

func (c *Cluster) createTopic(topic kmsg.CreateTopicsRequestTopic, settings []string) {
	c.t.Helper()
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	client := c.Client()
	defer client.Close()
	response, err := request.RequestWith(Context(c.t), client)
	Check(c.t, err)
	if err := kerr.ErrorForCode(response.Topics[0].ErrorCode); err != nil {
		c.t.Fatalf("create topic %s: %v (%s)", topic.Topic, err, orEmpty(response.Topics[0].ErrorMessage))
	}
	c.WaitHealthy(topic.Topic)
}

// WaitHealthy waits until every running broker sees each partition of the given
// topics, or of all, with a running leader and every running replica in sync.
func (c *Cluster) WaitHealthy(topics ...string) {
	c.t.Helper()
	Eventually(c.t, fmt.Sprintf("topics %v have leaders and full ISRs", topics), func() error { return c.Health(topics...) })
}

// Health is one look at what WaitHealthy waits for.
func (c *Cluster) Health(topics ...string) error {
	for _, b := range c.Brokers {
		if b.process != nil {
			b.live()
		}
	}
	running := IDs(c.Running())
	for _, b := range c.Running() {
		metadata, err := b.Metadata(topics...)
		if err != nil {
			return err
		}
		if err := checkHealth(metadata, running); err != nil {
			return fmt.Errorf("at %s: %w", b, err)
		}
	}
	return nil
}

// WaitForPartitions waits until every running broker lists that many partitions. They
// learn of new ones after ZooKeeper, and a producer that asks too early fails for good.
func (c *Cluster) WaitForPartitions(topic string, want int) {
	c.t.Helper()
	for _, b := range c.Running() {
		Eventually(c.t, fmt.Sprintf("%s lists %d partitions of %s", b, want, topic), func() error {
			metadata, err := b.Metadata(topic)
			if err == nil && len(metadata.Topics[0].Partitions) != want {
				return fmt.Errorf("it lists %d", len(metadata.Topics[0].Partitions))
			}
			return err
		})
	}
}

func checkHealth(metadata *kmsg.MetadataResponse, running []int32) error {
	for _, topic := range metadata.Topics {
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
			return fmt.Errorf("%s: %w", orEmpty(topic.Topic), err)
		}
		for _, p := range topic.Partitions {
			lagging := func(id int32) bool { return slices.Contains(running, id) && !slices.Contains(p.ISR, id) }
			if !slices.Contains(running, p.Leader) || slices.ContainsFunc(p.Replicas, lagging) {
				return fmt.Errorf("%s-%d has leader %d, replicas %v, ISR %v", orEmpty(topic.Topic), p.Partition, p.Leader, p.Replicas, p.ISR)
			}
		}
	}
	return nil
}

// Produce writes values to one partition with acks=all, and returns the acknowledged records.
func (c *Cluster) Produce(topic string, partition int32, values ...string) []*kgo.Record {
	c.t.Helper()
	client := c.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1))
	defer client.Close()
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}
	}
	ctx := Context(c.t)
	// An idempotent send that is in flight ignores its context.
	defer context.AfterFunc(ctx, client.Close)()
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		c.t.Fatalf("produce to %s-%d: %v", topic, partition, err)
	}
	return records
}

// EndOffsets waits until every partition of the topic reports its high watermark.
func (c *Cluster) EndOffsets(topic string) map[int32]int64 {
	c.t.Helper()
	if slices.ContainsFunc(c.Running(), (*Broker).IsJava) {
		// A new Kafka leader can give an old offset as it catches up, but not once it has answered.
		c.listOffsets(topic, (*kadm.Client).ListEndOffsets)
	}
	return c.listOffsets(topic, (*kadm.Client).ListEndOffsets)
}

// StartOffsets waits until every partition of the topic reports its first offset.
func (c *Cluster) StartOffsets(topic string) map[int32]int64 {
	c.t.Helper()
	return c.listOffsets(topic, (*kadm.Client).ListStartOffsets)
}

func (c *Cluster) listOffsets(topic string, list func(*kadm.Client, context.Context, ...string) (kadm.ListedOffsets, error)) map[int32]int64 {
	c.t.Helper()
	admin := c.Admin()
	defer admin.Close()
	offsets := map[int32]int64{}
	Eventually(c.t, topic+" reports its offsets", func() error {
		ctx, cancel := context.WithTimeout(c.t.Context(), 10*time.Second)
		defer cancel()
		listed, err := list(admin, ctx, topic)
		if err == nil {
			err = listed.Error()
		}
		if err != nil {
			return err
		}
		listed.Each(func(o kadm.ListedOffset) { offsets[o.Partition] = o.Offset })
		return nil
	})
	return offsets
}

// ReadAll returns each partition's records, from its start to at least its present end.
func (c *Cluster) ReadAll(topic string) map[int32][]*kgo.Record {
	c.t.Helper()
	starts, ends := c.StartOffsets(topic), c.EndOffsets(topic)
	unread := map[int32]kgo.Offset{}
	for partition, end := range ends {
		if starts[partition] < end {
			unread[partition] = kgo.NewOffset().AtStart()
		}
	}
	records := map[int32][]*kgo.Record{}
	if len(unread) == 0 {
		return records
	}
	client := c.Client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: unread}), kgo.KeepControlRecords())
	defer client.Close()
	ctx := Context(c.t)
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			c.t.Fatalf("read %s up to %v, with %d partitions to go: %v", topic, ends, len(unread), err)
		}
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				records[r.Partition] = append(records[r.Partition], r)
			}
			if r.Offset+1 >= ends[r.Partition] {
				delete(unread, r.Partition)
			}
		}
	}
	return records
}

// Values returns the records' values.
func Values(records []*kgo.Record) []string {
	values := make([]string, len(records))
	for i, r := range records {
		values[i] = string(r.Value)
	}
	return values
}

// Numbered returns the values "prefix-0" to "prefix-(count-1)".
func Numbered(prefix string, count int) []string {
	values := make([]string, count)
	for i := range values {
		values[i] = fmt.Sprintf("%s-%d", prefix, i)
	}
	return values
}

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
