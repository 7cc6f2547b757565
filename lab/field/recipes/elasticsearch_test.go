package recipes

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/elastic/elastic-transport-go/v8/elastictransport"
	"github.com/elastic/go-elasticsearch/v9/esapi"

	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/transport"
)

const noHits = `{"hits": {"hits": []}}`

var rejectedExecution = answer(http.StatusTooManyRequests, `{"error": {"type": "es_rejected_execution_exception"}, "status": 429}`)

// searcher uses the two halves of go-elasticsearch's client. Its root package, which joins them, would
// add about a thousand packages of typed API to the build.
func searcher(t *testing.T, s site, options ...elastictransport.Option) call {
	var nodes []*url.URL
	for _, node := range s.urls {
		u, err := url.Parse(node)
		must(t, err)
		nodes = append(nodes, u)
	}
	client, err := elastictransport.NewClient(append(options, elastictransport.WithURLs(nodes...))...)
	must(t, err)
	return func(ctx context.Context, _ int) error {
		resp, err := esapi.SearchRequest{Index: []string{"books"}, Body: strings.NewReader(`{"query": {"match_all": {}}}`)}.Do(ctx, client)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return expect(string(body), noHits)
	}
}

// transportOf keeps only the stack of a recipe, so that the client's own retries can be set either way.
func transportOf(recipe []elastictransport.Option) elastictransport.Option { return recipe[0] }

func elasticsearchClient(t *testing.T, s site, v variant) call {
	options := []elastictransport.Option{elastictransport.WithTransport(s.plain())}
	switch {
	case v.steady && len(s.urls) > 1:
		options = ElasticsearchNodes(s.tls())
	case v.steady && v.ownRetries:
		options[0] = transportOf(Elasticsearch(s.tls()))
	case v.steady:
		return searcher(t, s, Elasticsearch(s.tls())...)
	}
	if !v.ownRetries {
		options = append(options, elastictransport.WithDisableRetry())
	}
	return searcher(t, s, options...)
}

var elasticsearchAddress = subject{
	name: "go-elasticsearch, one address", page: "elasticsearch", server: "Model", recipe: "Elasticsearch",
	hasRetries: true, shipsRetrying: true,
	refuse: rejectedExecution, start: model(answer(http.StatusOK, noHits)), client: elasticsearchClient,
}

var elasticsearchNodes = subject{
	name: "go-elasticsearch, two nodes", page: "elasticsearch", server: "Model", recipe: "ElasticsearchNodes",
	hasRetries: true, shipsRetrying: true, recipeRetries: true, nodes: 2,
	refuse: rejectedExecution, start: model(answer(http.StatusOK, noHits)), client: elasticsearchClient,
}

// A stack delays a call only in a backoff or a queue, and it reports both.
func TestFailOverToAnotherNodeNeverWaits(t *testing.T) {
	for _, sickness := range []string{"dead", "503"} {
		sick, well := newFront(t, answer(http.StatusServiceUnavailable, "")), newFront(t, answer(http.StatusOK, noHits))
		s := siteOf(sick, well)
		if sickness == "dead" {
			sick.stop()
		}
		var waits atomic.Int64
		ctx := transport.WithObservers(t.Context(), transport.ObserverFunc(func(_ context.Context, e transport.Event) {
			if e.Kind == transport.EventRetry || e.Kind == transport.EventQueued {
				waits.Add(1)
			}
		}))
		search := searcher(t, s, ElasticsearchNodes(s.tls())...)
		for n := range 100 { // enough to open the sick node's breaker
			must(t, search(ctx, n))
		}
		if waits.Load() > 0 {
			t.Errorf("%s: calls waited %d times", sickness, waits.Load())
		}
	}
}

func TestFigureFailOver(t *testing.T) {
	figure.SkipUnlessWanted(t)
	dead, well := newFront(t, http.NotFoundHandler()), newFront(t, answer(http.StatusOK, noHits))
	s := siteOf(dead, well)
	dead.stop()
	rows := [][]string{{"Client", "A search that meets the dead node first"}}
	for _, client := range []struct {
		name   string
		option func() elastictransport.Option
	}{
		{"Alone", func() elastictransport.Option { return elastictransport.WithTransport(s.plain()) }},
		{"With this recipe", func() elastictransport.Option { return transportOf(ElasticsearchNodes(s.tls())) }},
		{"With the stack for one address", func() elastictransport.Option { return transportOf(Elasticsearch(s.tls())) }},
	} {
		times := make([]time.Duration, 15)
		for i := range times {
			search, began := searcher(t, s, client.option()), time.Now() // a new client begins with the first node
			must(t, search(t.Context(), 0))
			times[i] = time.Since(began)
		}
		slices.Sort(times)
		rows = append(rows, []string{client.name, fmt.Sprintf("%.1f ms", 1000*times[len(times)/2].Seconds())})
	}
	figure.Table(t, "failover", rows)
}

// The page warns of this. If the client learns to refuse, the warning can go.
func TestTheClientsOwnPinningIsIgnoredOverAStack(t *testing.T) {
	s := siteOf(newFront(t, answer(http.StatusOK, noHits)))
	wrong := elastictransport.WithCertificateFingerprint(fmt.Sprintf("%x", sha256.Sum256([]byte("another certificate"))))
	if searcher(t, s, elastictransport.WithTransport(s.plain()), wrong)(t.Context(), 0) == nil {
		t.Error("the client alone accepted the wrong fingerprint")
	}
	must(t, searcher(t, s, append(Elasticsearch(s.tls()), wrong)...)(t.Context(), 0))
}

func TestAPinnedFingerprintIsChecked(t *testing.T) {
	s := siteOf(newFront(t, answer(http.StatusOK, noHits)))
	for pinned, want := range map[string]bool{string(s.certificate.Raw): true, "another certificate": false} {
		err := searcher(t, s, Elasticsearch(Pinned(fmt.Sprintf("%X", sha256.Sum256([]byte(pinned)))))...)(t.Context(), 0)
		if (err == nil) != want {
			t.Errorf("with the right fingerprint %t: got %v", want, err)
		}
	}
}
