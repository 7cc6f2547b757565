package sdks_test

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-github/v93/github"

	"github.com/steady/steady/lab/sdks"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// gitHub has GitHub's two kinds of limit: a primary quota for each resource in fixed windows, and a
// secondary one that blocks all of a caller's requests for a while.
type gitHub struct {
	limit  int
	window time.Duration
	status int // of a refusal: GitHub uses both 403 and 429

	mu           sync.Mutex
	quotas       map[string]*window
	blockFor     time.Duration // set to block the caller from its next request on
	blockedUntil time.Time
	counts       gitHubCounts
}

type gitHubCounts struct {
	primary, secondary, issues int
	primaryLater               int // those of primary that came after the first window
}

type window struct {
	used  int
	first bool
	reset time.Time
}

func (g *gitHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now, resource := time.Now(), "core"
	if strings.HasPrefix(r.URL.Path, "/search/") {
		resource = "search"
	}
	quota := g.quotas[resource]
	if quota == nil || !now.Before(quota.reset) {
		quota = &window{first: quota == nil, reset: now.Add(g.window).Truncate(time.Second)}
		g.quotas[resource] = quota
	}
	if g.blockFor > 0 {
		g.blockedUntil, g.blockFor = now.Add(g.blockFor), 0
	}

	status, body := g.answer(w.Header(), r, quota, now)
	for name, value := range map[string]int64{
		"Limit": int64(g.limit), "Used": int64(quota.used), "Remaining": int64(g.limit - quota.used), "Reset": quota.reset.Unix(),
	} {
		w.Header().Set("X-Ratelimit-"+name, strconv.FormatInt(value, 10))
	}
	w.Header().Set("X-Ratelimit-Resource", resource)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprint(w, body)
}

func (g *gitHub) answer(h http.Header, r *http.Request, quota *window, now time.Time) (status int, body string) {
	switch {
	case now.Before(g.blockedUntil):
		g.counts.secondary++
		h.Set("Retry-After", strconv.Itoa(int((g.blockedUntil.Sub(now)+time.Second-1)/time.Second)))
		return g.status, `{"message":"You have exceeded a secondary rate limit.","documentation_url":"/rest/rate-limits#about-secondary-rate-limits"}`
	case quota.used == g.limit:
		g.counts.primary++
		if !quota.first {
			g.counts.primaryLater++
		}
		return g.status, `{"message":"API rate limit exceeded."}`
	}
	quota.used++
	switch {
	case strings.HasSuffix(r.URL.Path, "/private"):
		return http.StatusForbidden, `{"message":"Resource not accessible."}`
	case r.Method == http.MethodPost:
		g.counts.issues++
		return http.StatusCreated, `{"number":1}`
	}
	return http.StatusOK, `{"id":1,"total_count":1}`
}

func (g *gitHub) seen() gitHubCounts {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.counts
}

func (g *gitHub) client(t *testing.T) *github.Client {
	t.Helper()
	g.quotas = map[string]*window{}
	site := serve(t, g)
	client, err := sdks.NewGitHub(site.base, site.url+"/", testKey)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// inVirtualTime runs test against a window of a minute, which is GitHub's shortest.
func inVirtualTime(t *testing.T, limit int, test func(*testing.T, *gitHub, *github.Client)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(400 * time.Millisecond) // so that the Date is rounded
		server := &gitHub{limit: limit, window: time.Minute, status: http.StatusForbidden, quotas: map[string]*window{}}
		client, err := sdks.NewGitHub(steadytest.InMemory(t, server), "http://github.test/", testKey)
		if err != nil {
			t.Fatal(err)
		}
		test(t, server, client)
	})
}

func TestGitHubPrimaryLimitIsWaitedOutNotHit(t *testing.T) {
	inVirtualTime(t, 10, waitOutThePrimaryLimit)
}

func waitOutThePrimaryLimit(t *testing.T, server *gitHub, client *github.Client) {
	for range 2*server.limit + 1 {
		if _, _, err := client.Repositories.Get(t.Context(), "acme", "shop"); err != nil {
			t.Fatal(err)
		}
	}
	if refused := server.seen().primary; refused > 0 {
		t.Errorf("%d refusals, though every answer stated what remained", refused)
	}
}

func TestGitHubWorkersShareThePrimaryLimit(t *testing.T) { inVirtualTime(t, 20, shareThePrimaryLimit) }

func shareThePrimaryLimit(t *testing.T, server *gitHub, client *github.Client) {
	const workers, each = 10, 6
	var pool sync.WaitGroup
	for worker := range workers {
		pool.Go(func() {
			for i := range each {
				if _, _, err := client.Repositories.Get(t.Context(), "acme", fmt.Sprint("repo-", worker, "-", i)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	pool.Wait()
	// Calls that leave before any answer has named their resource can overdraw the first window.
	// With retries alone, every worker is refused in each.
	if refused := server.seen(); refused.primaryLater > 0 {
		t.Errorf("refusals were %+v, though every answer stated what remained", refused)
	}
}

func TestGitHubSpentSearchQuotaDoesNotStallTheRest(t *testing.T) {
	t.Parallel()
	server := &gitHub{limit: 5, window: time.Hour, status: http.StatusForbidden}
	client := server.client(t)
	var err error
	for range server.limit + 1 {
		_, _, err = client.Search.Repositories(t.Context(), "steady", nil)
	}
	var refusal *transport.Refusal
	if !errors.As(err, &refusal) || refusal.RetryAfter < time.Minute || server.seen().primary != 0 {
		t.Errorf("got %v after %d refused requests, want a local refusal that says when to come back", err, server.seen().primary)
	}
	if _, _, err := client.Repositories.Get(transport.WithMaxWait(t.Context(), 0), "acme", "shop"); err != nil {
		t.Errorf("the core quota is untouched, but: %v", err)
	}
}

func TestGitHubSecondaryLimitIsObeyedAndTheWriteRunsOnce(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusForbidden, http.StatusTooManyRequests} {
		server := &gitHub{limit: 5000, window: time.Hour, status: status, blockFor: time.Second}
		_, _, err := server.client(t).Issues.Create(t.Context(), "acme", "shop", github.CreateIssueRequest{Title: "Sale"})
		if got := server.seen(); err != nil || got != (gitHubCounts{secondary: 1, issues: 1}) {
			t.Errorf("%d: got %v and %+v, want one refusal and one issue", status, err, got)
		}
	}
}

func TestGitHubSecondaryLimitHoldsBackEveryEndpoint(t *testing.T) {
	t.Parallel()
	server := &gitHub{limit: 5000, window: time.Hour, status: http.StatusForbidden, blockFor: 10 * time.Minute}
	client := server.client(t)
	var secondary *github.AbuseRateLimitError
	if _, _, err := client.Repositories.Get(t.Context(), "acme", "shop"); !errors.As(err, &secondary) {
		t.Errorf("got %v, want the SDK's own error, since the wait is too long", err)
	}
	var refusal *transport.Refusal
	if _, _, err := client.Search.Repositories(t.Context(), "steady", nil); !errors.As(err, &refusal) || server.seen().secondary != 1 {
		t.Errorf("got %v after %d refused requests, want a local refusal", err, server.seen().secondary)
	}
}

func TestGitHubForbiddenIsNotALimit(t *testing.T) {
	t.Parallel()
	client := (&gitHub{limit: 5000, window: time.Hour}).client(t)
	_, resp, err := client.Repositories.Get(t.Context(), "acme", "private")
	var denied *github.ErrorResponse
	if !errors.As(err, &denied) || denied.Message != "Resource not accessible." || resp.Rate.Used != 1 {
		t.Errorf("got %v, want the server's answer to one request", err)
	}
}

func TestGitHubAddsNoRetriesOfItsOwn(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	site := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.WriteHeader(http.StatusBadGateway)
	}))
	client, err := sdks.NewGitHub(site.base, site.url+"/", testKey)
	if err != nil {
		t.Fatal(err)
	}
	if _, _, err := client.Repositories.Get(t.Context(), "acme", "shop"); err == nil || requests.Load() != 4 {
		t.Errorf("a read got %v after %d requests, want steady's four attempts", err, requests.Load())
	}
	requests.Store(0)
	if _, _, err := client.Issues.Create(t.Context(), "acme", "shop", github.CreateIssueRequest{Title: "Sale"}); err == nil || requests.Load() != 1 {
		t.Errorf("a write that may have run got %v after %d requests, want one", err, requests.Load())
	}
}
