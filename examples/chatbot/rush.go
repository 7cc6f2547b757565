package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/steady/steady/examples/chatbot/rush"
	"github.com/steady/steady/transport"
)

func crowdOf(abuse rush.Abuse, span time.Duration) rush.Crowd {
	return rush.Crowd{Scale: 0.5, Abuse: abuse, Span: span, Deadline: 4 * time.Second}
}

// A host serves a handler, and returns the way to it.
type host func(http.Handler) (base http.RoundTripper, url string, stop func())

func onLoopback(h http.Handler) (http.RoundTripper, string, func()) {
	server := httptest.NewServer(h)
	return transport.NewBase(), server.URL, server.Close
}

// playRush sends the same crowd through steady and through a plain client, each to a provider of its own.
func playRush(ctx context.Context, crowd rush.Crowd, serve host, out io.Writer) error {
	fmt.Fprintf(out, "\n-- For %v, 200 tenants and a batch job share %d keys. One tenant sends %s.\n", crowd.Span, len(rush.Keys), crowd.Abuse)
	base, url, stop := serve(rush.API(crowd.Scale))
	defer stop()
	plainBase, plainURL, stopPlain := serve(rush.API(crowd.Scale))
	defer stopPlain()

	stack := newProductStack(base, url+"/v1", rush.Keys)
	var (
		both        sync.WaitGroup
		ours, plain *rush.Result
	)
	both.Go(func() { ours = crowd.Run(ctx, asker(stack, url)) })
	both.Go(func() { plain = crowd.Run(ctx, asker(rush.RoundRobin(plainBase), plainURL)) })
	both.Wait()

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "who\tcalls\tanswered whole\tp95\tover budget\twith plain round robin")
	row := func(who string, ours, plain *rush.Tally) {
		fmt.Fprintf(table, "%s\t%d\t%.1f%%\t%v\t%d\t%.1f%%\n", who, ours.Calls, ours.Percent(), ours.P95(), ours.OverBudget, plain.Percent())
	}
	row("199 good tenants", &ours.Good, &plain.Good)
	row("the abuser", &ours.Abuser, &plain.Abuser)
	row("the batch job", &ours.Batch, &plain.Batch)
	if err := table.Flush(); err != nil {
		return err
	}
	for _, state := range stack.Snapshot() {
		if state.Layer == "pool" && state.Breaker == "open" {
			fmt.Fprintf(out, "%s is set aside: %s.\n", state.Key, state.Source)
		}
	}
	spent, err := stack.Spent(ctx, rush.Abuser)
	fmt.Fprintf(out, "The abuser has spent %v of its %v for the day.\n", spent.Day, dailyBudget)
	return err
}

func asker(rt http.RoundTripper, url string) rush.Ask {
	return func(ctx context.Context, tenant, prompt string) error {
		chat := chatRequest{Model: "large", Messages: []message{{"user", prompt}}, Stream: true, MaxTokens: 50}
		resp, err := post(onBehalfOf(ctx, tenant), rt, url+"/v1/chat/completions", "the pool has the keys", chat)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		_, err = printStream(resp.Body, io.Discard)
		return err
	}
}

func playRushes(ctx context.Context, span time.Duration, out io.Writer) error {
	for _, abuse := range []rush.Abuse{rush.ManySmall, rush.FewLarge} {
		if err := playRush(ctx, crowdOf(abuse, span), onLoopback, out); err != nil {
			return err
		}
	}
	return nil
}
