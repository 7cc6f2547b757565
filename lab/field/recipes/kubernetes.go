package recipes

import (
	"time"

	"k8s.io/client-go/rest"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
)

// Kubernetes puts one stack under every client that is made from config.
func Kubernetes(config *rest.Config) {
	stack := steady.New(steady.Config{Breaker: breaker.Config{HoldFor: time.Minute}}) // outlasts a restart
	config.Wrap(stack.Wrap)
}
