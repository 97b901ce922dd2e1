package settings

import (
	"strings"
	"testing"
)

func TestHTTPSettings(t *testing.T) {
	for override, refusal := range map[string]string{
		"klamm.http.address=:9192":                 "",
		"klamm.http.address=[::1]:9192":            "",
		"klamm.http.address=":                      "",
		"klamm.http.address=9192":                  "it must be host:port",
		"klamm.http.address=http://localhost:9192": "it must be host:port",
		"klamm.http.address=localhost:70000":       "it must be host:port",
		"klamm.http.username=a:b":                  "without a colon",
		"klamm.http.password=":                     "not empty",
	} {
		_, _, err := Load("", nil, []string{"zookeeper.connect=zk:2181", "log.dirs=/data", override})
		if (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%s gave %v, want %q", override, err, refusal)
		}
	}
}
