package reqbody

import (
	"context"
	"io"
	"slices"
	"sync"
)

// fetcher stands in for a GetBody, which may rewind a reader that all its bodies share. Layers beneath
// and net/http call it too, so it keeps every body that is out.
type fetcher struct {
	getBody func() (io.ReadCloser, error)

	mu  sync.Mutex
	out []*lease
}

func (f *fetcher) fetch() (io.ReadCloser, error) {
	body, err := f.getBody()
	if err != nil {
		return nil, err
	}
	return f.lease(body), nil
}

func (f *fetcher) lease(body io.ReadCloser) *lease {
	l := newLease(body)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.out = append(f.out, l)
	return l
}

// revoke returns once no body that is out can touch the reader.
func (f *fetcher) revoke(ctx context.Context) error {
	f.mu.Lock()
	out := f.out
	f.mu.Unlock()
	for _, l := range out {
		if err := l.revoke(ctx); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.out = slices.Delete(f.out, 0, len(out))
	return nil
}
