package reads_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/reads"
)

func TestRules(t *testing.T) {
	for name, c := range map[string]struct {
		rule          reads.Rule
		reads, writes []string
	}{
		"patterns": {
			reads.Patterns("POST api.test/v1/{index}/search", "REPORT /dav/"),
			[]string{"POST /v1/books/search?n=1", "REPORT /dav/a/b"},
			[]string{"PATCH /v1/books/search", "POST /v1/books/search/save", "POST /v1/books", "POST /dav/a", "REPORT /dav/../a"},
		},
		"another host": {reads.Patterns("POST other.test/"), nil, []string{"POST /"}},
		"no patterns":  {reads.Patterns(), nil, []string{"POST /"}},
		"Prometheus": {
			reads.Prometheus,
			[]string{"POST /api/v1/query", "POST /prometheus/api/v1/query_range", "POST /api/v1/read"},
			[]string{"POST /api/v1/write", "POST /api/v1/admin/tsdb/delete_series", "DELETE /api/v1/series", "POST /query"},
		},
		"Elasticsearch": {
			reads.Elasticsearch,
			[]string{
				"POST /_search", "POST /es/a,b/_search?size=1", "POST /_all/_count", "POST /_msearch/template", "POST /a/_mget",
				"POST /a/_explain/7", "POST /_query",
			},
			[]string{
				"POST /a/_doc", "POST /a/_doc/_search", "POST /a/_update/_search", "POST /a/_update/x%2F_search", "POST /_bulk",
				"POST /_search/scroll", "POST /a/_async_search", "POST /_query/async", "POST /a/_update_by_query", "POST /_sql",
				"DELETE /a/_query", "POST /search",
			},
		},
		"Connect": {
			reads.Connect("/acme.v1.Users/Get"),
			[]string{"POST /acme.v1.Users/Get", "POST /rpc/acme.v1.Users/Get"},
			[]string{"POST /acme.v1.Users/GetOrCreate", "POST /other.acme.v1.Users/Get"},
		},
	} {
		for want, lines := range map[bool][]string{true: c.reads, false: c.writes} {
			for _, line := range lines {
				method, target, _ := strings.Cut(line, " ")
				if got := c.rule(kit.Request(t.Context(), method, "http://api.test:8080"+target, nil)); got != want {
					t.Errorf("%s: %s: got %t", name, line, got)
				}
			}
		}
	}
}

func TestDynamoDBGoesByTheOperation(t *testing.T) {
	for operation, want := range map[string]bool{"GetItem": true, "PutItem": false} {
		req := kit.Request(t.Context(), http.MethodPost, "http://api.test/", nil, "X-Amz-Target", "DynamoDB_20120810."+operation)
		if reads.DynamoDB(req) != want {
			t.Errorf("%s: want %t", operation, want)
		}
	}
}

func TestGraphQLLeavesTheBodyUnread(t *testing.T) {
	for text, want := range map[string]bool{`{"query": "{ me }"}`: true, `{"query": "mutation { pay }"}`: false} {
		for _, inMemory := range []bool{true, false} {
			var body io.Reader = strings.NewReader(text)
			if !inMemory {
				body = io.MultiReader(body)
			}
			req := kit.Request(t.Context(), http.MethodPost, "http://api.test/subgraphs/shop", body)
			got := reads.GraphQL(req)
			if left, _ := io.ReadAll(req.Body); got != (want && inMemory) || string(left) != text {
				t.Errorf("%s, in memory %t: got %t, and %q is left", text, inMemory, got, left)
			}
		}
	}
}

func TestABadRulePanicsWithItsText(t *testing.T) {
	for text, build := range map[string]func(...string) reads.Rule{
		"POST api.test:443/": reads.Patterns, "search": reads.Patterns, "Get": reads.Connect, "/acme.v1.Users/": reads.Connect,
	} {
		func() {
			defer func() {
				if err, _ := recover().(error); err == nil || !strings.Contains(err.Error(), text) {
					t.Errorf("%q: got %v", text, err)
				}
			}()
			build(text)
		}()
	}
}
