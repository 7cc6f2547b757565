package reroute

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
)

// rejectionError marks a handshake that the user's own check of the certificate ended, such as a pin.
// crypto/tls returns that check's error with no type, so only a trace can tell it from a lost connection.
type rejectionError struct{ error }

func (e rejectionError) Unwrap() error { return e.error }

// IsRejected reports whether err is known to come from the user's own check of a certificate.
func IsRejected(err error) bool { return errors.As(err, new(rejectionError)) }

// isRejection reports whether a handshake that has such a check failed, and not because of the network.
func isRejection(cfg *tls.Config, err error) bool {
	if err == nil || cfg == nil || cfg.VerifyConnection == nil && cfg.VerifyPeerCertificate == nil {
		return false
	}
	return !errors.As(err, new(net.Error)) &&
		!errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, context.Canceled)
}
