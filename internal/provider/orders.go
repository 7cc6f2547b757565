package provider

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
)

func (p *Provider) order(x *exchange) {
	order := gjson.GetBytes(x.body, "order").String()
	if order == "" {
		x.fail(BadRequest)
		return
	}
	p.apply(x, order, func(serial int) object {
		return object{"id": fmt.Sprintf("ord_%d", serial), "order": order, "status": "placed"}
	})
}

func (p *Provider) payment(x *exchange) {
	form, _ := url.ParseQuery(string(x.body)) // a broken form has no amount
	amount, err := strconv.Atoi(form.Get("amount"))
	if err != nil {
		x.fail(BadRequest)
		return
	}
	order := cmp.Or(form.Get("metadata[order]"), form.Get("description"), form.Encode())
	p.apply(x, order, func(serial int) object {
		return object{
			"id": fmt.Sprintf("pi_%d", serial), "object": "payment_intent", "status": "succeeded",
			"amount": amount, "currency": form.Get("currency"), "metadata": object{"order": order},
		}
	})
}

// keyedWrite is the record of an idempotency key.
type keyedWrite struct {
	request []byte
	result  object // nil while the first request is running
	failed  bool   // as at Stripe, a 500 after the work is stored and replayed too
}

// apply makes an order take effect, unless its key has been seen.
func (p *Provider) apply(x *exchange, order string, result func(serial int) object) {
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

	p.mu.Lock()
	if p.ledger.Effects[order]++; p.ledger.Effects[order] > 1 {
		p.ledger.Duplicates++
	}
	record.result, record.failed = result(len(p.ledger.Effects)+p.ledger.Duplicates), x.fault == ErrorAfterWork
	p.mu.Unlock()
	x.reply(record.result)
}

// claim returns a new record for x, or else a copy of the one that its key already has.
func (p *Provider) claim(x *exchange) (record, earlier *keyedWrite) {
	record = &keyedWrite{request: x.body}
	key := x.r.Header.Get("Idempotency-Key")
	if key == "" || p.cfg.IgnoreKeys {
		return record, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if found := p.keys[key]; found != nil {
		if found.result != nil && bytes.Equal(found.request, x.body) {
			p.ledger.Replays++
		}
		seen := *found
		return nil, &seen
	}
	p.keys[key] = record
	return record, nil
}

func (x *exchange) replay(earlier *keyedWrite) {
	switch {
	case !bytes.Equal(earlier.request, x.body):
		x.write(http.StatusBadRequest, encode(stripeError("idempotency_error", "", "This key was used with other parameters.")))
	case earlier.result == nil:
		x.write(http.StatusConflict, encode(stripeError("idempotency_error", "idempotency_key_in_use", "A request with this key is still running.")))
	case earlier.failed:
		x.w.Header().Set("Idempotent-Replayed", "true")
		x.fail(ServerError)
	default:
		x.w.Header().Set("Idempotent-Replayed", "true")
		x.reply(earlier.result)
	}
}
