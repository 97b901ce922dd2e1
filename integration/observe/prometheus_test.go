package observe

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"gopkg.in/yaml.v3"

	"github.com/klamm/klamm/integration/internal/harness"
)

func findPrometheusProgram(t *testing.T, name string) (string, error) {
	if path, err := exec.LookPath(filepath.Join(harness.Root(t), ".tools", "clients", "prometheus", "usr", "bin", name)); err == nil {
		return path, nil
	}
	return exec.LookPath(name)
}

func prometheusProgram(t *testing.T, name string) string {
	path, err := findPrometheusProgram(t, name)
	if err != nil {
		harness.Missing(t, "%s is not installed", name)
	}
	return path
}

func shipped(t *testing.T, name string) (path string, content []byte) {
	path = filepath.Join(harness.Root(t), "cmd", "klamm", "packaging", "monitoring", name)
	content, err := os.ReadFile(path)
	harness.Check(t, err)
	return path, content
}

type rule struct{ Alert, Expr string }

func shippedRules(t *testing.T) (path string, rules []rule) {
	var file struct{ Groups []struct{ Rules []rule } }
	path, content := shipped(t, "alerts.yaml")
	harness.Check(t, yaml.Unmarshal(content, &file))
	for _, group := range file.Groups {
		rules = append(rules, group.Rules...)
	}
	return path, rules
}

// prometheus is the address of one that scrapes a cluster, and has the shipped rules.
type prometheus string

// startPrometheus starts nothing if the program is missing. The scene that needs it then says so.
func startPrometheus(t *testing.T, c *harness.Cluster) prometheus {
	program, err := findPrometheusProgram(t, "prometheus")
	if err != nil {
		return ""
	}
	rules, _ := shippedRules(t)
	config := fmt.Sprintf("global: {scrape_interval: 2s, evaluation_interval: 1s}\nrule_files: [%q]\nscrape_configs: [{job_name: shop, static_configs: [{targets: [%q, %q]}]}]\n",
		rules, c.Broker(1).Settings[addressKey], c.Broker(2).Settings[addressKey])
	address := fmt.Sprintf("127.0.0.1:%d", harness.FreePort(t))
	harness.Spawn(t, exec.Command(program, "--config.file", harness.WriteFile(t, c.Dir, "prometheus-*.yaml", config),
		"--storage.tsdb.path", filepath.Join(c.Dir, "prometheus"), "--web.listen-address", address))
	return prometheus(address)
}

func (p prometheus) ask(path string, data any) error {
	status, body, err := get(http.DefaultClient, "http://"+string(p)+"/api/v1/"+path)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("%s gave %d: %s", path, status, body)
	}
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(body), &struct{ Data any }{data})
}

func (p prometheus) hasData(query string) error {
	var answer struct{ Result []struct{ Value [2]any } }
	if err := p.ask("query?query="+url.QueryEscape(query), &answer); err != nil {
		return err
	}
	if !slices.ContainsFunc(answer.Result, func(r struct{ Value [2]any }) bool { return r.Value[1] != "NaN" }) {
		return fmt.Errorf("no data for %s", query)
	}
	return nil
}

func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}
	_, content := shipped(t, "dashboard.json")
	harness.Check(t, json.Unmarshal(content, &dashboard))
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).ReplaceAllString(variable.Query, `count by ($2) ($1)`))
		}
	}
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 && panel.Type != "row" {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	variables := strings.NewReplacer("$job", "shop", "$instance", ".*", "$__rate_interval", "1m")
	for i := range queries {
		queries[i] = variables.Replace(queries[i])
	}
	return queries
}

func (p prometheus) servesTheDashboard(t *testing.T, c *harness.Cluster) {
	prometheusProgram(t, "prometheus")
	_, rules := shippedRules(t)
	queries := append(dashboardQueries(t), `ALERTS{alertname="KlammCertificateExpiring", alertstate="firing", subject="CN=shortlived"}`)
	for _, r := range rules { // a name that is wrong in both a rule and its case would pass the test of the rules
		queries = append(queries, regexp.MustCompile(`\b(?:kafka|klamm)_\w+`).FindAllString(r.Expr, -1)...)
	}
	ctx, client := harness.Context(t), c.Client(kgo.ConsumeTopics("events"), kgo.ConsumerGroup("busy"))
	harness.Eventually(t, "every query has data", func() (err error) {
		// A quantile needs requests between two scrapes.
		harness.Check(t, client.ProduceSync(ctx, &kgo.Record{Topic: "events"}).FirstErr())
		harness.Check(t, errors.Join(client.PollFetches(ctx).Err(), client.CommitUncommittedOffsets(ctx)))
		for len(queries) > 0 && err == nil {
			if err = p.hasData(queries[0]); err == nil {
				queries = queries[1:]
			}
		}
		return err
	})
	client.Close()
	var loaded struct {
		Groups []struct {
			Rules []struct{ Name, Health string }
		}
	}
	harness.Check(t, p.ask("rules", &loaded))
	for i, r := range rules {
		if got := loaded.Groups[0].Rules[i]; got.Name != r.Alert || got.Health != "ok" {
			t.Errorf("Prometheus has %+v for %s", got, r.Alert)
		}
	}
}
