package program

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
)

// The dummy credentials that a [Seaweed] accepts. It checks each request's signature.
const (
	S3AccessKey = "test-access-key"
	S3SecretKey = "test-secret-key"
)

// Seaweed is SeaweedFS in one process, with its S3 gateway at URL.
type Seaweed struct {
	*Process
	URL string
}

// StartSeaweed runs one with no buckets.
func StartSeaweed(t testing.TB) *Seaweed {
	t.Helper()
	dir := t.TempDir()
	identities := write(t, dir, "s3.json", fmt.Sprintf(
		`{"identities": [{"name": "test", "actions": ["Admin"], "credentials": [{"accessKey": %q, "secretKey": %q}]}]}`,
		S3AccessKey, S3SecretKey))
	args := []string{
		"server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=256", "-volume.max=64", "-master.peers=none",
		"-volume.concurrentUploadLimitMB=0", "-filer.concurrentUploadLimitMB=0", "-s3.concurrentUploadLimitMB=0",
		"-filer", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=" + identities, "-s3.localSocket=s3.sock", "-s3.port.iceberg=0",
	}
	urls := map[string]string{}
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		port := FreePort(t)
		urls[part] = "http://" + loopback(port)
		args = append(args, "-"+part+".port="+port, "-"+part+".port.grpc="+FreePort(t))
	}
	gateway := answers(&http.Transport{}, urls["s3"]+"/healthz", http.Header{})
	writable := answers(&http.Transport{}, urls["master"]+"/dir/assign", http.Header{})
	ready := func(ctx context.Context) error { return errors.Join(gateway(ctx), writable(ctx)) }
	return &Seaweed{run(t, dir, ready, "weed", args...), urls["s3"]}
}
