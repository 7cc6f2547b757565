package recipes

import (
	"context"
	"net/http"
	"testing"

	"github.com/Khan/genqlient/graphql"
	server "github.com/graph-gophers/graphql-go"
	"github.com/graph-gophers/graphql-go/relay"
)

type shop struct{}

func (*shop) Double(args struct{ N int32 }) int32 { return 2 * args.N }
func (*shop) Pay() bool                           { return true }

var shopAPI = &relay.Handler{Schema: server.MustParseSchema(
	`type Query { double(n: Int!): Int! } type Mutation { pay: Boolean! }`, new(shop))}

var genqlient = subject{
	name: "genqlient", page: "graphql", server: "graphql-go", recipe: "GraphQL",
	refuse: answer(http.StatusTooManyRequests, `{"errors": [{"message": "slow down"}]}`),
	start:  model(shopAPI),
	client: func(_ *testing.T, s site, v variant) call {
		client := graphql.NewClient(s.url()+"/graphql", s.plainClient())
		if v.steady {
			client = GraphQL(s.url()+"/graphql", s.tls())
		}
		return func(ctx context.Context, n int) error {
			var data struct{ Double int }
			query := &graphql.Request{OpName: "Double", Query: `query Double($n: Int!) { double(n: $n) }`, Variables: map[string]int{"n": n}}
			if err := client.MakeRequest(ctx, query, &graphql.Response{Data: &data}); err != nil {
				return err
			}
			return expect(data.Double, 2*n)
		}
	},
}
