package main

import (
	"context"
	"iter"
	"sync"
)

// result is what came of one item.
type result[In, Out any] struct {
	item  In
	value Out
	err   error
}

// inOrder runs do on a pool of workers, and yields the results in the order of the items. It reads at
// most window items ahead of its consumer, so memory does not depend on how many are still to come.
// The window lets the pool go on while one item is being retried.
func inOrder[In, Out any](
	ctx context.Context, items iter.Seq[In], workers, window int, do func(context.Context, In) (Out, error),
) iter.Seq[result[In, Out]] {
	type job struct {
		result[In, Out]
		done chan struct{}
	}
	return func(yield func(result[In, Out]) bool) {
		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()

		todo, ordered := make(chan *job), make(chan *job, window)
		for range workers {
			running.Go(func() {
				for j := range todo {
					j.value, j.err = do(ctx, j.item)
					close(j.done)
				}
			})
		}
		running.Go(func() {
			defer close(ordered)
			defer close(todo)
			for item := range items {
				j := &job{result[In, Out]{item: item}, make(chan struct{})}
				select {
				case ordered <- j:
					todo <- j
				case <-ctx.Done():
				}
				if ctx.Err() != nil {
					return
				}
			}
		})
		for j := range ordered {
			if <-j.done; !yield(j.result) {
				return
			}
		}
	}
}
