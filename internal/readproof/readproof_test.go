package readproof

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	kit "github.com/steady/steady/internal/testing/testkit"
)

func proves(t *testing.T, target, body string, header ...string) bool {
	req := kit.Request(t.Context(), http.MethodPost, "http://api.test"+target, nil, header...)
	return Of(req, func() []byte { return []byte(body) })
}

func envelope(document, operationName string) string {
	body, _ := json.Marshal(map[string]string{"query": document, "operationName": operationName})
	return string(body)
}

var documents = []struct {
	text, operationName string
	isRead              bool
}{
	{`{ me { id } }`, "", true},
	{"\ufeff # mutation { pay }\n query Me($n: [Int!] = [1, -2.5e3], $o: In = {a: {b: 1}}) @live { a: me(n: $n) { ...F ... on U { id } } }", "Me", true},
	{`fragment F on User { id } query { me { ...F } }`, "", true},
	{`query mutation { mutation(mutation: "} mutation { pay }") }`, "", true},
	{`{ a(s: """ \""" ) } mutation { pay } """) }`, "", true},
	{`query A { a } query B { b }`, "B", true},
	{`query A { a } mutation B { pay }`, "A", true},

	{`mutation { pay }`, "", false},
	{`mutation query { query }`, "query", false},
	{`subscription { paid }`, "", false},
	{`query A { a } mutation B { pay }`, "B", false},
	{`query A { a } mutation B { pay }`, "", false},
	{`query A { a } mutation B { pay }`, "a", false},
	{`query A { a } mutation A { pay }`, "A", false},
	{`{ a },mutation{pay}`, "", false},
	{"# query {\nmutation { pay }", "", false},
	{"# query {\rmutation { pay } #\n{ a }", "", false},
	{`{ a(s: "#") } mutation { pay }`, "", false},
	{`{ a(s: "\\") } mutation { pay(s: "") }`, "", false},
	{`{ a(s: """\\""" """) } mutation { pay }`, "", false},
	{`query A($v: In = {a: 1}) { a } mutation B { pay }`, "B", false},
	{`fragment F on T { a } mutation { pay { ...F } }`, "", false},
	{`fragment F on T { a }`, "", false},
	{``, "", false},
	{`query`, "", false},
	{`{ a `, "", false},
	{`{ a ) }`, "", false},
	{`{ a(s: "`, "", false},
	{`DELETE FROM orders`, "", false},
	{`{ a }; DROP TABLE orders`, "", false},
	{`{"delete": "orders"}`, "", false},
	{`{ set { _:a <name> "A" . } }`, "", false},
}

func TestOnlyAChosenQueryIsARead(t *testing.T) {
	for _, d := range documents {
		if got := proves(t, "/graphql", envelope(d.text, d.operationName)); got != d.isRead {
			t.Errorf("%q as %q: got %t", d.text, d.operationName, got)
		}
	}
}

func TestTheWholeBodyMustBeGraphQL(t *testing.T) {
	persisted := func(text string) string {
		return fmt.Sprintf(`"extensions": {"persistedQuery": {"version": 1, "sha256Hash": "%x"}}`, sha256.Sum256([]byte(text)))
	}
	for body, want := range map[string]bool{
		`{"query": "{a}", "variables": {"query": "mutation{pay}"}, "operationName": null, "extensions": null}`: true,

		` [{"query": "{a}"}, {"query": "query B {b}"}]`:        true,
		`{"query": "{a}", ` + persisted("{a}") + `}`:           true,
		`{"query": "{a}", ` + persisted("mutation{pay}") + `}`: false,
		`{` + persisted("{a}") + `}`:                           false,
		`{"query": "{a}", "documentId": "pay"}`:                false,
		`{"query": "{a}", "extensions": {"operationId": "7"}}`: false,
		`[{"query": "{a}"}, {"query": "mutation{pay}"}]`:       false,
		`[{"query": "mutation{pay}"}, {"query": "{a}"}]`:       false,
		`{"query": "mutation{pay}", "query": "{a}"}`:           false,
		`{"query": "{a}", "Query": "mutation{pay}"}`:           false,
		`{"query": "{a}"} {"query": "mutation{pay}"}`:          false,
		`{"query": "\u006dutation{pay}"}`:                      false,
		`{"query": "{a}", "amount": 5}`:                        false,
		`{"query": {"match_all": {}}}`:                         false,
		`{"query": "{a}"`:                                      false,
		`[[{"query": "{a}"}]]`:                                 false,
		`[]`:                                                   false,
		`null`:                                                 false,
		``:                                                     false,
	} {
		if got := proves(t, "/graphql", body, "Content-Type", "application/json; charset=utf-8"); got != want {
			t.Errorf("%s: got %t", body, got)
		}
	}
}

func TestTheURLMustLeadToGraphQL(t *testing.T) {
	body := envelope(`query A { a } mutation B { pay }`, "A")
	for target, want := range map[string]bool{
		"": true, "/": true, "/graphql": true, "/v1beta1/graphql/": true, "/admin/api/2026-01/graphql.json": true, "/graphql/v2": true,
		"/query": true, "/gql": true, "/api": true, "/v2": true, "/graphql?operationName=A&trace=1": true,

		"/saved-queries": false, "/graphql/persisted": false, "/api/reports/7": false, "/graphql?operationName=B": false,
		"/graphql?query=mutation%7Bpay%7D": false, "/graphql?documentId=7": false, "/graphql?a=1;query=x": false,
	} {
		if got := proves(t, target, body); got != want {
			t.Errorf("%q: got %t", target, got)
		}
	}
	if !proves(t, "/shop", body, "Accept", "application/graphql-response+json, application/json") ||
		!proves(t, "/shop", "{ a }", "Content-Type", "application/graphql") {
		t.Error("a media type of GraphQL's did not count")
	}
	if proves(t, "/shop", "mutation { pay }", "Content-Type", "application/graphql") ||
		proves(t, "/graphql", body, "Content-Type", "application/x-www-form-urlencoded") {
		t.Error("a write was taken for a read")
	}
}

func TestDynamoDBNamesItsReads(t *testing.T) {
	for target, want := range map[string]bool{
		"DynamoDB_20120810.GetItem": true, "DynamoDB_20120810.Query": true, "DynamoDB_20120810.DescribeTable": true,
		"DynamoDBStreams_20120810.GetRecords": true, "DynamoDB_20120810.UpdateItem": false, "DynamoDB_20120810.ExecuteStatement": false,
		"DynamoDB_20120810.BatchWriteItem": false, "AmazonSQS.ReceiveMessage": false, "Other.GetItem": false, "": false,
	} {
		if got := proves(t, "/", "{}", "X-Amz-Target", target); got != want {
			t.Errorf("%q: got %t", target, got)
		}
	}
}

func TestPrometheusNeedsItsPathAndItsClientsMark(t *testing.T) {
	for path, want := range map[string]bool{"/api/v1/query": true, "/mimir/api/v1/series": true, "/api/v1/write": false, "/charges": false} {
		req := kit.Request(t.Context(), http.MethodPost, "http://api.test"+path, nil, "Content-Type", "application/x-www-form-urlencoded")
		unmarked := Of(req, nil)
		req.Header["Idempotency-Key"] = nil
		if marked := Of(req, nil); unmarked || marked != want {
			t.Errorf("%s: got %t without the mark and %t with it", path, unmarked, marked)
		}
	}
}

func FuzzAMutationIsNeverARead(f *testing.F) {
	for _, d := range documents {
		f.Add(d.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		proves(t, "/graphql", text)
		for _, document := range []string{text + "\nmutation Pay { pay }", "mutation Pay { pay }" + text} {
			// The text may leave a definition open, which then swallows what follows.
			whole := operationsOf(text) != nil || strings.HasPrefix(document, "mutation Pay")
			if whole && (proves(t, "/graphql", envelope(document, "Pay")) || proves(t, "/graphql", envelope(document, ""))) {
				t.Errorf("%q was taken for a read", document)
			}
		}
	})
}
