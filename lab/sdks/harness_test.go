package sdks_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stripe/stripe-go/v85"

	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

const testKey = "sk_test_for_the_local_server"

var sdkSetting = regexp.MustCompile(`^(OPENAI|AWS|AZURE|ANTHROPIC|GOOGLE|GEMINI|STRIPE|GITHUB)_[^=]*`)

// TestMain hides the developer's own keys, base URLs and extra headers from the SDKs.
func TestMain(m *testing.M) {
	for _, setting := range os.Environ() {
		if name := sdkSetting.FindString(setting); name != "" {
			_ = os.Unsetenv(name)
		}
	}
	stripe.DefaultLeveledLogger = &stripe.LeveledLogger{Level: stripe.LevelNull}
	m.Run()
}

// site is a server on loopback, and a base transport that can reach nothing else.
type site struct {
	url  string
	base *http.Transport
}

func serve(t *testing.T, handler http.Handler) site {
	return serveUnchecked(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for place, value := range transport.Credentials(r) {
			if strings.TrimPrefix(value, "Bearer ") != testKey {
				t.Errorf("%s holds a credential that is not the test's", place)
			}
		}
		handler.ServeHTTP(w, r)
	}))
}

// serveUnchecked is for a handler that checks credentials itself.
func serveUnchecked(t *testing.T, handler http.Handler) site {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)

	base := transport.NewBase()
	dial := base.DialContext
	base.Proxy, base.DialContext = nil, func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != server.Listener.Addr().String() {
			return nil, fmt.Errorf("%s is not the test's server", address)
		}
		return dial(ctx, network, address)
	}
	t.Cleanup(base.CloseIdleConnections)
	return site{server.URL, base}
}

func serveProvider(t *testing.T, cfg steadytest.Config) (*steadytest.Provider, site) {
	api := steadytest.NewProvider(cfg)
	return api, serve(t, api)
}
