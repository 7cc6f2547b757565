package recipes

import (
	"crypto/tls"
	"net/http"

	"github.com/slack-go/slack"

	"github.com/steady/steady"
	"github.com/steady/steady/reads"
	"github.com/steady/steady/transport"
)

// Slack returns an option for slack.New. A nil tlsConfig means Go's defaults.
func Slack(tlsConfig *tls.Config) slack.Option {
	base := transport.NewBase()
	base.TLSClientConfig = tlsConfig
	isRead := reads.Patterns("POST /api/conversations.history", "POST /api/users.info") // those that you call
	stack := steady.New(steady.Config{Base: base, Reads: []reads.Rule{isRead}})
	return slack.OptionHTTPClient(&http.Client{Transport: stack})
}
