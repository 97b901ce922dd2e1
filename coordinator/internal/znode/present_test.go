package znode

import (
	"strings"
	"testing"
)

func TestPresentHidesSecrets(t *testing.T) {
	for _, c := range []struct{ path, data, keeps string }{
		{"/config/users/ann", `{"version":1,"config":{"SCRAM-SHA-512":"salt=S3CRET","request_percentage":"1.0E2"}}`, "1.0E2"},
		{"/kafka/config/users/ann/clients/x", `{"config":{"SCRAM-SHA-256":"S3CRET"}}`, "SCRAM-SHA-256"},
		{"/config/users/ann", `{"config":{"a":"S3CRET"},"config":{}}`, "config"},
		{"/config/users/ann", `["S3CRET"]`, hidden},
		{"/config/users/ann", `{"config":{"SCRAM-SHA-256":"S3CRET`, hidden},
		{"/config/users/ann", "\xffS3CRET", hidden},
		{"/config/brokers/1", `{"config":{"ssl.key.password":"7777777","listeners":"A://:1"}}`, "A://:1"},
		{"/config/brokers/1", `{"config":{"listener.name.a.plain.sasl.jaas.config":"S3CRET","ssl.keystore.key":"S3CRET"}}`, "jaas"},
		{"/config/brokers/<default>", `{"config":{"some.plugin.token":"S3CRET","log.retention.ms":"-1"}}`, "-1"},
		{"/backup/1", `{"config":{"x":"salt:S3CRET,encryptedPassword:S3CRET"}}`, hidden},
		{"/other/app", "user=ann\npassword=S3CRET", hidden},
	} {
		content, meaning := Present(c.path, []byte(c.data))
		if shown := content + meaning; strings.Contains(shown, "S3CRET") || strings.Contains(shown, "7777777") || !strings.Contains(content, c.keeps) {
			t.Errorf("%s: %s is shown as %s, meaning %s", c.path, c.data, content, meaning)
		}
	}
}

func TestPresentExplains(t *testing.T) {
	for _, c := range []struct{ path, data, meaning string }{
		{"/kafka/controller", `{"brokerid":2}`, "broker 2 is the controller"},
		{"/controller", `{}`, "malformed: no brokerid"},
		{"/brokers/topics/controller", `{"partitions":{"0":[1,2]},"adding_replicas":{"0":[2]}}`, "replicas 0:[1,2], 1 being moved"},
		{"/brokers/topics/t/partitions/0/state", `{"leader":-1,"leader_epoch":3,"isr":[]}`, "no leader, epoch 3, in sync none"},
		{"/consumers/controller", "", ""},
		{"/consumers/g/offsets/t/0", " 42\n", "next offset 42"},
		{"/consumers/g/offsets/t/0", "x", `malformed: "x" is not an offset`},
		{"/consumers/g/ids/m", `{"subscription":{"passwords":1}}`, "subscribes to passwords"},
		{"/consumers/g/owners/t/0", "secret-service:1-0", "read by secret-service:1-0"},
		{"/kafka-acl/Topic/t", `{"acls":[{"principal":"User:ann","permissionType":"Allow","operation":"Read","host":"*"}]}`, "Allow User:ann to Read from *"},
		{"/klamm/offsets/3", `{"offset":12345678901}`, "offset znodes are current up to record 12345678901"},
		{"/unknown", "text", ""},
	} {
		if content, meaning := Present(c.path, []byte(c.data)); content != c.data || meaning != c.meaning {
			t.Errorf("%s: %q means %q", c.path, content, meaning)
		}
	}
}
