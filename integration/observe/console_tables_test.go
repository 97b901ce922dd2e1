package observe

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/integration/internal/harness"
)

func (s *stage) keyboard(*testing.T) {
	page := s.page
	s.open("topics")
	page.focus("orders")
	s.CreateTopicOn("order-book", [][]int32{{1}})
	page.awaitValue(column("topics", "Name")+".slice(1, 3)", "order-book,orders")
	page.pressEnter()
	page.awaitValue("location.hash", "#topics/orders")
	// A leader has a sign that a follower lacks.
	page.awaitValue(`['.leader', '.follower'].map(role => (chip => chip && getComputedStyle(chip, '::before').content)(document.querySelector('td ' + role)))`, `"★",none`)

	s.open("topics")
	page.filter(" ORDER ")
	page.awaitValue(column("topics", "Name"), "order-book,orders")
	page.press("Partitions")
	page.awaitValue(column("topics", "Name"), "orders,order-book")
	page.pressEnter() // the heading has kept the focus
	page.awaitValue(column("topics", "Name"), "order-book,orders")
	page.pressEnter()
	page.press("orders")
	page.await("set on the topic")
	page.eval("history.back()")
	page.awaitValue(column("topics", "Name"), "orders,order-book")
	page.awaitValue(`document.querySelector('#filter').value`, " ORDER ")
}

// misfits is an expression for the names that break into short lines, and for whatever reaches past the right edge.
const misfits = `[...document.querySelectorAll('main .name')].filter(name => {
		const text = document.createRange();
		text.selectNodeContents(name);
		const lines = text.getClientRects().length;
		return lines > 1 && name.textContent.length / (lines - 1) < 16;
	}).concat([...document.querySelectorAll('header *, main :is(td, th, h1, dd, .card)')].filter(e => e.getBoundingClientRect().right > innerWidth))
	.map(e => e.outerHTML.slice(0, 80))`

func (s *stage) narrow(t *testing.T) {
	long := strings.Repeat("payments.settled.", 14)[:234]
	s.CreateTopicOn(long, [][]int32{{1}})
	s.Produce(long, 0, "one", "two")
	commit(t, s.Cluster, "settlement-reconciliation-service", long, 0)
	defer s.page.resize(1280, 900)
	for _, width := range []int{1280, 390} {
		s.page.resize(width, 900)
		for _, page := range []struct{ name, fragment, shows string }{
			{"groups", "groups", long}, {"group", "groups/settlement-reconciliation-service", long}, {"topics", "topics", long}, {"topic", "topics/" + long, "Epoch"},
			{"partitions", "partitions", long}, {"overview", "overview", long}, {"clients", "clients", "Principal"}, {"health", "health", "findings"},
			{"znode", "znodes/%2Fbrokers%2Ftopics", long},
		} {
			s.open(page.fragment)
			s.page.await(page.shows)
			s.page.screenshot(fmt.Sprint(page.name, "-", width))
			if found := s.page.eval(misfits); found != "" {
				t.Errorf("at %d px the page of %s has %.600s", width, page.name, found)
			}
		}
	}
}

func (s *stage) crowded(t *testing.T) {
	s.CreateTopicOn("wide", slices.Repeat([][]int32{{1}, {2}}, 255))
	admin := s.Admin()
	var committing errgroup.Group
	committing.SetLimit(16)
	for i := range 512 {
		committing.Go(func() error {
			var offsets kadm.Offsets
			at := int64(25)
			if i == 511 {
				at = 0
			}
			offsets.AddOffset("orders", 0, at, -1)
			return admin.CommitAllOffsets(harness.Context(t), fmt.Sprint("team-", i), offsets)
		})
	}
	harness.Check(t, committing.Wait())
	s.agree(t, nil, map[string]string{"team-511": "25"})

	page := s.page
	s.open("groups?filter=team")
	page.await("1 to 50 of 512")
	page.awaitValue(column("groups", "Group")+".slice(0, 2)", "team-511,team-0")
	page.press("Group")
	page.press("Next")
	page.awaitValue(column("groups", "Group")+"[0]", "team-50")
	page.press("Last")
	page.awaitValue(column("groups", "Group")+".at(-1)", "team-511")

	s.open("topics/wide")
	page.press("Last")
	page.awaitValue(column("partitions", "Partition")+".at(-1)", "509")
}
