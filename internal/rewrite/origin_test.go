package rewrite

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/steady/steady/transport"
)

func TestSameOrigin(t *testing.T) {
	home, _ := url.Parse("https://api.example/v1")
	for text, want := range map[string]bool{
		"https://API.example:443/v2": true,
		"http://api.example:443":     false,
		"https://api.example:8443":   false,
		"https://eu.api.example":     false,
	} {
		if other, _ := url.Parse(text); sameOrigin(home, other) != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}

func TestWithoutSecrets(t *testing.T) {
	const plain = "q=a%20b+c&author=x&keyword=y&page_token=2&max_tokens=3&sort_key=id&flag"
	for query, want := range map[string]string{
		"":                 "",
		plain:              plain,
		"k%65y=1&a=1":      "a=1",
		"a=1;token=2&b=1":  "b=1",
		"sig=kept&token=1": "sig=kept",
		"apiKey=1&client_secret=1&AWSAccessKeyId=1&X-Amz-Security-Token=1&X-Goog-Credential=1&subscription-key=1": "",
	} {
		if got := withoutSecrets(query, []string{"sig"}); got != want {
			t.Errorf("%s: got %s, want %s", query, got, want)
		}
	}
}

func FuzzRebase(f *testing.F) {
	f.Add("/v1/a%2Fb?key=1&q=2")
	f.Add("/v1//other.example/?api_key&access_token=1;x")
	f.Add("/v1/@other.example?apikey=%zz")
	home, _ := url.Parse("https://home.example/v1")
	away, _ := url.Parse("https://away.example")
	f.Fuzz(func(t *testing.T, reference string) {
		u, err := home.Parse(reference)
		if err != nil {
			return
		}
		path, within := PathWithin(home, u)
		if !within {
			return
		}
		moved, err := url.Parse(rebase(away, path, withoutSecrets(u.RawQuery, nil)).String())
		if err != nil || !sameOrigin(moved, away) || moved.EscapedPath() != path {
			t.Fatalf("%s became %v: %v", u, moved, err)
		}
		for place := range transport.Credentials(&http.Request{URL: moved}) {
			t.Errorf("%s kept its %s", u, place)
		}
	})
}
