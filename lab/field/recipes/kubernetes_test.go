package recipes

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/steady/steady/lab/field/internal/program"
)

// restClient has client-go's own rate limit off, so that the server's is the one that is met.
func restClient(t *testing.T, url, token string, ca []byte, withSteady bool) *rest.RESTClient {
	config := &rest.Config{Host: url, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: ca}, QPS: -1}
	if withSteady {
		Kubernetes(config)
	}
	client, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(config))
	must(t, err)
	return client
}

func configMapsOf(namespace string) string { return "/api/v1/namespaces/" + namespace + "/configmaps" }

func configMap(name string, n int) []byte {
	return fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q}, "data": {"n": "%d"}}`, name, n)
}

// A priority level of one seat and no queue, for one namespace.
const (
	priorityLevel = `{"metadata": {"name": "NAME"}, "spec": {"type": "Limited", "limited":
		{"nominalConcurrencyShares": 1, "lendablePercent": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}}}`
	flowSchema = `{"metadata": {"name": "NAME"}, "spec": {"priorityLevelConfiguration": {"name": "NAME"}, "matchingPrecedence": 500,
		"rules": [{"subjects": [{"kind": "User", "user": {"name": "` + program.KubeUser + `"}}],
		"resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["NAME"]}]}]}}`
	flowControl = "/apis/flowcontrol.apiserver.k8s.io/v1/"
)

func create(t *testing.T, admin *rest.RESTClient, path, object, name string) {
	_, err := admin.Post().AbsPath(path).Body([]byte(strings.ReplaceAll(object, "NAME", name))).DoRaw(t.Context())
	must(t, err)
}

// prepare makes a namespace with one ConfigMap.
func prepare(t *testing.T, admin *rest.RESTClient, namespace string) {
	create(t, admin, "/api/v1/namespaces", `{"metadata": {"name": "NAME"}}`, namespace)
	create(t, admin, configMapsOf(namespace), string(configMap("NAME", 0)), "settings")
}

// throttle gives a namespace a priority level of its own.
func throttle(t *testing.T, admin *rest.RESTClient, namespace string) {
	create(t, admin, flowControl+"prioritylevelconfigurations", priorityLevel, namespace)
	create(t, admin, flowControl+"flowschemas", flowSchema, namespace)
	// The server writes a schema's status when it takes the schema into use.
	for giveUp := time.Now().Add(callTimeout); ; time.Sleep(20 * time.Millisecond) {
		schema, err := admin.Get().AbsPath(flowControl, "flowschemas", namespace).DoRaw(t.Context())
		must(t, err)
		if strings.Contains(string(schema), `"Dangling"`) {
			return
		}
		if time.Now().After(giveUp) {
			t.Fatal("the flow schema was not taken into use")
		}
	}
}

// clientGo reads, updates and watches a ConfigMap in turn.
var clientGo = func() subject {
	var (
		admin      *rest.RESTClient
		namespaces atomic.Int64
	)
	return subject{
		name: "client-go", page: "client-go", server: "kube-apiserver", recipe: "Kubernetes",
		hasRetries: true, shipsRetrying: true, recipeRetries: true,
		start: func(t *testing.T) backend {
			server := program.StartKube(t, "--max-requests-inflight=100", "--max-mutating-requests-inflight=50")
			admin = restClient(t, server.URL, program.KubeAdminToken, server.CA, false)
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(server.CA)
			return backend{proxyTo(t, server.URL, &tls.Config{RootCAs: roots}), server.Process}
		},
		client: func(t *testing.T, s site, v variant) call {
			namespace := fmt.Sprint("team-", namespaces.Add(1))
			prepare(t, admin, namespace)
			if s.throttled {
				throttle(t, admin, namespace)
			}
			ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.certificate.Raw})
			client := restClient(t, s.url(), program.KubeUserToken, ca, v.steady)
			return func(ctx context.Context, n int) error {
				request := func(method string) *rest.Request {
					r := client.Verb(method).AbsPath(configMapsOf(namespace))
					if !v.ownRetries {
						r.MaxRetries(0)
					}
					return r
				}
				switch n % 3 {
				case 0:
					return request(http.MethodGet).Suffix("settings").Do(ctx).Error()
				case 1:
					return request(http.MethodPut).Suffix("settings").Body(configMap("settings", n)).Do(ctx).Error()
				}
				events, err := request(http.MethodGet).Param("watch", "true").Param("resourceVersion", "0").Watch(ctx)
				if err != nil {
					return err
				}
				defer events.Stop()
				return expect((<-events.ResultChan()).Type, watch.Added)
			}
		},
	}
}()

func TestAWatchStreamsEndsAtARestartAndGoesOn(t *testing.T) {
	t.Parallel()
	server := program.StartKube(t)
	admin := restClient(t, server.URL, program.KubeAdminToken, server.CA, false)
	prepare(t, admin, "team")
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	clients := []*rest.RESTClient{
		restClient(t, server.URL, program.KubeUserToken, server.CA, false),
		restClient(t, server.URL, program.KubeUserToken, server.CA, true),
	}
	for life := range 2 {
		var watches []watch.Interface
		for _, client := range clients {
			events, err := client.Get().AbsPath(configMapsOf("team")).Param("watch", "true").Param("resourceVersion", "0").Watch(ctx)
			must(t, err)
			must(t, expect((<-events.ResultChan()).Type, watch.Added))
			watches = append(watches, events)
		}
		// Each event arrives before the next is made, through the client whose watch is open.
		for n := life*10 + 1; n < life*10+6; n++ {
			must(t, clients[1].Put().AbsPath(configMapsOf("team"), "settings").Body(configMap("settings", n)).Do(ctx).Error())
			for _, events := range watches {
				object, ok := (<-events.ResultChan()).Object.(*unstructured.Unstructured)
				must(t, expect(ok, true))
				got, _, _ := unstructured.NestedString(object.Object, "data", "n")
				must(t, expect(got, fmt.Sprint(n)))
			}
		}
		server.Kill()
		for _, events := range watches {
			for event := range events.ResultChan() {
				must(t, expect(event.Type, watch.Error))
			}
		}
		must(t, ctx.Err())
		if life == 0 {
			must(t, server.Start())
		}
	}
}
