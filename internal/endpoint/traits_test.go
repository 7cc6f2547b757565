package endpoint

import (
	"cmp"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/steady/steady/transport"
)

type call struct {
	method, target, tenant, token string
	body                          io.Reader
}

func (c call) request(t *testing.T) *http.Request {
	t.Helper()
	ctx := transport.WithTenant(t.Context(), c.tenant)
	req, err := http.NewRequestWithContext(ctx, c.method, "http://provider.test"+cmp.Or(c.target, "/v1/items/17"), c.body)
	if err != nil {
		t.Fatal(err)
	}
	req.Header.Set("Authorization", c.token)
	return req
}

func TestTheKindsInWhichTwoCallsDiffer(t *testing.T) {
	sized := func(n int) call { return call{body: strings.NewReader(strings.Repeat("x", n))} }
	for name, c := range map[string]struct {
		a, b call
		want []Kind
	}{
		"nothing":          {call{}, call{method: "GET"}, nil},
		"the method":       {call{}, call{method: "PUT"}, []Kind{Method, Route, Caller, Target}},
		"an id":            {call{}, call{target: "/v1/items/18"}, []Kind{Segment + 2, Target}},
		"a word":           {call{}, call{target: "/v1/users/17"}, []Kind{Segment + 1, Route, Caller, Target}},
		"the query":        {call{}, call{target: "/v1/items/17?page=2"}, []Kind{Target}},
		"a deep id":        {call{target: "/a/b/c/d/e/f/g/1"}, call{target: "/a/b/c/d/e/f/g/2"}, []Kind{Route - 1, Target}},
		"the tenant":       {call{}, call{tenant: "b"}, []Kind{Tenant, Caller}},
		"the credential":   {call{}, call{token: "Bearer b"}, []Kind{Credential, Caller}},
		"a similar size":   {sized(600), sized(1000), nil},
		"twice the size":   {sized(600), sized(1200), []Kind{Size}},
		"an unknown size":  {call{}, call{body: io.MultiReader()}, []Kind{Size}},
		"a trailing slash": {call{}, call{target: "/v1/items/17/"}, []Kind{Target}},
	} {
		a, b := TraitsOf(c.a.request(t)), TraitsOf(c.b.request(t))
		var got []Kind
		for kind := range Kinds {
			if a[kind].Kind() != kind {
				t.Errorf("%s: trait %d says that its kind is %d", name, kind, a[kind].Kind())
			}
			if a[kind] != b[kind] {
				got = append(got, kind)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: they differ in %v, want %v", name, got, c.want)
		}
	}
}

func TestTraitsAllocateNothing(t *testing.T) {
	req := call{tenant: "a", token: "Bearer a"}.request(t)
	if n := testing.AllocsPerRun(100, func() { TraitsOf(req) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
