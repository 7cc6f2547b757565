// Package statepage serves the live state of a stack, for an operator to read: hosts, learned rates,
// queues, breakers, and recent slow and refused calls. It answers with a plain page or with JSON.
//
// The page holds no credential, but it does name hosts and tenants, and it checks nobody's identity.
// Mount it where you mount pprof.
package statepage

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/steady/steady/observe"
	"github.com/steady/steady/transport"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"rounded": func(d time.Duration) time.Duration { return d.Round(time.Millisecond) },
}).Parse(pageSource))

// Handler shows the state of the stacks, such as those behind one router, with what is in trouble
// first. It panics if one of them is nil. It works at any path, and takes these query parameters:
//
//	format  "html" or "json"; without it, JSON if the Accept header names application/json
//	layer   only this layer
//	q       only keys and hosts that contain this text
//	limit   rows to show, from 1 to 10,000; the default is 200
//	offset  rows to skip
func Handler(stacks ...transport.Snapshotter) http.Handler { return HandlerWithCalls(nil, stacks...) }

// HandlerWithCalls is [Handler], and also lists the recent slow and refused calls with their timelines. There, q
// matches a call's id, host or tenant, layer matches the calls that waited or were refused in it, and limit
// applies too. calls may be nil.
func HandlerWithCalls(calls *observe.SlowCalls, stacks ...transport.Snapshotter) http.Handler {
	if i := slices.Index(stacks, nil); i >= 0 {
		panic(fmt.Errorf("statepage.Handler: stack %d is nil", i))
	}
	stacks = slices.Clone(stacks)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			header.Set("Allow", "GET, HEAD")
			http.Error(w, "only GET and HEAD are allowed", http.StatusMethodNotAllowed)
			return
		}
		q, err := parseQuery(r.URL.Query())
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		var states []transport.State
		for _, stack := range stacks {
			states = append(states, stack.Snapshot()...)
		}
		v := newView(states, q)
		if calls != nil {
			v.addCalls(calls.Recent())
		}

		header.Set("Cache-Control", "no-store")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'")
		// Either write fails only if the reader has gone.
		if q.format == "json" || q.format == "" && strings.Contains(r.Header.Get("Accept"), "application/json") {
			header.Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(v)
			return
		}
		header.Set("Content-Type", "text/html; charset=utf-8")
		_ = page.Execute(w, v)
	})
}
