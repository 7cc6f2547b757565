package steadytest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// These are the tests of docs/guides/testing.md.

// newClient and placeOrder are the code under test. In production, base is nil.
func newClient(base http.RoundTripper) *http.Client {
	return &http.Client{Transport: steady.New(steady.Config{Base: base, Idem: &idem.Config{}})}
}

func placeOrder(ctx context.Context, client *http.Client, id string) error {
	body := strings.NewReader(fmt.Sprintf(`{"order":%q}`, id))
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://shop.test/orders", body)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	return nil
}

func TestALostReplyPlacesOneOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop := steadytest.NewProvider(steadytest.Config{})
		client := newClient(steadytest.InMemory(t, shop))

		shop.Script(steadytest.LostReply) // the next request does its work, and then the connection drops
		if err := placeOrder(t.Context(), client, "A-17"); err != nil {
			t.Fatal(err)
		}
		if ledger := shop.Ledger(); ledger.Requests != 2 || ledger.Effects["A-17"] != 1 {
			t.Errorf("want two requests and one order: %+v", ledger)
		}
	})
}

func TestASpikeWaitsForTheQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop := steadytest.NewProvider(steadytest.Config{Rate: 10, Latency: 50 * time.Millisecond})
		client := newClient(steadytest.InMemory(t, shop))

		var callers sync.WaitGroup
		for i := range 100 {
			callers.Go(func() {
				if err := placeOrder(t.Context(), client, fmt.Sprint("order-", i)); err != nil {
					t.Error(err)
				}
			})
			time.Sleep(20 * time.Millisecond) // 50 orders a second
		}
		callers.Wait()
		if ledger := shop.Ledger(); len(ledger.Effects) != 100 || ledger.Throttled > 5 {
			t.Errorf("%d orders and %d 429s", len(ledger.Effects), ledger.Throttled)
		}
	})
}

func TestAnotherModelAnswersInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := steadytest.NewProvider(steadytest.Config{})
		api.SetOutage("large", steadytest.Overloaded)
		client := &http.Client{Transport: llm.New(llm.Config{
			Stack:  steady.Config{Base: steadytest.InMemory(t, api)},
			Models: []string{"large", "small"},
		})}

		resp, err := client.Post("https://models.test/v1/chat/completions", "application/json", strings.NewReader(`{"model":"large"}`))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		if body, _ := io.ReadAll(resp.Body); !strings.Contains(string(body), steadytest.Answer("small")) {
			t.Errorf("got %s", body)
		}
	})
}

func TestAReadIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mux := http.NewServeMux()
		mux.HandleFunc("GET /stock/{item}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "12") })
		api := steadytest.NewProvider(steadytest.Config{Handler: mux, Rate: 5})
		api.Script(steadytest.Unavailable, steadytest.ServerError)

		resp, err := newClient(steadytest.InMemory(t, api)).Get("https://warehouse.test/stock/shoes")
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK || api.Ledger().Requests != 3 {
			t.Errorf("%s after %d requests", resp.Status, api.Ledger().Requests)
		}
	})
}

func ExampleInject() {
	server := httptest.NewServer(steadytest.NewProvider(steadytest.Config{}))
	defer server.Close()

	faults := steadytest.Inject(steadytest.Throttle, steadytest.LostReply)
	client := newClient(faults.Wrap(transport.NewBase()))

	resp, err := client.Post(server.URL+"/orders", "application/json", strings.NewReader(`{"order":"A-17"}`))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "replayed:", resp.Header.Get("Idempotent-Replayed"))
	// Output: 200 OK replayed: true
}

func TestMyStore(t *testing.T) {
	steadytest.TestDedupeStore(t, func(*testing.T) idem.Store { return idem.NewMemoryStore(0) })
}
