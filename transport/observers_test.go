package transport_test

import (
	"context"
	"slices"
	"testing"

	"github.com/steady/steady/transport"
)

type namedObserver string

func (namedObserver) Observe(context.Context, transport.Event) {}

func TestObserversAreListedInOrder(t *testing.T) {
	a, b := namedObserver("a"), namedObserver("b")
	ctx := transport.WithObservers(transport.WithObservers(t.Context(), a), b)
	if got := transport.Observers(ctx); !slices.Equal(got, []transport.Observer{a, b}) {
		t.Errorf("Observers = %v, want [a b]", got)
	}
	if got := transport.Observers(t.Context()); len(got) != 0 {
		t.Errorf("Observers of a bare context = %v", got)
	}
}
