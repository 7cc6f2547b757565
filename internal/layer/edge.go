package layer

import (
	"context"
	"io"
	"net/http"

	"github.com/steady/steady/transport"
)

// edge keeps the errors of a transport that is not one of the layers from passing for proof that a
// write did not run.
type edge struct{ Inner }

func (e *edge) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	resp, err := e.Next.RoundTrip(req)
	if err != nil {
		if err = ownError(ctx, err); FollowsWrite(req) {
			return transport.Outcome{Attempts: transport.OutcomeOf(nil, err).Attempts, MayHaveRun: true}.Record(nil, err)
		}
		return nil, err
	}
	if ctx.Done() != nil && (!IsRead(req) || FollowsWrite(req)) && isStillComing(resp) {
		resp.Body = &edgeBody{resp.Body, ctx}
	}
	return resp, nil
}

func isStillComing(resp *http.Response) bool {
	return resp != nil && resp.Body != nil && resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols
}

// edgeBody is the body of an answer to a write. An SDK returns the error of a Read as that of its call.
type edgeBody struct {
	io.ReadCloser
	ctx context.Context
}

func (b *edgeBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		err = ownError(b.ctx, err)
	}
	return n, err
}

// ownError holds err to the rule of Cause. Over HTTP/1, net/http gives the cause of a cancelled context
// as its error.
func ownError(ctx context.Context, err error) error {
	if EndedBy(ctx, err) && isAnotherCalls(context.Cause(ctx)) {
		return ctx.Err()
	}
	return err
}

// Bare returns the transport that was given to Over, from the Next of its result.
func Bare(rt http.RoundTripper) http.RoundTripper {
	if e, ok := rt.(*edge); ok {
		return e.Next
	}
	return rt
}
