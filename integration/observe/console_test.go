package observe

import (
	"fmt"
	"net/http"
	"slices"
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
	t.Cleanup(member.Close)
	ctx := harness.Context(t)
	for count > 0 && ctx.Err() == nil {
		count -= member.PollRecords(ctx, count).NumRecords()
	}
	harness.Check(t, member.CommitUncommittedOffsets(ctx))
}

// stage is a cluster of three, and a browser on the console of broker 1.
type stage struct {
	*harness.Cluster
	page   *browser
	origin string
}

// open goes to a page of the console without loading it anew.
func (s *stage) open(fragment string) {
	s.page.t.Helper()
	s.page.eval(`addEventListener('hashchange', () => window.drawn = location.hash, {once: true})`)
	s.page.eval(fmt.Sprintf(`location.hash === %q ? window.drawn = location.hash : (window.drawn = null, location.hash = %[1]q)`, "#"+fragment))
	s.page.awaitValue("window.drawn", "#"+fragment)
}

// The scenes share one cluster, and each builds on those before it.
func TestConsoleInChromium(t *testing.T) {
	t.Parallel()
	page := openBrowser(t)
	c := harness.Start(t, harness.Options{Settings: map[string]string{"offsets.topic.replication.factor": "3", "zookeeper.session.timeout.ms": "30000"}})
	startBrokers(t, c, 3)
	c.CreateTopicOn("orders", [][]int32{{1, 2, 3}, {2, 3, 1}, {3, 1, 2}}, "segment.bytes=1024")
	c.CreateTopicOn("single", [][]int32{{3}})
	s := &stage{c, page, urlOf(c.Broker(1))}
	play := func(name string, scene func(*testing.T)) {
		if !t.Run(name, func(t *testing.T) { page.t = t; scene(t) }) {
			t.FailNow()
		}
	}
	play("every page", s.everyPage)
	play("a group of the consumer protocol", s.consumerProtocol)
	play("deleted records are no lag", s.deletedRecords)
	play("a group that has not committed", s.uncommitted)
	play("a move and maintenance are no trouble", s.moving)
	play("ZooKeeper and a coordinator are frozen", s.frozen)
	play("keyboard and history", s.keyboard)
	play("long names and narrow screens", s.narrow)
	play("many groups and partitions", s.crowded)
	play("one offline partition among many", s.offline)
	play("nothing is loaded from elsewhere, and no record", s.loadsOnlyItsOwn)
	play("its own broker stops answering", s.abandoned)
}

func (s *stage) everyPage(t *testing.T) {
	c, page := s.Cluster, s.page
	for range 20 {
		c.Produce("orders", 0, recordValue)
	}
	joinAndCommit(t, c, markupGroup, markupClient, 13)
	noMarkup := func() {
		t.Helper()
		page.awaitValue(`document.querySelectorAll('main img, main script, main u').length`, "0")
	}

	page.visit(s.origin)
	page.awaitValue(statusText, "healthy")
	page.await("1 controller this console PLAINTEXT:// "+c.Broker(1).Addr(), c.Broker(3).Addr(), "Group lag 7")
	page.awaitValue(`[...document.querySelectorAll('.map tbody tr:first-child td')].map(td => td.querySelector('.leader')?.title ?? td.textContent)`,
		"orders,in sync,orders-0: leader,orders-1: leader,orders-2: leader")
	c.Produce("orders", 0, harness.Numbered("more", 5)...)
	// Both charts leave the floor, which is at 150.
	page.awaitValue(`[...document.querySelectorAll('.chart')].map(c => [...c.querySelectorAll('polyline')].flatMap(l => [...l.points]).some(p => p.y < 150))`, "true,true")
	page.screenshot("overview")

	page.click("Topics")
	page.await("orders in sync 3 3", "__consumer_offsets internal")
	page.click("orders")
	page.await("segment.bytes 1024 set on the topic", "segments 00000000000000000000.log", markupGroup)
	noMarkup()
	page.screenshot("topic")

	page.click("Groups")
	page.await(markupGroup + " 12 Stable 1 orders classic")
	noMarkup()
	page.click(markupGroup)
	page.await("13 25 "+markupClient, "member joined")
	page.awaitValue(`/Lag 12 Behind by [\d.]+ s /.test(`+pageText+`)`, "true")
	noMarkup()
	page.screenshot("group")
	page.click("/consumers/" + strings.NewReplacer("%", "%25", "/", "%2F").Replace(markupGroup))
	page.await("Children", "offsets")

	page.click("Clients")
	page.filter("anonymous alert")
	page.awaitValue(column("clients", "Principal"), "User:ANONYMOUS127.0.0.1")
	page.await(markupClient + " kgo")
	noMarkup()
	s.open("clients")
	page.screenshot("clients")

	page.click("ZooKeeper")
	for _, name := range []string{"brokers", "ids", "2"} {
		page.click(name)
	}
	page.await("ephemeral", fmt.Sprintf(`"PLAINTEXT://%s"`, c.Broker(2).Addr()))
	page.screenshot("znode")
	putZnode(t, c, "/note", markupClient)
	s.open("znodes/%2Fnote")
	page.await(markupClient)
	noMarkup()
	s.open("topics/absent")
	page.await("topic not found")
	s.open("groups/absent")
	page.await("group not found")
}

func (s *stage) consumerProtocol(t *testing.T) {
	s.WaitFeatures(true)
	member := s.Client(kgo.ConsumerGroup("modern"), kgo.ServerSideBalancer(), kgo.ClientID("reader"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
	defer member.Close()
	harness.Check(t, member.PollRecords(harness.Context(t), 1).Err())
	harness.Check(t, member.CommitUncommittedOffsets(harness.Context(t)))
	s.agree(t, nil, map[string]string{"modern": "24"})
	s.open("groups/modern")
	s.page.await("modern Stable", "Protocol consumer (KIP-848) Assignor uniform", "reader 127.0.0.1 orders 0 1 2", "member joined")
}

func (s *stage) loadsOnlyItsOwn(t *testing.T) {
	for _, url := range slices.Compact(slices.Sorted(slices.Values(s.page.loaded))) {
		if !strings.HasPrefix(url, s.origin+"/") {
			t.Errorf("the console loaded %s", url)
		} else if _, body, err := get(http.DefaultClient, url); err != nil || strings.Contains(body, recordValue) {
			t.Errorf("%s fails or shows a record: %v", url, err)
		}
	}
}
