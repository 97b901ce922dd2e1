package observe

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/integration/internal/harness"
)

const addressKey = "klamm.http.address"

// addBroker prepares a broker with an HTTP port.
func addBroker(t testing.TB, c *harness.Cluster) *harness.Broker {
	b := c.Add(harness.Klamm)
	b.Settings[addressKey] = fmt.Sprintf("127.0.0.1:%d", harness.FreePort(t))
	return b
}

func startBrokers(t *testing.T, c *harness.Cluster, count int) {
	for range count {
		addBroker(t, c).Start()
	}
	c.WaitForBrokers()
}

func putZnode(t *testing.T, c *harness.Cluster, path, data string) {
	t.Helper()
	harness.Check(t, c.ZooKeeper.Do(func(conn *zk.Conn) error {
		_, err := conn.Create(path, []byte(data), 0, zk.WorldACL(zk.PermAll))
		return err
	}))
}

func urlOf(b *harness.Broker) string { return "http://" + b.Settings[addressKey] }

func get(client *http.Client, url string) (status int, body string, err error) {
	response, err := client.Get(url)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// answers checks a page's status, and that it says all these things.
func answers(client *http.Client, url string, want int, parts ...string) error {
	status, body, err := get(client, url)
	if err != nil {
		return err
	}
	if status != want {
		return fmt.Errorf("%s gave %d, want %d: %.500s", url, status, want, body)
	}
	return holds(body, parts...)
}

func holds(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("no %q in:\n%.3000s", part, text)
		}
	}
	return nil
}

func awaitAnswer(t *testing.T, b *harness.Broker, path string, status int, parts ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s answers %s", b, path), func() error { return answers(http.DefaultClient, urlOf(b)+path, status, parts...) })
}

func scrape(t *testing.T, b *harness.Broker) string {
	t.Helper()
	status, body, err := get(http.DefaultClient, urlOf(b)+"/metrics")
	if harness.Check(t, err); status != http.StatusOK {
		t.Fatalf("/metrics gave %d: %s", status, body)
	}
	return body
}
