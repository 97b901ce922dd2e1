package znode

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Present returns a znode's data without its secrets, and one line on what it
// means. The path may begin with a chroot. An unknown path has no meaning.
func Present(path string, data []byte) (content, meaning string) {
	data = withoutSecrets(path, data)
	content = string(data)
	if !utf8.Valid(data) {
		content = "0x" + hex.EncodeToString(data)
	}
	names := strings.Split(path, "/")
	for _, known := range meanings {
		if !endsWith(names, strings.Split(known.pattern, "/")) {
			continue
		}
		meaning, err := known.explain(data)
		if err != nil {
			return content, "malformed: " + err.Error()
		}
		return content, meaning
	}
	return content, ""
}

func endsWith(names, pattern []string) bool {
	return len(names) > len(pattern) &&
		slices.EqualFunc(names[len(names)-len(pattern):], pattern, func(name, want string) bool { return want == "*" || want == name })
}

// meanings has the longer patterns first, since a topic or a group may be called "controller".
var meanings = []struct {
	pattern string
	explain func(data []byte) (string, error)
}{
	{"brokers/topics/*/partitions/*/state", explainState},
	{"consumers/*/offsets/*/*", explainOffset},
	{"consumers/*/owners/*/*", func(data []byte) (string, error) { return "read by " + string(data), nil }},
	{"consumers/*/ids/*", explainMember},
	{"consumers/*/*/*", constant("")},
	{"config/users/*/clients/*", explainConfig},
	{"klamm/missed_deletions/*/*", constant("this topic was deleted while the broker was down")},
	{"klamm/offsets/*/*", constant("")},
	{"kafka-acl-extended/*/*/*", explainACLs},
	{"kafka-acl/*/*", explainACLs},
	{"delegation_token/tokens/*", explainToken},
	{"delegation_token/token_changes/*", constant("this delegation token has changed")},
	{"brokers/topics/*", explainTopic},
	{"brokers/ids/*", explainBroker},
	{"admin/delete_topics/*", constant("to be deleted")},
	{"config/changes/*", fields("the config of %v has changed", "entity_path")},
	{"config/*/*", explainConfig},
	{"klamm/brokers/*", fields("a klamm broker, fast failover %v", "fast_failover")},
	{"klamm/group_configs/*", explainConfig},
	{"klamm/group_sessions/*", constant("a session that holds groups' ids and owners")},
	{"klamm/history/*", constant("its version counts writes, so that brokers notice a ZooKeeper that went back in time")},
	{"klamm/lost_writes/*", constant("this broker may have lost writes")},
	{"klamm/runs/*", constant("counts the broker's starts and stops, to reveal an older copy of its log dirs")},
	{"klamm/witnesses/*", fields("brokers %v left the ISR last, in leader epoch %v", "brokers", "leader_epoch")},
	{"klamm/deleted/*", fields("the deleted topic %v, which can be brought back", "topic")},
	{"klamm/undeleted/*", fields("the topic %v, which is or was just brought back", "topic")},
	{"klamm/dropped/*", constant("replicas that were moved away and are yet to be deleted")},
	{"klamm/offsets/*", fields("offset znodes are current up to record %v", "offset")},
	{"log_dir_event_notification/*", fields("a log dir of broker %v has failed", "broker")},
	{"admin/reassign_partitions", explainRequests("to be moved")},
	{"admin/preferred_replica_election", explainRequests("to get the preferred leader")},
	{"klamm/features", explainFeatures},
	{"klamm/history", constant("the terms of the last controllers")},
	{"klamm/maintenance", explainMaintenance},
	{"klamm/protocol", fields("the inter-broker protocol is that of Kafka %v", "protocol")},
	{"klamm/rewind", fields("ZooKeeper went back in time, which was noticed at %v", "noticed_at")},
	{"cluster/id", fields("cluster %v", "id")},
	{"consumers/*", constant("")},
	{"controller", fields("broker %v is the controller", "brokerid")},
	{"controller_epoch", func(data []byte) (string, error) {
		epoch, err := DecodeControllerEpoch(data)
		return fmt.Sprintf("controller epoch %d", epoch), err
	}},
	{"latest_producer_id_block", fields("broker %v has producer ids %v to %v", "broker", "block_start", "block_end")},
}

func constant(meaning string) func([]byte) (string, error) {
	return func([]byte) (string, error) { return meaning, nil }
}

// fields fills format from a JSON object. A znode without data is only a parent.
func fields(format string, keys ...string) func([]byte) (string, error) {
	return func(data []byte) (string, error) {
		if len(data) == 0 {
			return "", nil
		}
		var all map[string]json.RawMessage
		if err := json.Unmarshal(data, &all); err != nil {
			return "", err
		}
		var values []any
		for _, key := range keys {
			if all[key] == nil {
				return "", fmt.Errorf("no %s", key)
			}
			values = append(values, strings.Trim(string(all[key]), `"[]`))
		}
		return fmt.Sprintf(format, values...), nil
	}
}

func listIDs(ids []int32) string {
	if len(ids) == 0 {
		return "none"
	}
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
}

func explainState(data []byte) (string, error) {
	state, err := DecodeState(data, 0)
	leader := fmt.Sprintf("leader %d", state.Leader)
	if state.Leader == NoLeader {
		leader = "no leader"
	} else if state.Recovering {
		leader += " after an unclean election"
	}
	return fmt.Sprintf("%s, epoch %d, in sync %s", leader, state.LeaderEpoch, listIDs(state.ISR)), err
}

func explainOffset(data []byte) (string, error) {
	offset, err := strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64)
	if err != nil {
		return "", fmt.Errorf("%.40q is not an offset", data)
	}
	return fmt.Sprintf("next offset %d", offset), nil
}

func explainMember(data []byte) (string, error) {
	var member struct{ Subscription map[string]any }
	if err := json.Unmarshal(data, &member); err != nil || len(member.Subscription) == 0 {
		return "a member", err
	}
	return "subscribes to " + strings.Join(slices.Sorted(maps.Keys(member.Subscription)), ", "), nil
}

func explainTopic(data []byte) (string, error) {
	const listed = 6
	topic, err := DecodeTopic(data)
	var words []string
	moving := 0
	for i, a := range topic.Partitions {
		if i < listed {
			words = append(words, fmt.Sprintf("%d:[%s]", i, listIDs(a.Replicas)))
		}
		if a.Reassigning() {
			moving++
		}
	}
	meaning := "replicas " + strings.Join(words, " ")
	if len(topic.Partitions) > listed {
		meaning += fmt.Sprintf(" and %d more", len(topic.Partitions)-listed)
	}
	if moving > 0 {
		meaning += fmt.Sprintf(", %d being moved", moving)
	}
	return meaning, err
}

func explainBroker(data []byte) (string, error) {
	broker, err := DecodeBroker(data)
	var words []string
	for _, e := range broker.Endpoints {
		words = append(words, e.Listener+"://"+e.Address())
	}
	if broker.Rack != "" {
		words = append(words, "rack "+broker.Rack)
	}
	return strings.Join(words, ", "), err
}

func explainConfig(data []byte) (string, error) {
	config, err := DecodeConfig(data)
	if len(data) > 0 && len(config) == 0 {
		return "no settings of its own", err
	}
	var words []string
	for _, key := range slices.Sorted(maps.Keys(config)) {
		words = append(words, key+"="+config[key])
	}
	return strings.Join(words, " "), err
}

func explainACLs(data []byte) (string, error) {
	var j struct {
		ACLs []struct{ Principal, PermissionType, Operation, Host string }
	}
	err := json.Unmarshal(data, &j)
	var words []string
	for _, acl := range j.ACLs {
		words = append(words, fmt.Sprintf("%s %s to %s from %s", acl.PermissionType, acl.Principal, acl.Operation, acl.Host))
	}
	return strings.Join(words, "; "), err
}

func explainRequests(what string) func([]byte) (string, error) {
	return func(data []byte) (string, error) {
		requests, err := DecodePartitionRequests(data)
		if len(requests) == 1 {
			return fmt.Sprintf("%s-%d is %s", requests[0].Topic, requests[0].Partition, what), err
		}
		return fmt.Sprintf("%d partitions are %s", len(requests), what), err
	}
}
