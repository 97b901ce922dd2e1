// Package metrics writes a broker's state for Prometheus, under the names that Strimzi's
// dashboards and kafka_exporter use. Names of our own start with klamm_.
//
// Each fact about the cluster comes from one broker, so that sums over brokers are
// right: a partition's from its leader, a group's from its coordinator, the rest from
// the controller. Series are streamed as they are read, since building and sorting
// them first, as the usual library does, costs memory in step with the partitions.
// Everything is safe for concurrent use.
package metrics

import (
	"bufio"
	"context"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/monitor"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/quota"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/security"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/log"

	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/coordinator/trouble"
)

// Sources are the parts of a broker that have something to report.
type Sources struct {
	Monitor *monitor.Monitor
	// Served lists the APIs.
	Served           []kmsg.Key
	Connections      func() server.Stats
	IsController     func() bool
	UncleanElections func() int64
	ZooKeeperHealth  func(context.Context) rewind.Health
	LoginTrouble     *trouble.Board
	ControllerTerms  func() int64
	ZooKeeper        *ZooKeeper
	Events           *partition.Events
	Quotas           *quota.Quotas
	Certificates     func() []security.Expiry
	RecordTimes      *monitor.TimeCache
}

// Write writes every metric. It fails only if out does.
func (s Sources) Write(ctx context.Context, out io.Writer) error {
	p := &page{out: bufio.NewWriterSize(out, 64<<10)}
	// The groups wait for ZooKeeper and other brokers, so they are read meanwhile.
	var groups []status.Group
	groupsRead := make(chan bool)
	go func() {
		found, unlisted, lagErr := s.Monitor.Groups(ctx, []int32{s.Monitor.BrokerID})
		for _, g := range found {
			if g.State != "" {
				groups = append(groups, g.OnlyCommitted())
			}
		}
		s.Monitor.AddLagSeconds(ctx, groups, s.RecordTimes)
		groupsRead <- lagErr == nil && len(status.GroupTroubles(found, unlisted)) == 0
	}()

	image, controller := s.Monitor.Metadata.Image(), s.IsController()
	topics := s.Monitor.Topics(image)
	p.gauge("kafka_controller_kafkacontroller_activecontrollercount", "1 if this broker is the controller.").int("", oneIf(controller))
	p.counter("kafka_controller_controllerstats_uncleanleaderelections_total", "Leaders chosen here that may have lacked acknowledged writes.").int("", s.UncleanElections())
	zooKeeper := s.ZooKeeperHealth(ctx)
	p.gauge("klamm_zookeeper_connected", "1 if this broker is connected to ZooKeeper.").int("", oneIf(zooKeeper.Connected))
	p.gauge("klamm_zookeeper_rewound", "1 from when ZooKeeper is found to have gone back in time until 'klamm zk dismiss'.").int("", oneIf(zooKeeper.Ahead || zooKeeper.Record.NeedsAttention()))
	s.ZooKeeper.write(p)
	p.counter("klamm_controller_elections_total", "Times that this broker has become the controller.").int("", s.ControllerTerms())
	writeControllerTotals(p, image, topics, controller)
	if controller {
		s.writeCluster(p, image, topics)
	}
	writePartitions(p, topics, s.Monitor.BrokerID, controller)
	writeReplicationEvents(p, s.Events)
	writeReplicaLag(p, topics, s.Monitor.BrokerID)
	writeCleaner(p, s.Monitor.Logs.CleanerFigures())
	writeCertificates(p, s.Certificates())
	writeClients(p, s.Monitor.Ledger.Report().Clients, s.Quotas)
	writeTraffic(p, s.Monitor.Traffic())
	s.writeLogDirs(p)
	s.writeDamage(p)
	writeConnections(p, s.Connections())
	writeLoginTrouble(p, s.LoginTrouble.Entries())
	writeRequests(p, s.Served, s.Monitor.Ledger.Requests())
	writeProcess(p)

	complete := <-groupsRead && zooKeeper.Connected // without it, groups that it alone knows are left out unannounced
	writeGroups(p, groups)
	p.gauge("klamm_group_metrics_complete", "0 if ZooKeeper or a broker did not answer, so that group series are missing.").int("", oneIf(complete))
	return p.out.Flush()
}

// writeControllerTotals gives zeros on other brokers, as Kafka does.
func writeControllerTotals(p *page, image *metadata.Image, topics []monitor.Topic, controller bool) {
	var partitions, offline, notPreferred int64
	for _, topic := range topics {
		for _, state := range topic.Partitions {
			partitions++
			offline += oneIf(state.Leaderless())
			notPreferred += oneIf(!state.Leaderless() && !ledByPreferred(&state))
		}
	}
	const prefix = "kafka_controller_kafkacontroller_"
	here := oneIf(controller)
	p.gauge(prefix+"activebrokercount", "Live brokers.").int("", here*int64(len(image.Brokers)))
	p.gauge(prefix+"globaltopiccount", "Topics in the cluster.").int("", here*int64(len(topics)))
	p.gauge(prefix+"globalpartitioncount", "Partitions in the cluster.").int("", here*partitions)
	p.gauge(prefix+"offlinepartitionscount", "Partitions without a leader.").int("", here*offline)
	p.gauge(prefix+"preferredreplicaimbalancecount", "Partitions that another than their first replica leads.").int("", here*notPreferred)
}

func (s Sources) writeCluster(p *page, image *metadata.Image, topics []monitor.Topic) {
	p.gauge("kafka_brokers", "Live brokers.").int("", int64(len(image.Brokers)))
	p.gauge("kafka_broker_info", "A live broker, with its inter-broker address.")
	for _, b := range image.Brokers {
		p.int(label("address", b.Endpoints[s.Monitor.Listener].Address()).and("id", strconv.Itoa(int(b.ID))), 1)
	}
	p.gauge("kafka_topic_partitions", "Partitions of a topic.")
	for _, topic := range topics {
		p.int(label("topic", topic.Name), int64(len(topic.Partitions)))
	}
}

var flowFamilies = [len(partition.Traffic{})]struct{ name, help string }{
	partition.RecordsIn:           {"messagesin", "Records appended as leader."},
	partition.BytesIn:             {"bytesin", "Bytes appended as leader."},
	partition.BytesOut:            {"bytesout", "Bytes of records sent to consumers."},
	partition.ReplicationBytesIn:  {"replicationbytesin", "Bytes copied from leaders."},
	partition.ReplicationBytesOut: {"replicationbytesout", "Bytes of records sent to followers."},
	partition.Produces:            {"totalproducerequests", "Writes to a local replica."},
	partition.FailedProduces:      {"failedproducerequests", "Writes that a local replica refused."},
	partition.Fetches:             {"totalfetchrequests", "Reads of a local replica."},
	partition.FailedFetches:       {"failedfetchrequests", "Reads that a local replica refused."},
}

func writeTraffic(p *page, traffic map[string]partition.Traffic) {
	topics := slices.Sorted(maps.Keys(traffic))
	for flow, family := range flowFamilies {
		p.counter("kafka_server_brokertopicmetrics_"+family.name+"_total", family.help)
		for _, topic := range topics {
			p.int(label("topic", topic), traffic[topic][flow])
		}
	}
}

func (s Sources) writeLogDirs(p *page) {
	dirs := s.Monitor.Logs.Dirs()
	var offline int64
	p.gauge("klamm_log_dir_size_bytes", "Size of the file system that holds a log dir.")
	for _, dir := range dirs {
		offline += oneIf(dir.Err != nil)
		if dir.Err == nil {
			p.int(label("dir", dir.Path), dir.TotalBytes)
		}
	}
	p.gauge("klamm_log_dir_free_bytes", "Room left for a log dir.")
	for _, dir := range dirs {
		if dir.Err == nil {
			p.int(label("dir", dir.Path), dir.UsableBytes)
		}
	}
	p.gauge("klamm_log_dirs_stalled", "Log dirs that do not answer.").int("", int64(len(s.Monitor.Logs.StalledDirs())))
	p.gauge("kafka_log_logmanager_offlinelogdirectorycount", "Log dirs that have failed or do not answer.").int("", offline)
}

func (s Sources) writeDamage(p *page) {
	report := s.Monitor.Damage()
	p.gauge("klamm_damage_incidents", "What 'klamm damage' lists for this broker.")
	for _, kind := range damage.Kinds {
		p.int(label("kind", string(kind)), int64(report.Count(kind)))
	}
	p.counter("klamm_scrubbed_bytes_total", "Bytes that the background scrub has read.").int("", s.Monitor.Logs.ScrubbedBytes())
}

func writeConnections(p *page, stats server.Stats) {
	p.untyped("kafka_server_socket_server_metrics_connection_count", "Open connections.")
	for _, listener := range slices.Sorted(maps.Keys(stats.Open)) {
		p.int(label("listener", listener), int64(stats.Open[listener]))
	}
	p.counter("klamm_connections_refused_total", "Connections closed because a limit was reached.").int("", int64(stats.Refused))
	p.counter("klamm_failed_logins_total", "Clients that failed to authenticate.").int("", int64(stats.FailedLogins))
}

func writeLoginTrouble(p *page, entries []trouble.Entry) {
	counts := map[trouble.Kind]int64{}
	for _, entry := range entries {
		counts[entry.Kind]++
	}
	p.gauge("klamm_login_trouble", "Peers with which this broker's logins have trouble. 'klamm doctor' names them.")
	for _, kind := range trouble.Kinds {
		p.int(label("kind", string(kind)), counts[kind])
	}
}

func writeCleaner(p *page, f *log.CleanerFigures) {
	if f == nil {
		return
	}
	p.counter("klamm_log_cleaner_passes_total", "Compactions of a log.").int("", f.Passes.Load())
	p.counter("klamm_log_cleaner_removed_bytes_total", "Bytes that compaction has freed.").int("", f.RemovedBytes.Load())
	const prefix = "kafka_log_logcleanermanager_"
	lastRun := f.LastRunMs.Load()
	p.gauge(prefix+"time_since_last_run_ms", "Time since the cleaner last looked for work or ended a pass.").int("", time.Now().UnixMilli()-max(lastRun, began.UnixMilli()))
	if lastRun > 0 {
		p.untyped(prefix+"uncleanable_partitions_count", "Logs that damage keeps from being compacted.").int("", f.Uncleanable.Load())
		p.gauge(prefix+"max_dirty_percent", "The greatest share of uncompacted bytes among the logs that are due.").int("", f.MaxDirtyPercent.Load())
	}
}

func writeCertificates(p *page, expiries []security.Expiry) {
	p.gauge("klamm_certificate_expiry_timestamp_seconds", "When a certificate on which the broker depends runs out, in Unix time.")
	for _, e := range expiries {
		p.int(label("use", e.Use).and("subject", e.Subject).and("serial", e.Serial), e.NotAfter.Unix())
	}
}
