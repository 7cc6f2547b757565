package steadytest

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"
)

// keyedWrite is the record of an idempotency key.
type keyedWrite struct {
	request string
	result  *answer // nil while the first request is running
	failed  bool    // as at Stripe, a 500 after the work is stored and replayed too
}

// apply runs work and enters it in the ledger as effect, unless the request's key has been seen.
func (p *Provider) apply(x *exchange, effect string, work func(serial int) answer) {
	if x.fault == OverloadedStream {
		x.fail(Overloaded)
		return
	}
	record, earlier := p.claim(x)
	if earlier != nil {
		x.replay(earlier)
		return
	}
	time.Sleep(x.latency)
	result := work(p.enter(effect))

	p.mu.Lock()
	record.result, record.failed = &result, x.fault == ErrorAfterWork
	p.mu.Unlock()
	x.reply(result)
}

// enter counts one run of a write, and returns how many runs of all writes there have been.
func (p *Provider) enter(effect string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ledger.Effects[effect]++; p.ledger.Effects[effect] > 1 {
		p.ledger.Duplicates++
	}
	return len(p.ledger.Effects) + p.ledger.Duplicates
}

func (p *Provider) keyOf(x *exchange) string {
	if p.cfg.IgnoreKeys {
		return ""
	}
	return x.r.Header.Get("Idempotency-Key")
}

// claim returns a new record for x, or else a copy of the one that its key already has.
func (p *Provider) claim(x *exchange) (record, earlier *keyedWrite) {
	record = &keyedWrite{request: x.summary()}
	key := p.keyOf(x)
	if key == "" {
		return record, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if found := p.keys[key]; found != nil {
		if found.result != nil && found.request == record.request {
			p.ledger.Replays++
		}
		seen := *found
		return nil, &seen
	}
	p.keys[key] = record
	return record, nil
}

// summary is what makes two requests the same write.
func (x *exchange) summary() string {
	return strings.TrimSuffix(x.r.Method+" "+x.r.URL.RequestURI()+" "+string(x.body), " ")
}

func (x *exchange) replay(earlier *keyedWrite) {
	switch {
	case earlier.request != x.summary():
		x.write(jsonAnswer(http.StatusBadRequest, stripeError("idempotency_error", "", "This key was used with other parameters.")))
	case earlier.result == nil:
		x.write(jsonAnswer(http.StatusConflict, stripeError("idempotency_error", "idempotency_key_in_use", "A request with this key is still running.")))
	case earlier.failed:
		x.w.Header().Set("Idempotent-Replayed", "true")
		x.fail(ServerError)
	default:
		x.w.Header().Set("Idempotent-Replayed", "true")
		x.reply(*earlier.result)
	}
}

// custom serves a request with the user's handler. Its answer is buffered only if it has to be stored
// or spoiled, so that the handler can otherwise stream.
func (p *Provider) custom(x *exchange) {
	req := *x.r
	req.Body = io.NopCloser(bytes.NewReader(x.body))
	record := func(int) answer {
		w := httptest.NewRecorder()
		p.cfg.Handler.ServeHTTP(w, &req)
		return answer{w.Code, w.Result().Header, w.Body.Bytes()}
	}
	write := req.Method != http.MethodGet && req.Method != http.MethodHead && req.Method != http.MethodOptions
	switch {
	case x.fault == OverloadedStream:
		x.fail(Overloaded)
	case write && (x.fault != None || p.keyOf(x) != ""):
		p.apply(x, x.summary(), record)
	case x.fault != None:
		time.Sleep(x.latency)
		x.reply(record(0))
	default:
		time.Sleep(x.latency)
		if write {
			p.enter(x.summary())
		}
		p.cfg.Handler.ServeHTTP(x.w, &req)
	}
}
