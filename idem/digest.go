package idem

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"strings"

	"github.com/google/uuid"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/transport"
)

// digest is a SHA-256. What goes into one must never change: two releases that derived different
// keys for one order would each send it.
type digest [sha256.Size]byte

// uuid gives the digest the shape that every provider accepts: a UUID of version 8.
func (d digest) uuid() string {
	id := uuid.UUID(d[:16])
	id[6], id[8] = id[6]&0x0f|0x80, id[8]&0x3f|0x80
	return id.String()
}

// fields is a run of strings, each after its length, so that no two runs are the same bytes.
type fields []byte

func (f fields) add(texts ...string) fields {
	for _, text := range texts {
		f = append(binary.AppendUvarint(f, uint64(len(text))), text...)
	}
	return f
}

func (f fields) digest() digest { return sha256.Sum256(f) }

func hashOf(texts ...string) digest { return make(fields, 0, 256).add(texts...).digest() }

func (d digest) raw() string { return string(d[:]) }

// operationDigest leaves out the credential, so that a key outlives the rotation of a token.
func operationDigest(req *http.Request) digest {
	return hashOf("operation", operationOf(req), transport.Tenant(req.Context()), endpointDigest(req).raw())
}

func endpointDigest(req *http.Request) digest {
	return hashOf(req.Method, hostDigest(req).raw(), cmp.Or(req.URL.Opaque, req.URL.EscapedPath(), "/"))
}

func hostDigest(req *http.Request) digest {
	plain := func(host string) string {
		if req.URL.Scheme == "https" {
			return strings.TrimSuffix(strings.ToLower(host), ":443")
		}
		return strings.TrimSuffix(strings.ToLower(host), ":80")
	}
	return hashOf(plain(req.URL.Host), plain(cmp.Or(req.Host, req.URL.Host)))
}

// callerDigest is a hash of the tenant and the credentials.
func (r *rules) callerDigest(req *http.Request) digest {
	f := make(fields, 0, 256).add(transport.Tenant(req.Context()))
	req = withCanonicalHeader(req)
	for _, value := range req.Header["Authorization"] { // the whole value, since a signer's id alone is no secret
		f = f.add("Authorization", value)
	}
	for place, value := range transport.Credentials(req) {
		if place != "Authorization" {
			f = f.add(place, value)
		}
	}
	for _, name := range r.vary {
		for _, value := range req.Header[name] {
			f = f.add(name, value)
		}
	}
	return f.digest()
}

// withCanonicalHeader finds a credential that was put straight into the map as "x-api-key".
func withCanonicalHeader(req *http.Request) *http.Request {
	out := req
	for name, values := range req.Header {
		if canonical := http.CanonicalHeaderKey(name); canonical != name {
			if out == req {
				out = req.Clone(req.Context())
			}
			out.Header[canonical] = append(out.Header[canonical], values...)
		}
	}
	return out
}

// contentDigest is a hash of the caller, the URL and the body. Send out in place of req. An error is
// ready to be returned from RoundTrip.
func (r *rules) contentDigest(req *http.Request, layerName string) (out *http.Request, sum digest, err error) {
	out, data, whole, err := reqbody.Buffer(req, r.maxBody)
	switch {
	case err != nil:
	case whole:
		sum = bodyDigest(req.Header.Get("Content-Type"), data)
	case req.GetBody != nil:
		out, sum, err = streamDigest(out)
	default:
		_, err = layer.Refuse(out, &transport.Refusal{Layer: layerName, Key: transport.ByHost(req), Err: ErrBodyTooLarge})
	}
	if err != nil {
		_, err = transport.Outcome{}.Record(nil, err)
		return nil, digest{}, err
	}
	return out, hashOf("content", r.callerDigest(req).raw(), req.URL.Scheme, endpointDigest(req).raw(), req.URL.RawQuery, sum.raw()), nil
}

// bodyDigest ignores what an encoder is free to choose: JSON's key order and spacing, and a
// multipart boundary.
func bodyDigest(contentType string, data []byte) digest {
	kind, params, _ := mime.ParseMediaType(contentType)
	switch {
	case (kind == "" || kind == "application/json" || strings.HasSuffix(kind, "+json")) && json.Valid(data):
		return hashOf("json", jsonDigest(data).raw())
	case strings.HasPrefix(kind, "multipart/") && params["boundary"] != "":
		var sum digest
		for part := range bytes.SplitSeq(data, []byte("--"+params["boundary"])) {
			sum = hashOf("multipart", sum.raw(), fields(part).digest().raw())
		}
		return sum
	}
	return hashOf("bytes", fields(data).digest().raw())
}

// streamDigest hashes a body that is too long to hold. GetBody may rewind the very reader that Body
// has, so the body to send is fetched last.
func streamDigest(req *http.Request) (*http.Request, digest, error) {
	_ = req.Body.Close()
	body, err := req.GetBody()
	if err != nil {
		return nil, digest{}, err
	}
	ctx, hash := req.Context(), sha256.New()
	keepOpen := context.AfterFunc(ctx, func() { _ = body.Close() }) // ends a Read that blocks
	_, err = io.Copy(hash, body)
	if !keepOpen() {
		return nil, digest{}, layer.Cause(ctx)
	}
	_ = body.Close()
	if err != nil {
		return nil, digest{}, err
	}
	out := req.WithContext(ctx)
	out.Body, err = req.GetBody()
	return out, hashOf("bytes", string(hash.Sum(nil))), err
}
