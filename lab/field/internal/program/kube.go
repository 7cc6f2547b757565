package program

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http"
	"testing"
	"time"
)

// The bearer tokens that a [Kube] accepts. Each may do anything.
const (
	// KubeAdminToken is exempt from priority and fairness.
	KubeAdminToken = "admin-token"
	// KubeUserToken is that of KubeUser, who is not exempt.
	KubeUserToken = "user-token"
	// KubeUser is the name to put in a FlowSchema.
	KubeUser = "user"
)

// Kube is a kube-apiserver. Its etcd is a process of its own, so objects outlive a Kill.
type Kube struct {
	*Process
	URL string
	// CA is the certificate to trust, in PEM.
	CA []byte
}

// StartEtcd runs a cluster of one, and returns its URL for clients.
func StartEtcd(t testing.TB) string {
	t.Helper()
	clients, peers := "http://"+loopback(FreePort(t)), "http://"+loopback(FreePort(t))
	run(t, t.TempDir(), answers(&http.Transport{}, clients+"/health", http.Header{}), "etcd", "--data-dir=data",
		"--listen-client-urls="+clients, "--advertise-client-urls="+clients,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers)
	return clients
}

// StartKube runs etcd and a kube-apiserver, which also gets the flags.
func StartKube(t testing.TB, flags ...string) *Kube {
	t.Helper()
	find(t, "kube-apiserver")
	dir, port := t.TempDir(), FreePort(t)
	certificate, key := selfSigned(t)
	certFile, keyFile := write(t, dir, "cert.pem", string(certificate)), write(t, dir, "key.pem", string(key))
	tokens := write(t, dir, "tokens.csv", KubeAdminToken+",admin,1,system:masters\n"+KubeUserToken+","+KubeUser+",2\n")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)

	k := &Kube{URL: "https://" + loopback(port), CA: certificate}
	base := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	admin := http.Header{"Authorization": {"Bearer " + KubeAdminToken}}
	// The server makes its own namespaces in the background, and may say that it is ready before it has.
	serves, hasNamespace := answers(base, k.URL+"/readyz", admin), answers(base, k.URL+"/api/v1/namespaces/kube-system", admin)
	ready := func(ctx context.Context) error {
		if err := serves(ctx); err != nil {
			return err
		}
		return hasNamespace(ctx)
	}
	k.Process = run(t, dir, ready, "kube-apiserver", append([]string{
		"--etcd-servers=" + StartEtcd(t),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + port,
		"--endpoint-reconciler-type=none", // it refuses a loopback address
		"--tls-cert-file=" + certFile, "--tls-private-key-file=" + keyFile,
		"--token-auth-file=" + tokens, "--authorization-mode=AlwaysAllow",
		"--service-account-issuer=" + k.URL, "--service-account-key-file=" + keyFile, "--service-account-signing-key-file=" + keyFile,
		"--disable-admission-plugins=ServiceAccount", // no controller makes the accounts that it asks pods for
	}, flags...)...)
	return k
}

func selfSigned(t testing.TB) (certificate, key []byte) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "test"
	certificate, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	must(t, err)
	key, err = x509.MarshalECPrivateKey(private)
	must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: key})
}
