package web

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"sync/atomic"
)

// parallelScrapes lets a pair of Prometheus servers and a person scrape at once.
const parallelScrapes = 3

func requirePassword(username, password string, next http.Handler) http.Handler {
	if password == "" {
		return next
	}
	// Digests have one length, so the comparison's time says nothing of the password's.
	want := sha256.Sum256([]byte(username + ":" + password))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		username, password, _ := r.BasicAuth()
		if got := sha256.Sum256([]byte(username + ":" + password)); subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			w.Header().Set("WWW-Authenticate", `Basic realm="klamm", charset="UTF-8"`)
			http.Error(w, "this needs klamm.http.username and klamm.http.password", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// withSafeHeaders has browsers load nothing from elsewhere and refuse to turn any string into markup.
func withSafeHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

func limitScrapes(next http.Handler) http.Handler {
	turns := make(chan struct{}, parallelScrapes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
			next.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	})
}

// limitConnections keeps this port from using up the descriptors that logs and clients need.
func limitConnections(limit int64) func(net.Conn, http.ConnState) {
	var open atomic.Int64
	return func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			if open.Add(1) > limit {
				_ = conn.Close()
			}
		case http.StateClosed, http.StateHijacked:
			open.Add(-1)
		}
	}
}
