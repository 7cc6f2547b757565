// Command chatbot keeps answering while its models fail and a tenant abuses it, and prints what it spent.
//
// With no set-up it plays an outage against a local provider, and then a rush of 200 tenants and a batch
// job on a pool of keys: product.go has the set-up for that. With CHATBOT_BASE_URL and CHATBOT_API_KEY in
// the environment it talks to that OpenAI-compatible service instead, and takes its questions from
// standard input, one a line.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/steady/steady/llm"
	"github.com/steady/steady/steadytest"
)

func main() {
	if err := run(context.Background(), os.Args[1:], os.Getenv, os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "chatbot:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, getenv func(string) string, in io.Reader, out io.Writer) error {
	flags, prices := flag.NewFlagSet("chatbot", flag.ExitOnError), priceList{}
	models := flags.String("models", "gpt-4.1,gpt-4.1-mini", "a real service's models, in the order to try them")
	flags.Func("price", "dollars for a million tokens of a real model, as `MODEL=INPUT/OUTPUT`; may be repeated", prices.add)
	span := flags.Duration("rush", 5*time.Second, "how long each rush on the local provider lasts, up to 10m; 0 for none")
	_ = flags.Parse(args) // it exits on an error
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if *span < 0 || *span > 10*time.Minute {
		return errors.New("-rush must be from 0 to 10m")
	}

	// The names are the example's own, so that a key exported for another program is never spent.
	baseURL, key := getenv("CHATBOT_BASE_URL"), getenv("CHATBOT_API_KEY")
	if baseURL == "" && key == "" {
		if err := playOutage(ctx, out); err != nil || *span == 0 {
			return err
		}
		return playRushes(ctx, *span, out)
	}
	if u, err := url.Parse(baseURL); err != nil || u.Scheme != "http" && u.Scheme != "https" || key == "" {
		return errors.New("set both CHATBOT_BASE_URL, to a URL such as https://api.openai.com/v1, and CHATBOT_API_KEY")
	}
	b, err := newBot(baseURL, key, strings.Split(*models, ","), prices)
	if err != nil {
		return err
	}
	return converse(ctx, b, in, out)
}

var localPrices = priceList{
	"large": {Input: llm.Dollars(2.50), Cached: llm.Dollars(1.25), Output: llm.Dollars(10)},
	"small": {Input: llm.Dollars(0.15), Cached: llm.Dollars(0.075), Output: llm.Dollars(0.60)},
}

func playOutage(ctx context.Context, out io.Writer) error {
	api := steadytest.NewProvider(steadytest.Config{})
	server := httptest.NewServer(api)
	defer server.Close()
	b, err := newBot(server.URL+"/v1", "local", []string{"large", "small"}, localPrices)
	if err != nil {
		return err
	}

	for _, scene := range []struct {
		title        string
		large, small steadytest.Fault
		question     string
	}{
		{"Both models are up.", steadytest.None, steadytest.None, "Are the red shoes in the sale?"},
		{"The large model goes down.", steadytest.Overloaded, steadytest.None, "Do they come in a 38?"},
		{"The small model goes down too.", steadytest.Overloaded, steadytest.Overloaded, "Can I have them by Friday?"},
		{"Both are back.", steadytest.None, steadytest.None, "Can I have them by Friday?"},
	} {
		api.SetOutage("large", scene.large)
		api.SetOutage("small", scene.small)
		fmt.Fprintf(out, "-- %s\nyou: %s\n", scene.title, scene.question)
		if err := b.answer(ctx, scene.question, out); err != nil {
			return err
		}
	}
	b.printCost(out)
	return nil
}

func converse(ctx context.Context, b *bot, in io.Reader, out io.Writer) error {
	defer b.printCost(out)
	fmt.Fprintln(out, "Ask one question a line. End the input (Ctrl-D) to see the cost.")
	questions := bufio.NewScanner(in)
	for questions.Scan() {
		if question := strings.TrimSpace(questions.Text()); question != "" {
			if err := b.answer(ctx, question, out); err != nil {
				return err
			}
		}
	}
	return questions.Err()
}

type priceList map[string]llm.Price

func (p priceList) add(text string) error {
	var input, output float64
	model, price, _ := strings.Cut(text, "=")
	if _, err := fmt.Sscanf(price+"\n", "%g/%g\n", &input, &output); err != nil {
		return errors.New("want MODEL=INPUT/OUTPUT, such as small=0.15/0.60")
	}
	p[model] = llm.Price{Input: llm.Dollars(input), Output: llm.Dollars(output)}
	return nil
}
