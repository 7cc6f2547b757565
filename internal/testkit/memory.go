package testkit

import (
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/steady/steady/transport"
)

// InMemory is a base transport that calls h with no socket, so that it works in virtual time.
func InMemory(h http.Handler) http.RoundTripper {
	return transport.RoundTripperFunc(func(req *http.Request) (_ *http.Response, err error) {
		defer func() {
			if reason := recover(); reason == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
				err = io.EOF // the handler has dropped the connection
			} else if reason != nil {
				panic(reason)
			}
		}()
		if req.Body != nil {
			defer req.Body.Close()
		}
		w := httptest.NewRecorder()
		h.ServeHTTP(w, req)
		resp := w.Result()
		resp.Request = req
		return resp, nil
	})
}
