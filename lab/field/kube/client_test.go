package kube

import (
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/steady/steady"
	"github.com/steady/steady/lab/field/internal/program"
)

var configMaps = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}

// restConfig has client-go's own rate limit off. Its transport is plain if wrap is nil.
func restConfig(server *program.Kube, token string, wrap func(http.RoundTripper) http.RoundTripper) *rest.Config {
	return &rest.Config{
		Host: server.URL, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: server.CA},
		QPS: -1, WrapTransport: wrap,
	}
}

func TestClientGoWritesAndReadsThroughAStack(t *testing.T) {
	server := program.StartKube(t)
	config := restConfig(server, program.KubeUserToken, func(base http.RoundTripper) http.RoundTripper {
		return steady.New(steady.Config{Base: base})
	})
	maps := dynamic.NewForConfigOrDie(config).Resource(configMaps).Namespace("kube-system")
	created, err := maps.Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"name": "settings"},
	}}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	got, err := maps.Get(t.Context(), "settings", metav1.GetOptions{})
	if err != nil || got.GetUID() != created.GetUID() {
		t.Errorf("got %v, %v", got, err)
	}
}
