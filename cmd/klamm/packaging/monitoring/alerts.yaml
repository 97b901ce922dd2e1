# Alerts for Prometheus. Scrape every broker, and give each cluster a job of its own.
groups:
  - name: klamm
    rules:
      - alert: KlammBrokerDown
        expr: up == 0 and on (job, instance) last_over_time(klamm_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus"
          description: "Start it, or correct the network. 'klamm status' shows what it leaves short of replicas."

      - alert: KlammNotOneController
        expr: sum by (job) (kafka_controller_kafkacontroller_activecontrollercount) != 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has {{ $value }} controllers"
          description: "Nothing fails over. Run 'klamm doctor'. While a Java broker is the controller, scrape its exporter in the same job."

      - alert: KlammPartitionsOffline
        expr: sum by (job) (kafka_controller_kafkacontroller_offlinepartitionscount) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader"
          description: "They cannot be read or written. 'klamm doctor' names the brokers to start."

      - alert: KlammUnderMinISR
        expr: kafka_server_replicamanager_underminisrpartitioncount > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions on {{ $labels.instance }} refuse writes with acks=all"
          description: "'klamm status' names the partitions. Bring their other brokers back."

      - alert: KlammUnderReplicated
        expr: kafka_server_replicamanager_underreplicatedpartitions > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions on {{ $labels.instance }} lack a replica"
          description: "A broker is down or cannot keep up. klamm_replica_lag_seconds shows which."

      - alert: KlammISRFlapping
        expr: increase(kafka_server_replicamanager_isrshrinks_total[15m]) > 5 + 3 * kafka_server_replicamanager_leadercount
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Followers of {{ $labels.instance }} keep falling out of sync"
          description: "Look at the followers' disks and network, and at 'klamm clients' for bursts."

      - alert: KlammUncleanElection
        expr: increase(kafka_controller_controllerstats_uncleanleaderelections_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} chose a leader that may lack acknowledged writes"
          description: "'klamm damage' shows what was set aside."

      - alert: KlammZooKeeperAway
        expr: klamm_zookeeper_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no answer from ZooKeeper"
          description: "Nothing fails over, and offset znodes fall behind. Restore its quorum, or the network."

      - alert: KlammZooKeeperRewound
        expr: klamm_zookeeper_rewound == 1
        labels: {severity: critical}
        annotations:
          summary: "ZooKeeper has gone back in time for {{ $labels.instance }}"
          description: "Settings, ACLs and users may be old ones. Check them, then run 'klamm zk dismiss'."

      - alert: KlammZooKeeperSessionLost
        expr: increase(kafka_server_sessionexpirelistener_zookeeperexpires_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost its ZooKeeper session"
          description: "The broker or ZooKeeper paused, or the network between them failed. Read the broker's log."

      - alert: KlammZooKeeperSlow
        expr: histogram_quantile(0.99, rate(klamm_zookeeper_request_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "ZooKeeper takes {{ $value | humanizeDuration }} to answer {{ $labels.instance }}"
          description: "Offset commits wait for it. Give its transaction log a disk of its own."

      - alert: KlammRecordsDamaged
        expr: klamm_damage_incidents{kind!="repaired"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has records that are {{ $labels.kind }}"
          description: "Run 'klamm damage'."

      - alert: KlammLogDirOffline
        expr: kafka_log_logmanager_offlinelogdirectorycount > 0 or klamm_log_dirs_stalled > 0
        labels: {severity: critical}
        annotations:
          summary: "A disk of {{ $labels.instance }} has failed or does not answer"
          description: "'klamm doctor' names it."

      - alert: KlammDiskNearlyFull
        expr: klamm_log_dir_free_bytes / klamm_log_dir_size_bytes < 0.15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} left"
          description: "A full disk refuses writes. Lower retention, move replicas or add a disk."

      - alert: KlammCleanerStuck
        expr: kafka_log_logcleanermanager_uncleanable_partitions_count > 0 or kafka_log_logcleanermanager_time_since_last_run_ms > 2 * 3600 * 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Compaction is stuck on {{ $labels.instance }}"
          description: "Compacted topics grow meanwhile. Run 'klamm damage', and check log.cleaner.io.max.bytes.per.second."

      - alert: KlammProduceSlow
        expr: histogram_quantile(0.99, rate(klamm_request_duration_seconds_bucket{request="Produce"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Writes to {{ $labels.instance }} take {{ $value | humanizeDuration }}"
          description: "Look at its disk, at its followers' lag, and at 'klamm clients'."

      - alert: KlammRequestsFailing
        expr: rate(kafka_network_requestmetrics_errors_total{alias="", error=~"UNKNOWN_SERVER_ERROR|KAFKA_STORAGE_ERROR|CORRUPT_MESSAGE|NOT_ENOUGH_REPLICAS.*|REQUEST_TIMED_OUT"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps answering {{ $labels.request }} with {{ $labels.error }}"
          description: "'klamm clients --sort errors' shows who gets it."

      - alert: KlammClientThrottled
        expr: klamm_client_throttle_ratio > 0.5
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "A quota holds back client {{ $labels.client_id }} of {{ $labels.user }} on {{ $labels.instance }}"
          description: "Raise the quota if that is not meant."

      - alert: KlammGroupFallingBehind
        expr: max by (job, consumergroup, topic) (kafka_consumergroup_lag_seconds) > 900
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.consumergroup }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}"
          description: "'klamm group describe' shows its members and rebalances. Delete the group if nobody needs it."

      - alert: KlammGroupLagUnknown
        expr: klamm_group_metrics_complete == 0 or klamm_group_lag_seconds_unknown > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot tell the lag of some groups"
          description: "Alerts on their lag are blind. ZooKeeper or a leader does not answer, or the leader is a Java broker."

      - alert: KlammCertificateExpiring
        expr: klamm_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.subject }} on {{ $labels.instance }} has less than 14 days left"
          description: "Replace it for {{ $labels.use }}. No restart is needed."

      - alert: KlammLoginTrouble
        expr: klamm_login_trouble > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.kind }}"
          description: "'klamm doctor' names the peer and the cure."
