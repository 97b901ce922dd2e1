package settings

import (
	"net"
	"strconv"
	"strings"
)

var (
	httpAddress = rule{
		words: "host:port, such as 127.0.0.1:9192, or :9192 for every interface",
		accept: func(v value) bool {
			host, port, err := net.SplitHostPort(v.text)
			_, notPort := strconv.ParseUint(port, 10, 16)
			return v.text == "" || err == nil && notPort == nil && !strings.ContainsAny(host, `/ "'`)
		},
	}
	httpUsername = rule{words: "a name without a colon", accept: func(v value) bool { return v.text != "" && !strings.Contains(v.text, ":") }}
	// An empty password is most often a variable that was never filled in.
	httpPassword = rule{words: "a password that is not empty, or be left out", accept: func(v value) bool { return v.text != "" }}
)

var httpSection = &section{title: "Metrics, health and the console", support: honoured, note: "[Monitoring](monitoring.md) describes what this port serves. A Java broker ignores these."}

// The settings under "Metrics, health and the console" in docs/settings.md.
var (
	HTTPAddress             = Text{httpSection.add(row{"klamm.http.address", text, none, httpAddress, unlisted, "Where HTTP is served. Without it there is no such port, and no metrics."})}
	HTTPUsername            = Text{httpSection.add(row{"klamm.http.username", text, "admin", httpUsername, unlisted, "The name that goes with `klamm.http.password`."})}
	HTTPPassword            = Text{httpSection.add(row{"klamm.http.password", password, none, httpPassword, unlisted, "Asked for by basic authentication, on every path but `/healthz` and `/readyz`."})}
	HTTPSSLEnable           = Flag{httpSection.add(row{"klamm.http.ssl.enable", boolean, "false", anything, unlisted, "Whether the port speaks HTTPS."})}
	HTTPSSLKeystoreLocation = Text{httpSection.add(row{"klamm.http.ssl.keystore.location", text, none, anything, unlisted, "The port's key and certificate, as PEM, PKCS12 or JKS. Without it, the static `ssl.keystore.*` settings apply."})}
	HTTPSSLKeystorePassword = Text{httpSection.add(row{"klamm.http.ssl.keystore.password", password, none, anything, unlisted, "Opens that store."})}
	HTTPSSLKeyPassword      = Text{httpSection.add(row{"klamm.http.ssl.key.password", password, none, anything, unlisted, "Opens the key in it, if that has a password of its own."})}
	HTTPPprofEnable         = Flag{httpSection.add(row{"klamm.http.pprof.enable", boolean, "false", anything, unlisted, "Whether Go's profiler is served under `/debug/pprof/`."})}
)
