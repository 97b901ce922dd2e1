package commands

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
)

func maintenanceLasts(t *testing.T, shared clusters) {
	options := klamms(3)
	options.Settings = map[string]string{"leader.imbalance.check.interval.seconds": "1"}
	o := shared.start(t, options)
	drained := o.Controller()
	id, others := fmt.Sprint(drained.ID), o.Others(drained)
	a, b := others[0].ID, others[1].ID
	o.CreateTopicOn("orders", [][]int32{{drained.ID, a, b}, {drained.ID, b, a}, {a, drained.ID, b}})
	o.CreateTopicOn("pair", [][]int32{{a, drained.ID}})
	o.CreateTopicOn("single", [][]int32{{drained.ID}})
	load := ledger.Start(t, o.Cluster, "orders")
	led := func() int {
		_, leaders := o.shares("orders")
		return leaders[drained.ID]
	}

	o.refuses("there is no broker 9", "maintenance", "on", "9")
	says(t, o.exits(exitTrouble, "", "maintenance", "on", id, "--dry-run"), "would be in maintenance", "single-0")
	says(t, o.run("maintenance"), "No broker is in maintenance.")
	says(t, o.exits(exitTrouble, "", "maintenance", "on", id), "still leads 1 partition", "single-0")
	equal(t, "leaderships", led(), 0)
	says(t, drained.Log(), `"action":"maintenance.alter","resource":"brokers/`+id+`","old":false,"new":true,"principal":"User:ANONYMOUS"`)
	says(t, o.run("status"), "controller, maintenance", "Healthy.")
	says(t, o.run("zk", "/klamm/maintenance"), "brokers in maintenance: "+id)
	o.refuses("is in maintenance", "rebalance")
	o.run("topic", "delete", "single", "--yes")

	drained.Restart() // which also makes another broker the controller
	o.WaitHealthy("orders", "pair")
	elected, err := o.Admin().ElectLeaders(harness.Context(t), kadm.ElectPreferredReplica, kadm.TopicsSet{"orders": {0: {}}})
	harness.Check(t, err)
	equal[error](t, "a preferred election", elected["orders"][0].Err, kerr.PreferredLeaderNotAvailable)
	o.CreateTopicOn("later", [][]int32{{drained.ID, b}})
	says(t, o.run("maintenance"), "Broker "+id+" is in maintenance, and leads nothing.")
	described := o.Tool(harness.Kafka39, "kafka-topics", "--describe", "--topic", "orders|pair|later")
	equal(t, "partitions that Kafka's tool shows, and that it shows led by the broker",
		[]int{strings.Count(described, "Leader: "), strings.Count(described, "Leader: "+id)}, []int{5, 0})

	others[0].Stop()
	equal(t, "the leader while no other replica is in sync", o.Leader("pair", 0), drained)
	says(t, o.exits(exitTrouble, "", "maintenance"), "pair-0")
	others[0].Start()
	o.WaitHealthy("orders", "pair")
	equal(t, "the leader once there is one", o.Leader("pair", 0), others[0])

	says(t, o.run("maintenance", "off", id), "is out of maintenance")
	equal(t, "leaderships", led(), 2)
	load.WaitForProgress()
	load.Verify()
	says(t, o.logs(), `"action":"maintenance.alter","resource":"brokers/`+id+`","old":true,"new":false`)

	java := o.Add(harness.Java)
	java.Start()
	o.WaitForBrokers()
	caveat := fmt.Sprintf("Java broker or an older klamm (%d), leadership can return", java.ID)
	says(t, o.exits(exitTrouble, "", "maintenance", "on", id), "It leads nothing.", caveat)
	says(t, o.exits(exitTrouble, "", "maintenance"), caveat)
	for _, b := range o.Others(java) {
		b.Stop()
	}
	equal(t, "the controller", o.Controller(), java)
	drained.Start()
	o.WaitForBrokers()
	o.refuses("is Java or an older klamm", "maintenance")
	o.refuses("is Java or an older klamm", "maintenance", "on", id)
	o.run("maintenance", "off", id)
	says(t, o.run("zk", "/klamm/maintenance"), "brokers in maintenance: none")
}

func (o operator) logs() (all string) {
	for _, b := range o.Brokers {
		all += b.Log()
	}
	return all
}
