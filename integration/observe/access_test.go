package observe

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/integration/internal/harness"
)

// Every password here ends like this, so that one search finds any of them.
const secretMark = "s3cret"

func TestSecuredPortShowsNoSecret(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Security: &harness.Security{Protocol: "SASL_SSL"}, Settings: map[string]string{
		"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer", "super.users": "User:" + harness.Admin,
		"klamm.http.password": "web-" + secretMark, "klamm.http.pprof.enable": "true",
	}})
	one, two := addBroker(t, c), addBroker(t, c)
	keys := c.Authority.Issue("first")
	one.Settings["klamm.http.ssl.keystore.location"] = keys
	one.Launch()
	if one.WaitExit() == nil {
		t.Error("the broker ignored its key store")
	}
	harness.Check(t, holds(one.Log(), "set klamm.http.ssl.enable"))
	for _, b := range c.Brokers {
		b.Settings["klamm.http.ssl.enable"] = "true"
		b.Start()
	}
	c.WaitForBrokers()
	c.CreateTopicOn("orders", [][]int32{{2}})
	c.Produce("orders", 0, "record-"+secretMark, "second")
	commit(t, c, "billing", "orders", 1)
	_, err := c.Admin().AlterUserSCRAMs(harness.Context(t), nil, []kadm.UpsertSCRAM{{User: "dora", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "dora-" + secretMark}})
	harness.Check(t, err)
	stored, err := c.ZooKeeper.Get("/config/users/dora")
	harness.Check(t, err)
	_, storedKey, found := strings.Cut(stored, "stored_key=")
	if !found {
		t.Fatalf("no credential in %s", stored)
	}
	putZnode(t, c, "/config/brokers/9", `{"version":1,"config":{"ssl.keystore.password":"store-`+secretMark+`"}}`)

	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: c.Authority.TLS("anyone").RootCAs}, DisableKeepAlives: true}}
	as := func(login string) string { return "https://" + login + one.Settings[addressKey] }
	origin := as("admin:web-" + secretMark + "@")
	pages := []string{
		"/", "/metrics", "/safe-to-stop?allow=unavoidable", "/api/cluster", "/api/topic?name=orders", "/api/groups", "/api/group?id=billing",
		"/api/znode?path=/", "/api/clients", "/api/doctor", "/debug/pprof/", "/debug/pprof/goroutine?debug=2",
	}

	t.Run("only probes need no password", func(t *testing.T) {
		for _, page := range pages {
			for _, login := range []string{"", "admin:wrong@", "root:web-" + secretMark + "@"} {
				harness.Check(t, answers(client, as(login)+page, http.StatusUnauthorized))
			}
		}
		harness.Check(t, answers(client, as("")+"/healthz", http.StatusOK))
		harness.Check(t, answers(client, as("")+"/readyz", http.StatusOK))
		harness.Check(t, answers(http.DefaultClient, urlOf(one)+"/readyz", http.StatusBadRequest))
		response, err := client.Post(origin+"/api/znode?path=/", "", nil)
		harness.Check(t, err)
		if response.Body.Close(); response.StatusCode != http.StatusMethodNotAllowed {
			t.Errorf("a POST got %s", response.Status)
		}
	})

	t.Run("other brokers are asked with the broker's credentials", func(t *testing.T) {
		harness.Eventually(t, "the lag is known", func() error { return answers(client, origin+"/api/group?id=billing", http.StatusOK, `"end":2,"lag":1`) })
		harness.Eventually(t, "the doctor has seen everything", func() error {
			return answers(client, origin+"/api/doctor", http.StatusOK, `"brokers":2,`, `"groups":1,"young":[]`)
		})
	})

	t.Run("no page and no znode holds a secret", func(t *testing.T) {
		read := func(page string) string {
			status, body, err := get(client, origin+page)
			if harness.Check(t, err); status != http.StatusOK || strings.Contains(body, secretMark) || strings.Contains(body, storedKey[:16]) {
				t.Fatalf("%s gave %d: %s", page, status, body)
			}
			return body
		}
		for _, page := range pages {
			read(page)
		}
		hidden := 0
		for queue := []string{"/config"}; len(queue) > 0; queue = queue[1:] {
			var node struct {
				Content  string
				Children []string
			}
			harness.Check(t, json.Unmarshal([]byte(read("/api/znode?path="+url.QueryEscape(queue[0]))), &node))
			hidden += strings.Count(node.Content, "[hidden]")
			for _, child := range node.Children {
				queue = append(queue, path.Join(queue[0], child))
			}
		}
		if hidden < 2 {
			t.Errorf("%d secrets were met", hidden)
		}
		harness.Check(t, answers(client, origin+"/debug/pprof/cmdline", http.StatusNotFound))
		harness.Check(t, answers(client, origin+"/api/znode?path=/absent", http.StatusNotFound))
		harness.Check(t, answers(client, origin+"/api/znode?path=../up", http.StatusBadRequest))
		if strings.Contains(one.Log(), secretMark) {
			t.Errorf("the log holds a secret:\n%s", one.Log())
		}
	})

	t.Run("the certificate is the port's own, or else the broker's, and is reloaded", func(t *testing.T) {
		subject := func(b *harness.Broker) string {
			response, err := client.Get("https://" + b.Settings[addressKey] + "/healthz")
			harness.Check(t, err)
			defer response.Body.Close()
			return response.TLS.PeerCertificates[0].Subject.CommonName
		}
		got := []string{subject(two), subject(one)}
		harness.Check(t, os.WriteFile(keys, []byte("half written"), 0o600))
		got = append(got, subject(one))
		harness.Check(t, os.Rename(c.Authority.Issue("second"), keys))
		if got = append(got, subject(one)); fmt.Sprint(got) != "[admin first first second]" {
			t.Errorf("the certificates were %v", got)
		}
	})
}
