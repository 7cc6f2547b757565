package otelsteady

import (
	"fmt"
	"testing"

	"github.com/steady/steady/transport"
)

// What is exported is tested in lab/telemetry and lab/prometheus, which may import the SDK.

func TestValidateNamesTheField(t *testing.T) {
	if err := (Config{MaxKeys: -1}).Validate(); fmt.Sprint(err) != "otelsteady.Config.MaxKeys is -1: must not be negative" {
		t.Errorf("got %v", err)
	}
}

func TestAHealthyCallAllocatesNothing(t *testing.T) {
	observer, ctx := New(Config{}), t.Context()
	e := transport.Event{Kind: transport.EventCall, Method: "GET", Host: "api.test", Status: 200, Attempt: 1}
	if got := testing.AllocsPerRun(100, func() { observer.Observe(ctx, e) }); got != 0 {
		t.Errorf("%v allocations", got)
	}
}

func TestStateIsBounded(t *testing.T) {
	observer := New(Config{MaxKeys: 5})
	for i := range 10_000 {
		name := fmt.Sprint(i)
		observer.Observe(t.Context(), transport.Event{Kind: transport.EventRefusal, Host: name, Scope: name, Layer: name})
	}
	if got := len(observer.labels.known); got > maxNames+1 {
		t.Errorf("%d series are remembered", got)
	}
}
