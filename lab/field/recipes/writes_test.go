package recipes

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"
	"github.com/Khan/genqlient/graphql"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/elastic/elastic-transport-go/v8/elastictransport"
	"github.com/elastic/go-elasticsearch/v9/esapi"
	"github.com/slack-go/slack"
	"google.golang.org/api/tasks/v1"
)

func TestNoRecipeMakesTheStackRepeatAWrite(t *testing.T) {
	ctx, with := context.Background(), variant{steady: true}
	writes := map[string]func(site){
		"GraphQL": func(s site) {
			mutation := &graphql.Request{OpName: "Pay", Query: `query Double { double(n: 1) } mutation Pay { pay }`}
			_ = GraphQL(s.url()+"/graphql", s.tls()).MakeRequest(ctx, mutation, new(graphql.Response))
		},
		"Connect": func(s site) {
			client := connect.NewClient[number, number](Connect(s.tls(), doubleProcedure), s.url()+"/shop.v1.ShopService/Pay")
			_, _ = client.CallUnary(ctx, connect.NewRequest(new(number)))
		},
		"DynamoDB": func(s site) {
			_, _ = dynamodb.NewFromConfig(awsConfig(s, with)).UpdateItem(ctx,
				&dynamodb.UpdateItemInput{TableName: aws.String("orders"), Key: map[string]types.AttributeValue{}})
		},
		"Elasticsearch": func(s site) {
			node, _ := url.Parse(s.url())
			client, err := elastictransport.NewClient(append(Elasticsearch(s.tls()), elastictransport.WithURLs(node))...)
			must(t, err)
			_, _ = esapi.IndexRequest{Index: "books", Body: strings.NewReader("{}")}.Do(ctx, client)
		},
		"Slack": func(s site) {
			_, _, _ = slackClient(s, with).PostMessageContext(ctx, "C1", slack.MsgOptionText("hello", false))
		},
		"Google": func(s site) { _, _ = googleClient(t, s, with).Tasks.Insert("list", new(tasks.Task)).Do() },
	}
	for name, write := range writes {
		for failure, handler := range map[string]http.Handler{"a 502": answer(502, ""), "a lost reply": cut(answer(200, "{}"), 0)} {
			var arrivals atomic.Int64
			write(siteOf(newFront(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				arrivals.Add(1)
				handler.ServeHTTP(w, r)
			}))))
			if arrivals.Load() != 1 {
				t.Errorf("%s, after %s: the write arrived %d times", name, failure, arrivals.Load())
			}
		}
	}
}
