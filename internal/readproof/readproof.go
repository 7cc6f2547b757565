// Package readproof recognises a POST that, by its own protocol, changes nothing. Whatever it is not
// sure of is a write.
package readproof

import (
	"net/http"
	"path"
	"slices"
	"strings"
)

// MaxBody is the longest body that is looked at.
const MaxBody = 1 << 20

// Of reports whether req is provably a read. It calls body only if the headers and the URL point to
// GraphQL. body returns nil if it cannot have the whole.
func Of(req *http.Request, body func() []byte) bool {
	return IsDynamoDBRead(req) ||
		IsPrometheusRead(req) && isMarkedIdempotent(req.Header) ||
		MayBeGraphQL(req) && isGraphQLEndpoint(req) && IsGraphQLQuery(req, body())
}

// isMarkedIdempotent finds net/http's mark for a request that may be sent twice: a key with no value.
// That alone is too weak, since copying a header that is absent makes one by accident.
func isMarkedIdempotent(h http.Header) bool {
	values, present := h["Idempotency-Key"]
	return present && len(values) == 0
}

// IsDynamoDBRead goes by the operation in X-Amz-Target. PartiQL statements count as writes.
func IsDynamoDBRead(req *http.Request) bool {
	targets := req.Header["X-Amz-Target"]
	if req.Method != http.MethodPost || len(targets) != 1 {
		return false
	}
	service, operation, _ := strings.Cut(targets[0], ".")
	if service != "DynamoDB_20120810" && service != "DynamoDBStreams_20120810" {
		return false
	}
	switch operation {
	case "GetItem", "BatchGetItem", "TransactGetItems", "Query", "Scan", "SearchVectors",
		"GetResourcePolicy", "GetRecords", "GetShardIterator":
		return true
	}
	return strings.HasPrefix(operation, "Describe") || strings.HasPrefix(operation, "List")
}

var prometheusReads = []string{
	"query", "query_range", "query_exemplars", "series", "labels", "format_query", "parse_query", "read",
}

// IsPrometheusRead goes by the end of the path, since Thanos, Mimir and proxies add a prefix.
func IsPrometheusRead(req *http.Request) bool {
	if req.Method != http.MethodPost {
		return false
	}
	prefix, endpoint := path.Split(req.URL.EscapedPath())
	return strings.HasSuffix(prefix, "/api/v1/") && slices.Contains(prometheusReads, endpoint)
}
