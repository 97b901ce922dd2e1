package web

import (
	"net/http"
	"strings"

	"github.com/klauspost/compress/gzip"
)

func serveMetrics(w http.ResponseWriter, r *http.Request, b *Broker) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	// An error below means that the scraper has gone.
	if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		_ = b.WriteMetrics(r.Context(), w)
		return
	}
	w.Header().Set("Content-Encoding", "gzip")
	packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
	_ = b.WriteMetrics(r.Context(), packed)
	_ = packed.Close()
}
