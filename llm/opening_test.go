package llm_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/transport"
)

const (
	created   = "data: {\"type\":\"response.created\",\"response\":{}}\n\n"
	throttled = "data: {\"type\":\"response.failed\",\"response\":{\"error\":{\"code\":\"rate_limit_exceeded\"}}}\n\n"
)

func TestAFailureBeforeAnyOutputReachesTheNextModel(t *testing.T) {
	long := strings.Repeat("word", 50_000)
	echo := strings.Replace(created, "{}", `{"instructions":"`+long+`"}`, 1)
	for name, tc := range map[string]struct {
		path, body string
		step       testkit.Step
	}{
		"Responses":            {"/v1/responses", helloStream, streaming(part{text: created}, part{pause: 20 * time.Second, text: throttled})},
		"a long preamble":      {"/v1/responses", `{"model":"a","stream":true,"instructions":"` + long + `"}`, streaming(part{text: echo + echo + throttled})},
		"an error in a 200":    {"/v1/chat/completions", hello, testkit.Answer(http.StatusOK, `{"error":{"code":502,"message":"Provider returned error"}}`)},
		"an error in a choice": {"/v1/chat/completions", hello, testkit.Answer(http.StatusOK, `{"choices":[{"finish_reason":"error","error":{"code":502}}]}`)},
		"after keep-alives": {"/v1/chat/completions", hello, func(req *http.Request) (*http.Response, error) {
			resp, err := streaming(part{text: " \n"}, part{pause: time.Minute, text: `{"error":{"code":429}}`})(req)
			resp.Header.Set("Content-Type", "application/json")
			return resp, err
		}},
		"Groq's 498": {"/v1/chat/completions", hello, testkit.Answer(498, `{"error":{"code":"capacity_exceeded"}}`)},
		"Groq's 413": {"/v1/chat/completions", hello, testkit.Answer(http.StatusRequestEntityTooLarge,
			`{"error":{"message":"Request too large for model a","type":"tokens","code":"rate_limit_exceeded"}}`)},
	} {
		synctest.Test(t, func(t *testing.T) {
			stack, script := scripted(llm.Config{Stack: noRetries, Models: []string{"a", "b"}}, tc.step, used(1, 1))
			if got := post(t.Context(), stack, host+tc.path, tc.body); got.Body != usage(1, 1) || modelsTried(script) != "a b" {
				t.Errorf("%s: got %d %.80q, %v from %q", name, got.Status, got.Body, got.Err, modelsTried(script))
			}
		})
	}
}

// A 429 is proof that nothing was done, and a response that has been created is proof of the opposite.
func TestACallWithSideEffectsIsNotSentAgainOnceItsStreamHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack, script := scripted(llm.Config{Models: []string{"a", "b"}}, streaming(part{text: created + throttled}))
		post(t.Context(), stack, host+"/v1/responses", `{"model":"a","stream":true,"conversation":"c"}`).Want(t, http.StatusOK, created+throttled)
		if script.Sent() != 1 {
			t.Errorf("sent %d times", script.Sent())
		}
	})
}

func TestAWholeAnswerThatIsNoPassingFailureIsHandedOver(t *testing.T) {
	for _, body := range []string{`{"error":{"code":400}}`, `{"error":"no such model"}`, `{"choices":[],"error":null}`, "", "<p>"} {
		stack, _ := scripted(llm.Config{}, testkit.Answer(http.StatusOK, body), used(1, 1))
		post(t.Context(), stack, chatURL, hello).Want(t, http.StatusOK, body)
	}
}

func TestAModelThatCutsEveryStreamGivesWayToTheNext(t *testing.T) {
	for _, end := range []part{{text: overload}, {err: io.ErrUnexpectedEOF}} {
		synctest.Test(t, func(t *testing.T) {
			stack, _ := scripted(llm.Config{Models: []string{"a", "b"}}, func(req *http.Request) (*http.Response, error) {
				if transport.Scope(req.Context()) == "a" {
					return streaming(part{text: word}, part{pause: 10 * time.Millisecond}, end)(req)
				}
				return streaming(part{text: word + lastWords})(req)
			})
			whole := 0
			for range 100 {
				if post(t.Context(), stack, chatURL, helloStream).Body == word+lastWords {
					whole++
				}
			}
			if whole < 75 {
				t.Errorf("%d of 100 streams were whole", whole)
			}
		})
	}
}

func TestWhichEndsOfAStreamAreTheServersFault(t *testing.T) {
	const claudeWord = "data: {\"type\":\"content_block_delta\",\"delta\":{\"text\":\"Hi\"}}\n\n"
	for name, tc := range map[string]struct {
		url    string
		parts  []part
		failed bool
	}{
		"whole":                 {chatURL, []part{{text: word + lastWords}}, false},
		"an overload":           {chatURL, []part{{text: word}, {text: overload}}, true},
		"cut":                   {chatURL, []part{{text: word}, {err: io.ErrUnexpectedEOF}}, true},
		"cut after its end":     {chatURL, []part{{text: word + lastWords}, {err: io.ErrUnexpectedEOF}}, false},
		"ended neatly but soon": {messagesURL, []part{{text: claudeWord}}, true},
		"a quota":               {chatURL, []part{{text: word}, {text: throttled}}, false},
		"the caller's deadline": {chatURL, []part{{text: word}, {pause: time.Hour}}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			verdicts := make(chan bool, 2)
			watch := transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
				return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
					resp, err := next.RoundTrip(req)
					layer.StreamOf(resp).OnEnd(func(failed bool) { verdicts <- failed })
					return resp, err
				})
			})
			stack, _ := scripted(llm.Config{Stack: steady.Config{ExtraLimiters: []transport.Middleware{watch}}}, streaming(tc.parts...))
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			post(ctx, stack, tc.url, helloStream)
			if failed := <-verdicts; failed != tc.failed {
				t.Errorf("%s: failed is %v", name, failed)
			}
		})
	}
}
