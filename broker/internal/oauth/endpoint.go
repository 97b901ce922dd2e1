package oauth

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxAnswerBytes bounds a key set, a token's answer and a file. Real ones have a few KiB.
	maxAnswerBytes = 1 << 20
	maxHeaderBytes = 64 << 10
	maxRedirects   = 3
	// defaultTimeout is for connecting, and again for the answer.
	defaultTimeout = 10 * time.Second
	defaultSkew    = 30 * time.Second
)

// endpoint is a URL of the issuer, or a file in its place.
type endpoint struct {
	url  string
	file string // set in place of url
	// ssl holds the ssl.* settings for https. The stores are read anew for each request.
	ssl                         map[string]string
	connectTimeout, readTimeout time.Duration
	// skew is how far the issuer's clock may be from ours.
	skew time.Duration
}

// newEndpoint reads the URL in a setting or option. The caller fills in the rest.
func newEndpoint(v values, name string) (e endpoint) {
	u, err := url.Parse(v.text(name))
	switch {
	case v.text(name) == "":
		v.fail("%s is not set", name)
	case err == nil && u.Scheme == "file" && (u.Host == "" || u.Host == "localhost") && cmp.Or(u.Path, u.Opaque) != "":
		e.file = cmp.Or(u.Path, u.Opaque)
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		v.fail("%s must be a URL that begins with https://, http:// or file:/", name)
	case strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@"):
		// What was taken for the host may be part of a password.
		v.fail("%s has an @ after its host: write it as %%40, and escape any / ? or # in a password", name)
	default:
		e.url = u.String()
	}
	return e
}

// AllowedURLs is the system property with which Kafka limits the URLs in its settings (CVE-2025-27817).
const AllowedURLs = "org.apache.kafka.sasl.oauthbearer.allowed.urls"

// checkDynamicURL keeps whoever may alter a broker's settings from having its secrets and files sent to them.
func checkDynamicURL(s Setup, v values, setting, name string) {
	if u := v.text(name); s.IsUnknownURL != nil && s.IsUnknownURL(setting, u) && !slices.Contains(splitList(s.Properties[AllowedURLs]), u) {
		v.fail("%s is set dynamically, so its URL must also be in the broker's file, or in -D%s in KAFKA_OPTS", name, AllowedURLs)
	}
}

// HoldsCredentials reports whether a URL has a part that must not be shown.
func HoldsCredentials(rawURL string) bool { return strings.ContainsAny(rawURL, "@?#") }

// String names the endpoint without credentials or query.
func (e endpoint) String() string {
	u, err := url.Parse(e.url)
	if err != nil || e.file != "" {
		return "the file " + e.file
	}
	return "the issuer at " + (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// fingerprint differs for endpoints that would be used differently. It holds secrets.
func (e endpoint) fingerprint() string {
	return fmt.Sprintf("%q %q %q %d %d %d", e.url, e.file, e.ssl, e.connectTimeout, e.readTimeout, e.skew)
}

// warnings says so if anyone on the way to the issuer could pose as it.
func (e endpoint) warnings() []string {
	u, err := url.Parse(e.url)
	if err != nil || u.Scheme != "http" || u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback() {
		return nil
	}
	return []string{e.String() + " is reached without TLS, so whoever is on the way there can pose as it"}
}

func (e endpoint) tlsConfig(s Setup, host string) (*tls.Config, error) {
	ssl := func(name string) string { return e.ssl[name] }
	if ssl("ssl.truststore.location") == "" && ssl("ssl.truststore.certificates") == "" {
		ssl = func(name string) string {
			property := map[string]string{"ssl.truststore.location": "javax.net.ssl.trustStore", "ssl.truststore.password": "javax.net.ssl.trustStorePassword"}[name]
			if property != "" {
				return s.Properties[property]
			}
			return e.ssl[name]
		}
	}
	config, err := s.TLS(ssl, host)
	if err != nil {
		return nil, ownError{fmt.Errorf("TLS for the issuer: %w", err)}
	}
	verify := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := verify(state); err != nil {
			return ownError{err}
		}
		return nil
	}
	return config, nil
}

// checkStores finds a trust store that cannot be read, without a request.
func (e endpoint) checkStores(s Setup) (err error) {
	if strings.HasPrefix(e.url, "https:") {
		_, err = e.tlsConfig(s, "")
	}
	return err
}

// ownError is one whose text is klamm's, and so may be shown.
type ownError struct{ error }

// errRefused marks an answer that turns down this side's credentials.
var errRefused = errors.New("it refuses these credentials")

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// client keeps no connection open, so there is nothing to close when a listener is rebuilt.
func (e endpoint) client(s Setup) *http.Client {
	return &http.Client{
		Transport: roundTripper(func(request *http.Request) (_ *http.Response, err error) {
			transport := &http.Transport{
				Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: maxHeaderBytes,
				DialContext:         (&net.Dialer{Timeout: e.connectTimeout}).DialContext,
				TLSHandshakeTimeout: e.connectTimeout, ResponseHeaderTimeout: e.readTimeout,
			}
			if request.URL.Scheme == "https" {
				if transport.TLSClientConfig, err = e.tlsConfig(s, request.URL.Hostname()); err != nil {
					return nil, err
				}
			}
			return transport.RoundTrip(request)
		}),
		// A form holds secrets, and a change of scheme could drop TLS.
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if len(via) > maxRedirects || via[0].Method != http.MethodGet || next.URL.Scheme != via[0].URL.Scheme {
				return http.ErrUseLastResponse
			}
			next.Header.Del("Referer") // it would hold the query
			return nil
		},
	}
}

// answer is what an endpoint gave.
type answer struct {
	body []byte
	// skew is set if the issuer's clock is too far from ours.
	skew error
}

// ask reads the file, or makes one request: a POST if there is a form.
func (e endpoint) ask(ctx context.Context, s Setup, authorization string, form url.Values) (a answer, err error) {
	if e.file != "" {
		a.body, err = readFile(e.file)
		return a, err
	}
	ctx, cancel := context.WithTimeout(ctx, e.connectTimeout+e.readTimeout)
	defer cancel()
	method, body := http.MethodGet, io.Reader(nil)
	if form != nil {
		method, body = http.MethodPost, strings.NewReader(form.Encode())
	}
	request, err := http.NewRequestWithContext(ctx, method, e.url, body)
	if err != nil {
		return a, withoutEcho(err)
	}
	request.Header.Set("Accept", "application/json, */*")
	request.Header.Set("Cache-Control", "no-cache")
	if form != nil {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	sent := time.Now()
	response, err := e.client(s).Do(request)
	if err != nil {
		return a, withoutEcho(err)
	}
	defer func() { _ = response.Body.Close() }()
	a.skew = e.checkClock(response.Header, sent, time.Now())
	switch a.body, err = io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes+1)); {
	case err != nil:
		return a, withoutEcho(err)
	case response.StatusCode/100 != 2:
		return a, statusError(response.StatusCode, a.body)
	case len(a.body) > maxAnswerBytes:
		return a, fmt.Errorf("its answer is longer than %d bytes", maxAnswerBytes)
	}
	return a, nil
}

// checkClock goes by the Date header. A cache may have left that as it was and added Age, or renewed it.
func (e endpoint) checkClock(header http.Header, sent, received time.Time) error {
	date, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		return nil
	}
	age, _ := strconv.ParseUint(header.Get("Age"), 10, 31)
	tolerance := max(e.skew, 5*time.Second) // Date has whole seconds
	if ahead := date.Sub(received); ahead > tolerance {
		return fmt.Errorf("its clock is %s ahead of this one", ahead.Round(time.Second))
	}
	if behind := sent.Sub(date.Add(time.Duration(age) * time.Second)); behind > tolerance {
		return fmt.Errorf("its clock is %s behind this one", behind.Round(time.Second))
	}
	return nil
}

// refusalCodes are those of RFC 6749, section 5.2. Nothing else in an error's body is repeated.
var refusalCodes = []string{"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type", "invalid_scope"}

func statusError(status int, body []byte) error {
	var said struct{ Error string }
	_ = json.Unmarshal(body, &said) // any other body has no code
	switch {
	case status/100 == 4 && slices.Contains(refusalCodes, said.Error):
		return fmt.Errorf("%w (HTTP %d, %s)", errRefused, status, said.Error)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("%w (HTTP %d)", errRefused, status)
	}
	return fmt.Errorf("it answers HTTP %d", status)
}

// withoutEcho rewords an error of net/http, whose own texts quote the URL and what the server sent.
func withoutEcho(err error) error {
	if own, ok := errors.AsType[ownError](err); ok {
		return errors.New(own.Error())
	}
	if timed, ok := errors.AsType[net.Error](err); ok && timed.Timeout() || errors.Is(err, context.DeadlineExceeded) {
		return errors.New("it does not answer in time")
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return errors.New(failed.Error())
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("it closes the connection before it has answered")
	}
	return errors.New("it does not speak the protocol that the URL names")
}

// readFile refuses what could block or never end, since a dynamic setting can name any path.
func readFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxAnswerBytes {
		return nil, fmt.Errorf("%s is not a plain file of at most %d bytes", path, maxAnswerBytes)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}
