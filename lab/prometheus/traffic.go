package main

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// play offers 50 calls a second until ctx ends. The provider is down for the last 15 s of each minute.
func play(ctx context.Context, client *http.Client, api *steadytest.Provider, baseURL string) {
	var calls sync.WaitGroup
	defer calls.Wait()
	ticker := time.NewTicker(time.Second / 50)
	defer ticker.Stop()
	for began := time.Now(); ctx.Err() == nil; <-ticker.C {
		fault := steadytest.None
		if time.Since(began)%time.Minute >= 45*time.Second {
			fault = steadytest.Unavailable
		}
		api.SetOutage(steadytest.Everything, fault)
		calls.Go(func() { embed(ctx, client, baseURL) })
	}
}

// embed makes one call and drops its result, which the observers have seen.
func embed(ctx context.Context, client *http.Client, baseURL string) {
	ctx = transport.WithRepeatable(ctx, transport.RepeatAnywhere)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, baseURL+"/v1/embeddings", strings.NewReader(`{"model":"small","input":["red shoes"]}`))
	if err != nil {
		panic(err) // the URL is our own server's
	}
	req.Header.Set("Authorization", "Bearer "+apiKey)
	if resp, err := client.Do(req); err == nil {
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
	}
}

const apiKey = "sk-for-the-local-provider"
