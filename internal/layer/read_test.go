package layer

import (
	"net/http"
	"testing"

	"github.com/steady/steady/transport"
)

func TestIsReadAgreesWithTransport(t *testing.T) {
	for method, want := range map[string]bool{
		"": true, "GET": true, "HEAD": true, "OPTIONS": true, "TRACE": true, "QUERY": true, "PROPFIND": true,
		"POST": false, "PUT": false, "PATCH": false, "DELETE": false, "CONNECT": false, "PROPPATCH": false, "LOCK": false, "query": false,
	} {
		req := &http.Request{Method: method}
		if ours, theirs := IsRead(req), transport.RepeatableOf(req) == transport.RepeatAnywhere; ours != want || theirs != want {
			t.Errorf("%q: IsRead is %t and transport says %t, want %t", method, ours, theirs, want)
		}
	}
}
