package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/steady/steady"
	"github.com/steady/steady/lab/field/internal/program"
	"github.com/steady/steady/lab/field/internal/realtime"
)

const (
	leasesPath = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
	podsPath   = "/api/v1/namespaces/kube-system/pods"
	budgetPath = "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets"

	renewals = 24
)

func rawClient(t *testing.T, server *program.Kube, wrap func(http.RoundTripper) http.RoundTripper) rest.Interface {
	t.Helper()
	config := dynamic.ConfigFor(restConfig(server, program.KubeUserToken, wrap))
	config.GroupVersion = &schema.GroupVersion{}
	client, err := rest.RESTClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func postJSON(client rest.Interface, path, object string) *rest.Request {
	return client.Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body([]byte(object))
}

func mergePatch(client rest.Interface, path, patch string) *rest.Request {
	return client.Patch(types.MergePatchType).AbsPath(path).Body([]byte(patch))
}

func apply(t *testing.T, requests ...*rest.Request) {
	t.Helper()
	for _, request := range requests {
		if err := request.Do(t.Context()).Error(); err != nil {
			t.Fatalf("%s: %v", request.URL().Path, err)
		}
	}
}

// awaitAnswer waits until the server gives the doomed call the error that it is meant to.
func awaitAnswer(t *testing.T, doomed *rest.Request, isExpected func(error) bool) {
	t.Helper()
	var err error
	for range 300 {
		if err = doomed.Do(t.Context()).Error(); isExpected(err) {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
	t.Fatalf("the doomed call got %v", err)
}

// renewBeside renews a lease while five loops make a doomed call, and counts the renewals that fail.
func renewBeside(t *testing.T, client rest.Interface, doomed func(rest.Interface) *rest.Request) (failed int) {
	ctx, stop := context.WithCancel(t.Context())
	var loops sync.WaitGroup
	defer loops.Wait()
	defer stop()
	for range 5 {
		loops.Go(func() {
			for ctx.Err() == nil {
				doomed(client).Timeout(5 * time.Second).Do(ctx)
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	for range renewals {
		time.Sleep(400 * time.Millisecond)
		patch := fmt.Sprintf(`{"spec":{"renewTime":%q}}`, time.Now().UTC().Format("2006-01-02T15:04:05.000000Z"))
		if err := mergePatch(client, leasesPath+"/leader", patch).Timeout(5 * time.Second).Do(ctx).Error(); err != nil {
			t.Log(err)
			failed++
		}
	}
	return failed
}

type errorCounter struct {
	next   http.RoundTripper
	errors atomic.Int32
}

func (c *errorCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := c.next.RoundTrip(req)
	if err == nil && resp.StatusCode >= http.StatusBadRequest {
		c.errors.Add(1)
	}
	return resp, err
}

// compareRenewals runs a plain client and the default stack at the same time.
func compareRenewals(t *testing.T, server *program.Kube, doomed func(rest.Interface) *rest.Request) error {
	var (
		wg     sync.WaitGroup
		missed atomic.Bool
	)
	for name, wrap := range map[string]func(http.RoundTripper) http.RoundTripper{
		"plain":  func(base http.RoundTripper) http.RoundTripper { return base },
		"steady": func(base http.RoundTripper) http.RoundTripper { return steady.New(steady.Config{Base: base}) },
	} {
		wire := new(errorCounter)
		client := rawClient(t, server, func(base http.RoundTripper) http.RoundTripper {
			wire.next = base
			return wrap(wire)
		})
		wg.Go(func() {
			failed := renewBeside(t, client, doomed)
			t.Logf("%s: %d of %d renewals failed, beside %d doomed requests", name, failed, renewals, wire.errors.Load())
			if failed > 0 || wire.errors.Load() < 5 {
				missed.Store(true)
			}
		})
	}
	if wg.Wait(); missed.Load() {
		return errors.New("want every renewal to succeed, beside at least 5 doomed requests")
	}
	return nil
}

func TestLeasesAreRenewedBesideCallsThatFail(t *testing.T) {
	server := program.StartKube(t)
	admin := rawClient(t, server, nil)
	apply(t, postJSON(admin, leasesPath, `{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"name":"leader"}}`))

	t.Run("a metrics API that answers 503", func(t *testing.T) {
		apply(t, postJSON(admin, "/apis/apiregistration.k8s.io/v1/apiservices", `{
			"apiVersion":"apiregistration.k8s.io/v1","kind":"APIService","metadata":{"name":"v1beta1.metrics.k8s.io"},
			"spec":{"group":"metrics.k8s.io","version":"v1beta1","groupPriorityMinimum":100,"versionPriority":100,
				"service":{"namespace":"kube-system","name":"never-created"}}}`))
		poll := func(client rest.Interface) *rest.Request {
			return client.Get().AbsPath("/apis/metrics.k8s.io/v1beta1/nodes")
		}
		awaitAnswer(t, poll(admin), apierrors.IsServiceUnavailable)
		realtime.Check(t, func() error { return compareRenewals(t, server, poll) })
	})

	t.Run("evictions that a disruption budget answers with 429", func(t *testing.T) {
		// No kubelet or controller runs, so the test writes the status that they would.
		apply(t,
			postJSON(admin, podsPath, `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"web","labels":{"app":"web"}},
				"spec":{"containers":[{"name":"web","image":"web"}]}}`),
			mergePatch(admin, podsPath+"/web/status", `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`),
			postJSON(admin, budgetPath, `{"apiVersion":"policy/v1","kind":"PodDisruptionBudget","metadata":{"name":"web"},
				"spec":{"minAvailable":1,"selector":{"matchLabels":{"app":"web"}}}}`),
			mergePatch(admin, budgetPath+"/web/status",
				`{"status":{"observedGeneration":1,"disruptionsAllowed":0,"currentHealthy":1,"desiredHealthy":1,"expectedPods":1}}`),
		)
		evict := func(client rest.Interface) *rest.Request {
			return postJSON(client, podsPath+"/web/eviction", `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"web"}}`)
		}
		awaitAnswer(t, evict(admin), func(err error) bool {
			_, statesWait := apierrors.SuggestsClientDelay(err)
			return apierrors.IsTooManyRequests(err) && !statesWait
		})
		realtime.Check(t, func() error { return compareRenewals(t, server, evict) })
	})
}
