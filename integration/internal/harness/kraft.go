package harness

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// kraftClusterID is any id that Kafka takes: 16 bytes in base64.
const kraftClusterID = "a2xhbW0tdGVzdHMta3JhZg"

// kraftSettings make a broker a node of Kafka 4. The first is also the cluster's only controller.
func (c *Cluster) kraftSettings(b *Broker) {
	if b.ID == 1 {
		c.kraftController = loopback(FreePort(c.t))
	}
	delete(b.Settings, "broker.id")
	maps.Copy(b.Settings, map[string]string{
		"node.id":                        fmt.Sprint(b.ID),
		"process.roles":                  "broker",
		"controller.quorum.voters":       "1@" + c.kraftController,
		"controller.listener.names":      "CONTROLLER",
		"listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
	})
	if !b.stock {
		// A broker serves only after a heartbeat has shown that it has caught up.
		b.Settings["broker.heartbeat.interval.ms"] = "200"
	}
	if b.ID == 1 {
		b.Settings["process.roles"] = "broker,controller"
		b.Settings["listeners"] += ",CONTROLLER://" + c.kraftController
	}
}

// formatStorage prepares a new node's log dir, with every feature at the release's default level.
func (b *Broker) formatStorage(propertiesFile string) {
	b.t.Helper()
	if _, err := os.Stat(filepath.Join(b.DataDir, "meta.properties")); err != nil {
		Kafka4.Run(b.t, "kafka-run-class", "kafka.tools.StorageTool", "format", "--cluster-id", kraftClusterID, "--config", propertiesFile)
	}
}

func (o Options) usesKRaft() bool { return o.KRaft || slices.Contains(o.Brokers, KRaft) }
