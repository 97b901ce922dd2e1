package storage

import (
	"fmt"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestAMalformedConfigZnodeCostsNoRecordAndStopsNoBroker(t *testing.T) {
	t.Parallel()
	c := start(t, nil, harness.Klamm)
	write := func(path, data string) {
		harness.Check(t, c.ZooKeeper.Do(func(conn *zk.Conn) error {
			_, err := conn.Set(path, []byte(data), -1)
			return err
		}))
	}
	sendOld := func(topic string) {
		send(t, producer(c), &kgo.Record{Topic: topic, Timestamp: time.Now().AddDate(-1, 0, 0)})
	}
	awaitExpiry := func(topic string) {
		harness.Eventually(t, topic+" has expired", func() error {
			if start := c.StartOffsets(topic)[0]; start == 0 {
				return fmt.Errorf("it starts at %d", start)
			}
			return nil
		})
	}
	c.CreateTopic("archive", 1, 1, "retention.ms=-1")
	sendOld("archive")
	write("/config/topics/archive", `{"version":1,"config":{"retention.ms":-1}}`)
	c.Broker(1).Restart()

	// The broker must make a log for the topic, and then still hear the controller.
	write("/brokers/topics/archive", `{"version":1,"partitions":{"0":[1],"1":[1]}}`)
	c.WaitForISR("archive", 1, c.Broker(1))
	for _, topic := range []string{"first", "second"} { // so that a whole round of retention has passed
		c.CreateTopic(topic, 1, 1)
		sendOld(topic)
		awaitExpiry(topic)
	}
	if start := c.StartOffsets("archive")[0]; start != 0 {
		t.Fatalf("the archive starts at %d", start)
	}

	write("/config/topics/archive", `{"version":1,"config":{}}`)
	awaitExpiry("archive")
}
