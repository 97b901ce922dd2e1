package observe

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	markupGroup  = `<img src=x onerror="alert('group')">&amp; 100%/#?`
	markupClient = `</td><script>alert('client')</script><u>`
	recordValue  = "what-only-readers-may-see"
)

// joinAndCommit has a member read count records of orders and stay in its group.
func joinAndCommit(t *testing.T, c *harness.Cluster, group, clientID string, count int) {
	member := c.Client(kgo.ConsumerGroup(group), kgo.ClientID(clientID), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
	ctx := harness.Context(t)
	for count > 0 && ctx.Err() == nil {
		count -= member.PollRecords(ctx, count).NumRecords()
	}
	harness.Check(t, member.CommitUncommittedOffsets(ctx))
}

func TestConsoleInChromium(t *testing.T) {
	t.Parallel()
	page := openBrowser(t)
	c := harness.Start(t, harness.Options{Settings: map[string]string{"offsets.topic.replication.factor": "3"}})
	startBrokers(t, c, 3)
	c.CreateTopicOn("orders", [][]int32{{1, 2, 3}, {2, 3, 1}, {3, 1, 2}}, "segment.bytes=1024")
	c.CreateTopicOn("single", [][]int32{{3}})
	for range 20 {
		c.Produce("orders", 0, recordValue)
	}
	joinAndCommit(t, c, markupGroup, markupClient, 13)
	origin := urlOf(c.Broker(1))
	noMarkup := func() {
		t.Helper()
		page.awaitValue(`document.querySelectorAll('main img, main script, main u').length`, "0")
	}

	page.visit(origin)
	page.await("healthy", "1 controller this console PLAINTEXT:// "+c.Broker(1).Addr(), c.Broker(3).Addr(), "Group lag 7")
	page.awaitValue(`[...document.querySelectorAll('.map tbody tr:first-child td')].map(td => td.querySelector('.leader')?.title ?? td.textContent)`,
		"orders,orders-0: leader,orders-1: leader,orders-2: leader")
	c.Produce("orders", 1, harness.Numbered("more", 5)...)
	// Both charts leave the floor, which is at 150.
	page.awaitValue(`[...document.querySelectorAll('.chart')].map(c => [...c.querySelectorAll('polyline')].flatMap(l => [...l.points]).some(p => p.y < 150))`, "true,true")
	page.screenshot("overview")

	page.click("Topics")
	page.await("orders in sync 3 3", "__consumer_offsets internal")
	page.click("orders")
	page.await("segment.bytes 1024 set on the topic", "2 segments 00000000000000000000.log", markupGroup)
	noMarkup()
	page.screenshot("topic")

	page.click("Groups")
	page.await(markupGroup + " Stable 1 orders")
	noMarkup()
	page.click(markupGroup)
	page.await("Members", "orders 0 "+markupClient+" 13 20 7")
	noMarkup()
	page.screenshot("group")

	page.click("ZooKeeper")
	for _, name := range []string{"brokers", "ids", "2"} {
		page.click(name)
	}
	page.await("ephemeral", fmt.Sprintf(`"PLAINTEXT://%s"`, c.Broker(2).Addr()))
	page.screenshot("znode")
	putZnode(t, c, "/note", markupClient)
	page.visit(origin + "/#znodes/%2Fnote")
	page.await(markupClient)
	noMarkup()
	page.visit(origin + "/#topics/absent")
	page.await("topic not found")

	page.click("Partitions")
	c.Broker(3).Kill()
	page.await("1 offline", "Broker 3, down")
	page.awaitValue(`[...document.querySelectorAll('.map .offline, .map .behind')].map(c => c.title).filter(t => t[0] !== '_')`,
		"orders-0: out of sync,orders-1: out of sync,orders-2: out of sync,single-0: no leader")
	page.screenshot("partitions")

	for _, url := range page.loaded {
		if !strings.HasPrefix(url, origin+"/") {
			t.Errorf("the console loaded %s", url)
		} else if _, body, err := get(http.DefaultClient, url); err != nil || strings.Contains(body, recordValue) {
			t.Errorf("%s fails or shows a record: %v", url, err)
		}
	}
	c.Broker(1).Kill()
	page.await("The broker does not answer")
}
