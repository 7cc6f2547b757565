package readproof

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const rawGraphQL = "application/graphql"

// MayBeGraphQL reports whether req has the method and the content type of a GraphQL request.
func MayBeGraphQL(req *http.Request) bool {
	return req.Method == http.MethodPost &&
		slices.Contains([]string{"application/json", "application/graphql+json", rawGraphQL, ""}, mediaType(req))
}

func mediaType(req *http.Request) string {
	media, _, _ := strings.Cut(req.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(media))
}

var version = regexp.MustCompile(`^v?\d[\d.-]*((alpha|beta)\d*)?$`)

// isGraphQLEndpoint reports whether req names GraphQL, or no resource at all. The body is not enough:
// a POST to /saved-queries stores the query that it carries.
func isGraphQLEndpoint(req *http.Request) bool {
	if strings.HasPrefix(mediaType(req), rawGraphQL) || strings.Contains(req.Header.Get("Accept"), "application/graphql-response+json") {
		return true
	}
	for _, segment := range slices.Backward(strings.Split(strings.ToLower(req.URL.Path), "/")) {
		if segment != "" && !version.MatchString(segment) {
			name, _, _ := strings.Cut(segment, ".")
			return strings.HasSuffix(name, "graphql") || name == "gql" || name == "query" || name == "api"
		}
	}
	return true
}

// IsGraphQLQuery reports whether req, with this body, runs GraphQL queries and nothing else.
func IsGraphQLQuery(req *http.Request, body []byte) bool {
	params, err := url.ParseQuery(req.URL.RawQuery)
	if err != nil || slices.ContainsFunc(documentParams, params.Has) {
		return false
	}
	requests, ok := []request{{query: string(body)}}, true
	if mediaType(req) != rawGraphQL {
		requests, ok = parseBatch(body)
	}
	for _, r := range requests {
		// Servers differ on whether the URL or the body has the last word, so both must choose a query.
		operations := operationsOf(r.query)
		for _, name := range append(params["operationName"], r.operationName) {
			ok = ok && choosesQuery(operations, name)
		}
	}
	return ok
}

// documentParams are those with which a URL can put another document in place of the body's.
var documentParams = []string{"query", "extensions", "id", "documentId", "doc_id", "queryId", "operationId"}

// choosesQuery reports whether every operation that a server might take name for is a query.
func choosesQuery(operations []operation, name string) bool {
	named := func(o operation) bool { return o.name == name }
	exact := name != "" && slices.ContainsFunc(operations, named)
	return len(operations) > 0 &&
		!slices.ContainsFunc(operations, func(o operation) bool { return !o.isQuery && (!exact || named(o)) })
}

type request struct{ query, operationName string }

// parseBatch reads one request, or an array of them.
func parseBatch(body []byte) ([]request, bool) {
	if !json.Valid(body) {
		return nil, false
	}
	var texts []json.RawMessage
	if json.Unmarshal(body, &texts) != nil { // not an array
		texts = []json.RawMessage{body}
	}
	requests := make([]request, 0, len(texts))
	for _, text := range texts {
		r, ok := parseRequest(text)
		if !ok {
			return nil, false
		}
		requests = append(requests, r)
	}
	return requests, len(requests) > 0
}

// parseRequest refuses a member that GraphQL does not define: it belongs to another protocol, or
// names a stored document.
func parseRequest(text []byte) (r request, ok bool) {
	var extensions json.RawMessage
	ok = decodeObject(text, map[string]any{
		"query": &r.query, "operationName": &r.operationName, "variables": new(json.RawMessage), "extensions": &extensions,
	})
	return r, ok && (extensions == nil || string(extensions) == "null" || leavesDocument(extensions, r.query))
}

// leavesDocument reports whether a server will run the query as sent, given these extensions. The
// hash of a persisted query must be that of the text, or it may stand for any operation.
func leavesDocument(extensions []byte, query string) bool {
	var persisted json.RawMessage
	if !decodeObject(extensions, map[string]any{"persistedQuery": &persisted, "clientLibrary": new(json.RawMessage)}) {
		return false
	}
	if persisted == nil {
		return true
	}
	var hash string
	sum := sha256.Sum256([]byte(query))
	return decodeObject(persisted, map[string]any{"sha256Hash": &hash, "version": new(int)}) && hash == hex.EncodeToString(sum[:])
}

// decodeObject decodes each member into its target. It refuses a name that is unknown, repeated or in
// another case, all of which json.Unmarshal allows and servers read in different ways.
func decodeObject(text []byte, targets map[string]any) bool {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return false
	}
	for decoder.More() {
		token, _ := decoder.Token()
		name, _ := token.(string)
		target, known := targets[name]
		if !known || decoder.Decode(target) != nil {
			return false
		}
		delete(targets, name)
	}
	return true
}
