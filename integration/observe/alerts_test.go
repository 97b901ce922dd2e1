package observe

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/klamm/klamm/integration/internal/harness"
)

// A case has a sample each minute. All is well for an hour, and then its fault begins.
type alertCase struct {
	alert string
	// series holds the values of each, in promtool's notation.
	series map[string]string
}

func turns(healthy, sick float64) string { return fmt.Sprintf("%fx60 %fx60", healthy, sick) }

// rises is a counter that stands still, and then grows by that much a minute.
func rises(step int) string { return fmt.Sprintf("5x60 5+%dx60", step) }

func one(series, values string) map[string]string { return map[string]string{series: values} }

// slowsDown is a histogram whose requests all begin to take longer than a bound.
func slowsDown(series, bound string) map[string]string {
	return map[string]string{series + `le="` + bound + `"}`: "0+100x60 6000x60", series + `le="5"}`: "0+100x121", series + `le="+Inf"}`: "0+100x121"}
}

var alertCases = []alertCase{
	{"KlammBrokerDown", map[string]string{"up": turns(1, 0), "klamm_build_info": "1x60 stale", `up{instance="not a broker"}`: "0x121"}},
	{"KlammNotOneController", one("kafka_controller_kafkacontroller_activecontrollercount", turns(1, 0))},
	{"KlammNotOneController", map[string]string{
		"kafka_controller_kafkacontroller_activecontrollercount": "1x121", `kafka_controller_kafkacontroller_activecontrollercount{instance="2"}`: turns(0, 1),
	}},
	{"KlammPartitionsOffline", one("kafka_controller_kafkacontroller_offlinepartitionscount", turns(0, 1))},
	{"KlammUnderMinISR", one("kafka_server_replicamanager_underminisrpartitioncount", turns(0, 1))},
	{"KlammUnderReplicated", one("kafka_server_replicamanager_underreplicatedpartitions", "0x54 3x5 1x60")},
	{"KlammISRFlapping", map[string]string{"kafka_server_replicamanager_isrshrinks_total": "0x50 100x9 100+30x60", "kafka_server_replicamanager_leadercount": "100x121"}},
	{"KlammUncleanElection", one("kafka_controller_controllerstats_uncleanleaderelections_total", turns(0, 1))},
	{"KlammZooKeeperAway", one("klamm_zookeeper_connected", turns(1, 0))},
	{"KlammZooKeeperRewound", one("klamm_zookeeper_rewound", turns(0, 1))},
	{"KlammZooKeeperSessionLost", one("kafka_server_sessionexpirelistener_zookeeperexpires_total", rises(1))},
	{"KlammZooKeeperSlow", slowsDown("klamm_zookeeper_request_duration_seconds_bucket{", "0.25")},
	{"KlammRecordsDamaged", map[string]string{`klamm_damage_incidents{kind="lost"}`: turns(0, 1), `klamm_damage_incidents{kind="repaired"}`: "1x121"}},
	{"KlammLogDirOffline", one("kafka_log_logmanager_offlinelogdirectorycount", turns(0, 1))},
	{"KlammLogDirOffline", one("klamm_log_dirs_stalled", turns(0, 1))},
	{"KlammDiskNearlyFull", map[string]string{"klamm_log_dir_free_bytes": turns(16, 14), "klamm_log_dir_size_bytes": "100x121"}},
	{"KlammCleanerStuck", one("kafka_log_logcleanermanager_uncleanable_partitions_count", turns(0, 1))},
	{"KlammCleanerStuck", one("kafka_log_logcleanermanager_time_since_last_run_ms", turns(15e3, 8e6))},
	{"KlammProduceSlow", slowsDown(`klamm_request_duration_seconds_bucket{request="Produce",`, "1")},
	{"KlammRequestsFailing", map[string]string{
		`kafka_network_requestmetrics_errors_total{request="Produce",error="NOT_ENOUGH_REPLICAS"}`:  rises(1),
		`kafka_network_requestmetrics_errors_total{request="JoinGroup",error="MEMBER_ID_REQUIRED"}`: "0+9x121",
	}},
	{"KlammClientThrottled", one("klamm_client_throttle_ratio", turns(0.1, 0.9))},
	{"KlammGroupFallingBehind", one(`kafka_consumergroup_lag_seconds{consumergroup="g",topic="t"}`, "2x60 60+60x60")},
	{"KlammGroupLagUnknown", one("klamm_group_metrics_complete", turns(1, 0))},
	{"KlammGroupLagUnknown", one("klamm_group_lag_seconds_unknown", turns(0, 3))},
	{"KlammCertificateExpiring", one("klamm_certificate_expiry_timestamp_seconds", fmt.Sprintf("%dx121", 14*86400+65*60))},
	{"KlammLoginTrouble", one("klamm_login_trouble", turns(0, 1))},
}

func TestEachAlertFiresOnItsFaultAndNotBefore(t *testing.T) {
	t.Parallel()
	path, rules := shippedRules(t)
	type object = map[string]any
	var input, firing []object
	covered := map[string]bool{}
	for i, c := range alertCases { // each is a cluster of its own
		covered[c.alert] = true
		job := fmt.Sprintf(`{job="case %d"`, i)
		for series, values := range c.series {
			name, labels, _ := strings.Cut(strings.TrimSuffix(series, "}"), "{")
			input = append(input, object{"series": name + job + "," + labels + "}", "values": values})
		}
		firing = append(firing, object{"labels": fmt.Sprintf("%s,alertname=%q}", job, c.alert), "value": 1})
	}
	const query = `group by (job, alertname) (ALERTS{alertstate="firing"})`
	tests := []object{{"interval": "1m", "input_series": input, "promql_expr_test": []object{
		{"expr": query, "eval_time": "60m"}, {"expr": query, "eval_time": "100m", "exp_samples": firing},
	}}}
	for _, r := range rules {
		if !covered[r.Alert] {
			t.Errorf("%s has no case", r.Alert)
		}
	}
	file, err := yaml.Marshal(object{"rule_files": []string{path}, "evaluation_interval": "1m", "tests": tests})
	harness.Check(t, err)
	cmd := exec.Command(prometheusProgram(t, "promtool"), "test", "rules", harness.WriteFile(t, t.TempDir(), "rules-*.yaml", string(file)))
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "SUCCESS") {
		t.Errorf("promtool: %v\n%s", err, out)
	}
}
