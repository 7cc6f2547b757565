package respbody

import "net/http"

// Guard closes a response that a panic would strand. A layer that runs a user's code (an observer, a
// CheckRetry, a Dialect) while it holds a response defers Close, and returns through Pass:
//
//	var guard respbody.Guard
//	defer guard.Close()
//	guard.Hold(resp)
//	…
//	return guard.Pass(resp, err)
//
// Every slot and connection beneath is tied to the body, so closing it frees them all.
type Guard struct{ resp *http.Response }

// Hold makes resp, which may be nil, the response to close.
func (g *Guard) Hold(resp *http.Response) { g.resp = resp }

// Pass hands a result to the caller, who must then close it.
func (g *Guard) Pass(resp *http.Response, err error) (*http.Response, error) {
	g.resp = nil
	return resp, err
}

// Close closes the response that is still held.
func (g *Guard) Close() {
	if g.resp != nil && g.resp.Body != nil {
		_ = g.resp.Body.Close()
	}
}
