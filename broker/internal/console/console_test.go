package console

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/broker/doctor"
	"github.com/klamm/klamm/broker/status"
)

func TestAnOpenPortKeepsClientsAndFindingsFromTheNetworkUnderACLs(t *testing.T) {
	ask := func(handler http.Handler, path, from string) int {
		request, response := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
		request.RemoteAddr = from
		handler.ServeHTTP(response, request)
		return response.Code
	}
	const remote = "192.0.2.7:4000"
	pages, stop := New(Config{Unguarded: true})
	defer stop()
	for _, path := range []string{"/api/clients", "/api/doctor"} {
		if code := ask(pages, path, remote); code != http.StatusForbidden {
			t.Errorf("%s gave %d", path, code)
		}
	}
	served := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	for from, config := range map[string]Config{"127.0.0.1:4000": {Unguarded: true}, "[::1]:4000": {Unguarded: true}, remote: {}} {
		if code := ask(config.forOperators(served), "/", from); code != http.StatusOK {
			t.Errorf("%s got %d", from, code)
		}
	}
}

func TestTheDoctorRestsAndItsOldReportSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		scans := 0
		e := &examiner{ctx: t.Context(), scan: func(context.Context, *doctor.Series) (doctor.Report, []doctor.Finding, error) {
			scans++
			return doctor.Report{}, nil, nil
		}}
		down := []status.Trouble{{Text: "broker 2 is down"}}
		for i, step := range []struct {
			after          time.Duration
			troubles       []status.Trouble
			done, outdated bool
			scans          int
		}{
			{0, nil, false, false, 1},
			{5 * time.Second, nil, true, false, 1},
			{0, down, true, true, 2},
			{5 * time.Second, down, true, false, 2},
			{usualRest, down, true, false, 3},
			{time.Hour, down, false, false, 4},
		} {
			time.Sleep(step.after)
			view := e.report(step.troubles)
			synctest.Wait()
			if view.Done != step.done || view.Outdated != step.outdated || scans != step.scans {
				t.Errorf("step %d: %+v after %d scans", i, view, scans)
			}
		}
	})
}
