package idem_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

func post(ctx context.Context, client *http.Client, url, body string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	return resp, resp.Body.Close()
}

// A key lets a lost reply be retried at a server that honours keys. At one that ignores them, the
// same retry is a second charge.
func ExampleNew() {
	for _, ignoresKeys := range []bool{false, true} {
		shop := steadytest.NewProvider(steadytest.Config{IgnoreKeys: ignoresKeys})
		shop.Script(steadytest.LostReply)
		server := httptest.NewServer(shop)

		client := &http.Client{Transport: steady.New(steady.Config{Idem: &idem.Config{}})}

		_, err := post(context.Background(), client, server.URL+"/orders", `{"order":"1042"}`)
		fmt.Printf("ignores keys: %v, error: %v, charges: %d\n", ignoresKeys, err, shop.Ledger().Effects["1042"])
		server.Close()
	}
	// Output:
	// ignores keys: false, error: <nil>, charges: 1
	// ignores keys: true, error: <nil>, charges: 2
}

// An id names one try at an operation, so a second card needs a new one.
func ExampleWithOperation() {
	cardOf := map[string]string{} // by key, as a payment API remembers it
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, card := r.Header.Get("Idempotency-Key"), r.URL.Query().Get("card")
		if earlier, seen := cardOf[key]; seen && earlier != card {
			w.WriteHeader(http.StatusUnprocessableEntity)
			return
		}
		if cardOf[key] = card; card == "expired" {
			w.WriteHeader(http.StatusPaymentRequired)
		}
	}))
	defer server.Close()
	client := &http.Client{Transport: steady.New(steady.Config{Idem: &idem.Config{}})}
	pay := func(ctx context.Context, card string) {
		if resp, err := post(ctx, client, server.URL+"?card="+card, ""); err == nil {
			fmt.Println(resp.Status)
		}
	}
	ctx := context.Background()

	pay(idem.WithOperation(ctx, "order-1042/payment-1"), "expired") // 402: declined
	pay(idem.WithOperation(ctx, "order-1042/payment-1"), "valid")   // 422: the key belongs to the first card
	pay(idem.WithOperation(ctx, "order-1042/payment-2"), "valid")   // 200

	// Output:
	// 402 Payment Required
	// 422 Unprocessable Entity
	// 200 OK
}

func ExampleNewDedupe() {
	shop := steadytest.NewProvider(steadytest.Config{IgnoreKeys: true})
	server := httptest.NewServer(shop)
	defer server.Close()

	dedupe := idem.NewDedupe(idem.DedupeConfig{})
	client := &http.Client{Transport: steady.New(steady.Config{PerCall: []transport.Middleware{dedupe}})}
	ctx := idem.WithOperation(context.Background(), "order-1042")

	for range 2 { // a double click
		if resp, err := post(ctx, client, server.URL+"/orders", `{"order":"1042"}`); err == nil {
			fmt.Println(resp.Status, "replayed:", idem.Replayed(resp))
		}
	}
	fmt.Println("charges:", shop.Ledger().Effects["1042"])
	// Output:
	// 200 OK replayed: false
	// 200 OK replayed: true
	// charges: 1
}

// When the first call loses its reply, its duplicate is told so, and is not sent.
func ExampleNewDedupe_unknownOutcome() {
	shop := steadytest.NewProvider(steadytest.Config{IgnoreKeys: true})
	shop.Script(steadytest.LostReply)
	server := httptest.NewServer(shop)
	defer server.Close()
	client := &http.Client{Transport: idem.NewDedupe(idem.DedupeConfig{}).Wrap(nil)}
	ctx := idem.WithOperation(context.Background(), "order-1042")
	_, _ = post(ctx, client, server.URL+"/orders", `{"order":"1042"}`)

	_, err := post(ctx, client, server.URL+"/orders", `{"order":"1042"}`)
	switch {
	case errors.Is(err, idem.ErrInProgress), errors.Is(err, idem.ErrStoreDown):
		fmt.Println("come back with the same id")
	case errors.Is(err, idem.ErrOutcomeUnknown):
		fmt.Println("look the order up at the provider")
	}
	// Output: look the order up at the provider
}

// With content keys, identical prompts share one answer.
func ExampleNewDedupe_resultCache() {
	api := steadytest.NewProvider(steadytest.Config{})
	server := httptest.NewServer(api)
	defer server.Close()

	cache := idem.NewDedupe(idem.DedupeConfig{FromContent: true, RepeatWrites: true})

	client := &http.Client{Transport: cache.Wrap(nil)}
	for _, body := range []string{`{"model":"small","input":"tea"}`, `{"input": "tea", "model": "small"}`} {
		_, _ = post(context.Background(), client, server.URL+"/v1/embeddings", body)
	}
	fmt.Println("billed:", api.Ledger().Billed["small"].Requests)
	// Output: billed: 1
}
