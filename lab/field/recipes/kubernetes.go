package recipes

import (
	"k8s.io/client-go/rest"

	"github.com/steady/steady"
)

// Kubernetes puts one stack under every client that is made from config.
func Kubernetes(config *rest.Config) {
	config.Wrap(steady.New(steady.Config{}).Wrap)
}
