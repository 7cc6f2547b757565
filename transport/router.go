package transport

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
)

// RouterConfig says which transport serves which requests.
type RouterConfig struct {
	// Routes maps patterns of [http.ServeMux], such as "POST api.stripe.com/v1/", to transports.
	// The most specific pattern wins. A pattern's host matches on any port.
	Routes map[string]http.RoundTripper
	// Default serves the requests that match no pattern. Nil means [NewBase].
	Default http.RoundTripper
}

// Validate names every pattern that is malformed, conflicts with another, or has no transport.
func (c RouterConfig) Validate() error {
	_, err := c.mux()
	return err
}

func (c RouterConfig) mux() (*http.ServeMux, error) {
	mux := http.NewServeMux()
	var errs []error
	for _, pattern := range slices.Sorted(maps.Keys(c.Routes)) {
		if err := register(mux, pattern, c.Routes[pattern]); err != nil {
			errs = append(errs, fmt.Errorf("transport.RouterConfig.Routes[%q]: %w", pattern, err))
		}
	}
	return mux, errors.Join(errs...)
}

func register(mux *http.ServeMux, pattern string, rt http.RoundTripper) (err error) {
	if rt == nil {
		return errors.New("the transport is nil")
	}
	beforePath, _, _ := strings.Cut(pattern, "/")
	host := beforePath[strings.LastIndexAny(beforePath, " \t")+1:]
	if host != strings.ToLower(host) || strings.Count(host, ":") == 1 || strings.Contains(host, "]") {
		return errors.New("the host must be in lower case, with no scheme, port or brackets")
	}
	defer func() {
		if reason := recover(); reason != nil { // ServeMux has no other way to reject a pattern
			err = fmt.Errorf("%v", reason)
		}
	}()
	mux.Handle(pattern, route{transport: rt})
	return nil
}

// route is a Handler only so that a ServeMux will hold it.
type route struct {
	http.Handler
	transport http.RoundTripper
}

// Router is an [http.RoundTripper] that picks a stack by method, host and path, so that one client
// can treat payments and search differently.
type Router struct {
	mux      *http.ServeMux
	fallback http.RoundTripper
	all      []http.RoundTripper
}

// NewRouter returns a router. It panics if cfg is not valid.
func NewRouter(cfg RouterConfig) *Router {
	mux, err := cfg.mux()
	if err != nil {
		panic(err)
	}
	fallback := baseIfNil(cfg.Default)
	return &Router{mux: mux, fallback: fallback, all: append(slices.Collect(maps.Values(cfg.Routes)), fallback)}
}

// RoundTrip sends req, unchanged, through the transport of its route.
func (r *Router) RoundTrip(req *http.Request) (*http.Response, error) {
	return r.pick(req).RoundTrip(req)
}

func (r *Router) pick(req *http.Request) http.RoundTripper {
	probe := &http.Request{Method: req.Method, Host: strings.ToLower(req.URL.Hostname()), URL: req.URL}
	if probe.Method == "" {
		probe.Method = http.MethodGet
	}
	// Where a ServeMux would redirect, to a clean path or to a subtree's root, take the route of
	// the path that it would redirect to.
	clean := path.Join("/", req.URL.Path)
	targets := []*url.URL{req.URL, {Path: clean}, {Path: clean + "/"}}
	if strings.HasSuffix(req.URL.Path, "/") {
		targets = slices.Delete(targets, 1, 2)
	}
	for _, probe.URL = range targets {
		handler, pattern := r.mux.Handler(probe)
		if found, ok := handler.(route); ok {
			return found.transport
		}
		if pattern == "" && probe.URL.Path == clean {
			break
		}
	}
	return r.fallback
}

// CloseIdleConnections reaches the transport of every route.
func (r *Router) CloseIdleConnections() {
	for _, rt := range r.all {
		closeIdle(rt)
	}
}
