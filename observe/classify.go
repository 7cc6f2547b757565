package observe

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"

	"github.com/steady/steady/transport"
)

// Classify names the kind of an error in a word that is safe for a log or a label, which the error's
// text is not: a base transport may put a URL or a header's value in it. The words are "refused" (a
// [transport.Refusal]), "canceled", "attempt_timeout", "idle_timeout", "total_timeout", "dns",
// "connect", "tls", "timeout", "connection_lost" and "other". For nil it returns "".
func Classify(err error) string {
	if err == nil {
		return ""
	}
	if refusalIn(err) != nil {
		return "refused"
	}
	var (
		limit       *transport.TimeoutError
		lookup      *net.DNSError
		op          *net.OpError
		certificate *tls.CertificateVerificationError
		notTLS      tls.RecordHeaderError
		network     net.Error
	)
	onSocket := errors.As(err, &op)
	switch {
	case errors.As(err, &limit):
		return limit.Limit + "_timeout"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.As(err, &lookup):
		return "dns"
	case onSocket && (op.Op == "dial" || op.Op == "proxyconnect"):
		return "connect"
	case errors.As(err, &certificate), errors.As(err, &notTLS), onSocket && op.Op == "remote error":
		return "tls"
	case errors.Is(err, context.DeadlineExceeded), errors.As(err, &network) && network.Timeout():
		return "timeout"
	case onSocket, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "connection_lost"
	}
	return "other"
}

func refusalIn(err error) *transport.Refusal {
	if err == nil {
		return nil // before the variable below is allocated
	}
	var refusal *transport.Refusal
	errors.As(err, &refusal)
	return refusal
}
