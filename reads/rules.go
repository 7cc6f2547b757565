package reads

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/steady/steady/internal/readproof"
	"github.com/steady/steady/internal/reqbody"
)

// Prometheus is a [Rule] for the queries of Prometheus's HTTP API and for remote read, under any prefix.
func Prometheus(req *http.Request) bool { return readproof.IsPrometheusRead(req) }

// DynamoDB is a [Rule] for the Get, Query, Scan, Describe and List operations of DynamoDB and its
// streams. A PartiQL statement counts as a write.
func DynamoDB(req *http.Request) bool { return readproof.IsDynamoDBRead(req) }

// GraphQL is a [Rule] for GraphQL queries at any URL. It never matches a mutation, a subscription, or
// a persisted query without its text. The body must be in memory, as [http.NewRequest] leaves a
// bytes.Reader, a bytes.Buffer or a strings.Reader, and 1 MiB at most.
func GraphQL(req *http.Request) bool {
	return readproof.MayBeGraphQL(req) && readproof.IsGraphQLQuery(req, reqbody.InMemory(req, readproof.MaxBody))
}

// Connect returns a [Rule] for these procedures of Connect, gRPC-Web or Twirp, under any prefix. Give
// it the generated constants, which have the form "/acme.v1.UserService/GetUser". It panics at another form.
func Connect(procedures ...string) Rule {
	procedures = slices.Clone(procedures)
	for _, procedure := range procedures {
		if parts := strings.Split(procedure, "/"); len(parts) != 3 || parts[0] != "" || parts[1] == "" || parts[2] == "" {
			panic(fmt.Errorf("reads.Connect: %q is not of the form /package.Service/Method", procedure))
		}
	}
	return func(req *http.Request) bool {
		path := req.URL.EscapedPath()
		return req.Method == http.MethodPost &&
			slices.ContainsFunc(procedures, func(procedure string) bool { return strings.HasSuffix(path, procedure) })
	}
}

// Elasticsearch is a [Rule] for the searches, counts and multi-gets of Elasticsearch and OpenSearch.
// It leaves out the next page of a scroll, whose repeat would skip a page, and asynchronous searches.
func Elasticsearch(req *http.Request) bool {
	// No index's name begins with an underscore, apart from _all, so the first such segment is the API's.
	// A later one may be a document's id, as in /orders/_update/_search.
	_, api, found := strings.Cut(strings.Replace(req.URL.EscapedPath(), "/_all/", "/", 1), "/_")
	if !found || req.Method != http.MethodPost {
		return false
	}
	switch name, rest, _ := strings.Cut(strings.TrimSuffix(api, "/"), "/"); name {
	case "search", "msearch":
		return rest == "" || rest == "template"
	case "count", "mget", "field_caps", "terms_enum", "mtermvectors", "search_shards", "knn_search", "rank_eval", "analyze", "query":
		return rest == ""
	case "explain", "termvectors", "validate", "render", "mvt":
		return true
	}
	return false
}
