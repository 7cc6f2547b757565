package recipes

import (
	"context"
	"net/http"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const doubleProcedure = "/shop.v1.ShopService/Double"

type number = wrapperspb.Int64Value

var doubler = connect.NewUnaryHandler(doubleProcedure, func(_ context.Context, req *connect.Request[number]) (*connect.Response[number], error) {
	return connect.NewResponse(wrapperspb.Int64(2 * req.Msg.GetValue())), nil
})

var connectGo = subject{
	name: "connect-go", page: "connect", server: "connect-go", recipe: "Connect",
	refuse: answer(http.StatusTooManyRequests, `{"code": "resource_exhausted", "message": "over quota"}`),
	start:  model(doubler),
	client: func(_ *testing.T, s site, v variant) call {
		var httpClient connect.HTTPClient = s.plainClient()
		if v.steady {
			httpClient = Connect(s.tls(), doubleProcedure)
		}
		client := connect.NewClient[number, number](httpClient, s.url()+doubleProcedure)
		return func(ctx context.Context, n int) error {
			resp, err := client.CallUnary(ctx, connect.NewRequest(wrapperspb.Int64(int64(n))))
			if err != nil {
				return err
			}
			return expect(resp.Msg.GetValue(), int64(2*n))
		}
	},
}
