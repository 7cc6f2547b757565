package idem_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

func newPaymentsClient(store idem.Store) *http.Client {
	dedupe := idem.NewDedupe(idem.DedupeConfig{
		Store:        store,
		TTL:          24 * time.Hour,
		RepeatWrites: true, // only because the provider honours keys
	})
	return &http.Client{Transport: steady.New(steady.Config{
		PerCall: []transport.Middleware{dedupe},
		Idem:    &idem.Config{}, // likewise
		Timeout: transport.TimeoutConfig{Total: time.Minute},
	})}
}

var errDeclined = errors.New("the card was declined")

// paymentsSDK is like a provider's SDK: it takes an http.Client, and turns failures into errors of its own.
type paymentsSDK struct {
	client *http.Client
	url    string
}

func (s paymentsSDK) Charge(ctx context.Context, order, card string) error {
	body := strings.NewReader(fmt.Sprintf(`{"order":%q}`, order))
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/orders?card="+card, body)
	if err != nil {
		return err
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		_, err = io.Copy(io.Discard, resp.Body)
		return err
	case http.StatusPaymentRequired:
		return errDeclined
	}
	return errors.New(resp.Status)
}

func pay(ctx context.Context, sdk paymentsSDK, order string, try int, card string) string {
	ctx = idem.WithOperation(ctx, fmt.Sprintf("%s/payment-%d", order, try))
	ctx, outcome := steady.TrackOutcome(ctx)
	err := sdk.Charge(ctx, order, card)
	switch {
	case err == nil:
		return "paid"
	case outcome().MayHaveRun:
		return "unknown"
	case errors.Is(err, errDeclined):
		return "declined"
	default:
		return "try later"
	}
}

// A payment is charged once, through a decline, a lost reply and a double click.
func Example_payments() {
	provider := steadytest.NewProvider(steadytest.Config{})
	provider.Script(steadytest.LostReply) // the first charge is made, and its reply is lost
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("card") == "expired" {
			w.WriteHeader(http.StatusPaymentRequired)
			return
		}
		provider.ServeHTTP(w, r)
	}))
	defer server.Close()
	ctx, sdk := context.Background(), paymentsSDK{newPaymentsClient(idem.NewMemoryStore(0)), server.URL}

	fmt.Println(pay(ctx, sdk, "1042", 1, "expired"))
	fmt.Println(pay(ctx, sdk, "1042", 2, "valid"))
	fmt.Println(pay(ctx, sdk, "1042", 2, "valid")) // a double click
	fmt.Println("charges:", provider.Ledger().Effects["1042"])
	// Output:
	// declined
	// paid
	// paid
	// charges: 1
}
