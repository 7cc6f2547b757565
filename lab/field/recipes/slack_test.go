package recipes

import (
	"context"
	"net/http"
	"testing"

	"github.com/slack-go/slack"
)

func slackClient(s site, v variant) *slack.Client {
	options := []slack.Option{slack.OptionHTTPClient(s.plainClient()), slack.OptionAPIURL(s.url() + "/api/")}
	if v.steady {
		options[0] = Slack(s.tls())
	}
	if v.ownRetries {
		options = append(options, slack.OptionRetry(3))
	}
	return slack.New(dummyKey, options...)
}

var slackGo = subject{
	name: "slack-go", page: "slack", server: "Model", recipe: "Slack", hasRetries: true,
	refuse: answer(http.StatusTooManyRequests, `{"ok": false, "error": "ratelimited"}`, "Retry-After", "1"),
	start:  model(answer(http.StatusOK, `{"ok": true, "messages": [{"text": "hello"}]}`)),
	client: func(_ *testing.T, s site, v variant) call {
		client := slackClient(s, v)
		return func(ctx context.Context, _ int) error {
			history, err := client.GetConversationHistoryContext(ctx, &slack.GetConversationHistoryParameters{ChannelID: "C1"})
			if err != nil {
				return err
			}
			return expect(len(history.Messages), 1)
		}
	},
}
