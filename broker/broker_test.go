package broker

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/coordinator/zkserver/zktest"
	"github.com/klamm/klamm/log"
)

// cluster is brokers in this process, on a real ZooKeeper. The first is the controller.
type cluster struct {
	testing.TB
	addresses []string
	zooKeeper string
}

func (c cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func startCluster(t testing.TB, brokers int, settings ...string) cluster {
	c := cluster{TB: t, zooKeeper: zktest.Start(t).Addr()}
	for id := 1; id <= brokers; id++ {
		address := fmt.Sprint("127.0.0.1:", zktest.FreePort(t))
		config, err := LoadConfig("", nil, append([]string{
			fmt.Sprint("broker.id=", id), "zookeeper.connect=" + c.zooKeeper, "listeners=PLAINTEXT://" + address, "log.dirs=" + t.TempDir(),
			"controlled.shutdown.enable=false", "log.segment.bytes=67108864", "log.retention.bytes=268435456", "log.retention.check.interval.ms=200",
			"log.segment.delete.delay.ms=0",
		}, settings...))
		c.must(err)
		b, err := Start(t.Context(), config, zerolog.Nop())
		c.must(err)
		t.Cleanup(func() { c.must(b.Shutdown(context.Background())) })
		c.addresses = append(c.addresses, address)
	}
	return c
}

func (c cluster) request(request kmsg.Request) kmsg.Response {
	client := wire.NewClient(c.addresses[0], "test", 2*time.Minute)
	defer client.Close()
	response, err := client.Request(c.Context(), request)
	c.must(err)
	return response
}

// createTopic puts each partition on every broker, led by the first.
func (c cluster) createTopic(name string, partitions int32) {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
	for index := range partitions {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: index, Replicas: []int32{1, 2, 3}[:len(c.addresses)]})
	}
	response := c.request(&kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 120_000, Topics: []kmsg.CreateTopicsRequestTopic{topic}})
	c.must(kerr.ErrorForCode(response.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode))
	c.eventually(func() error {
		response := c.request(produceRequest(name, partitions-1, 1))
		return kerr.ErrorForCode(response.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode)
	})
}

func (c cluster) eventually(check func() error) {
	c.Helper()
	err := check()
	for deadline := time.Now().Add(2 * time.Minute); err != nil && time.Now().Before(deadline); err = check() {
		time.Sleep(10 * time.Millisecond)
	}
	c.must(err)
}

func produceRequest(topic string, partition int32, records int) *kmsg.ProduceRequest {
	batch := make([]log.Record, records)
	for i := range batch {
		batch[i] = log.Record{Timestamp: time.Now().UnixMilli(), Value: make([]byte, 100)}
	}
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: log.EncodeBatch(batch)}},
	}}}
}

func TestIdlePartitionsCostNoGoroutines(t *testing.T) {
	const partitions, slack = 300, 20
	c := startCluster(t, 2)
	c.createTopic("first", 1)
	before := runtime.NumGoroutine()
	c.createTopic("many", partitions)
	c.eventually(func() error {
		if now := runtime.NumGoroutine(); now > before+slack {
			return fmt.Errorf("%d goroutines became %d", before, now)
		}
		return nil
	})
}

// repeat sends one request again and again. It allocates nothing, so what is reported
// is the brokers'. The last reply is returned.
func repeat(b *testing.B, c cluster, request kmsg.Request, inFlight int) kmsg.Response {
	conn, err := net.Dial("tcp", c.addresses[0])
	c.must(err)
	defer conn.Close()
	frame, err := wire.AppendRequest(nil, 0, "test", request)
	c.must(err)
	send := func() {
		_, err := conn.Write(frame)
		c.must(err)
	}
	buffer := make([]byte, 2<<20)
	receive := func() []byte {
		_, err := io.ReadFull(conn, buffer[:wire.SizeBytes])
		c.must(err)
		reply := buffer[:binary.BigEndian.Uint32(buffer)]
		_, err = io.ReadFull(conn, reply)
		c.must(err)
		b.SetBytes(int64(max(len(frame), len(reply))))
		return reply
	}
	for range inFlight - 1 {
		send()
	}
	b.ReportAllocs()
	var reply []byte
	for b.Loop() {
		send()
		reply = receive()
	}
	const headerBytes = 5
	response := request.ResponseKind()
	c.must(response.ReadFrom(reply[headerBytes:]))
	return response
}

func BenchmarkProduce(b *testing.B) {
	for _, load := range []struct {
		name                       string
		brokers, records, inFlight int
	}{{"single", 1, 1, 1}, {"default", 1, 148, 5}, {"single-replicated", 3, 1, 1}, {"default-replicated", 3, 148, 5}} {
		b.Run(load.name, func(b *testing.B) {
			c := startCluster(b, load.brokers)
			c.createTopic("t", 1)
			response := repeat(b, c, produceRequest("t", 0, load.records), load.inFlight)
			c.must(kerr.ErrorForCode(response.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode))
		})
	}
}

func BenchmarkFetch(b *testing.B) {
	c := startCluster(b, 1)
	c.createTopic("t", 1)
	for range 100 {
		c.request(produceRequest("t", 0, 148))
	}
	for _, size := range []int32{16 << 10, 1 << 20} {
		b.Run(fmt.Sprint(size>>10, "KiB"), func(b *testing.B) {
			position := kmsg.NewFetchRequestTopicPartition()
			position.FetchOffset, position.PartitionMaxBytes = 1, size
			request := kmsg.NewPtrFetchRequest()
			request.Version, request.Topics = 12, []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{position}}}
			response := repeat(b, cluster{TB: b, addresses: c.addresses}, request, 1)
			if got := len(response.(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches); got < int(size)*9/10 {
				b.Fatalf("fetched %d bytes", got)
			}
		})
	}
}
