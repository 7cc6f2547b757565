package sdks

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/bedrockruntime"

	"github.com/steady/steady/transport"
)

// NewBedrock returns a client for baseURL. Without a signer of its own, the stack needs [SignForBedrock].
func NewBedrock(stack http.RoundTripper, baseURL string, cfg aws.Config, signedByStack bool) *bedrockruntime.Client {
	return bedrockruntime.NewFromConfig(cfg, func(o *bedrockruntime.Options) {
		o.BaseEndpoint, o.HTTPClient, o.Retryer = &baseURL, &http.Client{Transport: stack}, aws.NopRetryer{}
		if signedByStack {
			o.HTTPSignerV4 = noSigner{}
		}
	})
}

type noSigner struct{}

func (noSigner) SignHTTP(context.Context, aws.Credentials, *http.Request, string, string, string, time.Time, ...func(*v4.SignerOptions)) error {
	return nil
}

// SignForBedrock returns a layer for steady.Config.PerAttempt that signs each request to host.
func SignForBedrock(cfg aws.Config, host string) transport.Middleware {
	signer := v4.NewSigner()
	return transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
		return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Host != host { // a redirect
				return next.RoundTrip(req)
			}
			req = req.Clone(req.Context())
			hash, err := hashBody(req)
			if err != nil {
				return nil, err
			}
			keys, err := cfg.Credentials.Retrieve(req.Context())
			if err != nil {
				return nil, err
			}
			if err := signer.SignHTTP(req.Context(), keys, req, hash, "bedrock", cfg.Region, time.Now()); err != nil {
				return nil, err
			}
			return next.RoundTrip(req)
		})
	})
}

// hashBody closes the body of req, and puts a copy in its place.
func hashBody(req *http.Request) (string, error) {
	var body []byte
	if req.Body != nil {
		defer req.Body.Close()
		var err error
		if body, err = io.ReadAll(req.Body); err != nil {
			return "", err
		}
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:]), nil
}
