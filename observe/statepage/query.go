package statepage

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/steady/steady/observe"
	"github.com/steady/steady/transport"
)

const (
	defaultLimit = 200
	maxLimit     = 10_000
)

type query struct {
	Layer, Text   string
	format        string
	limit, offset int
}

func parseQuery(values url.Values) (query, error) {
	q := query{Layer: values.Get("layer"), Text: values.Get("q"), format: values.Get("format")}
	var badFormat, badLimit, badOffset error
	if q.format != "" && q.format != "html" && q.format != "json" {
		badFormat = errors.New("format must be html or json")
	}
	q.limit, badLimit = number(values, "limit", defaultLimit, 1, maxLimit)
	q.offset, badOffset = number(values, "offset", 0, 0, math.MaxInt32)
	return q, errors.Join(badFormat, badLimit, badOffset)
}

func number(values url.Values, name string, preset, low, high int) (int, error) {
	if values.Get(name) == "" {
		return preset, nil
	}
	n, err := strconv.Atoi(values.Get(name))
	if err != nil || n < low || n > high {
		return 0, fmt.Errorf("%s must be a whole number from %d to %d", name, low, high)
	}
	return n, nil
}

func (q query) matches(s *transport.State) bool {
	return (q.Layer == "" || s.Layer == q.Layer) && (strings.Contains(s.Key, q.Text) || strings.Contains(s.Host, q.Text))
}

func (q query) matchesCall(t *observe.Timeline) bool {
	inLayer := q.Layer == "" || slices.ContainsFunc(t.Parts, func(p observe.Part) bool { return p.Layer == q.Layer })
	return inLayer && (strings.Contains(t.ID, q.Text) || strings.Contains(t.Host, q.Text) || strings.Contains(t.Tenant, q.Text))
}

// link is relative, so that the page works under any prefix.
func (q query) link(format string, offset int) string {
	return "?" + url.Values{
		"layer": {q.Layer}, "q": {q.Text}, "format": {format}, "limit": {strconv.Itoa(q.limit)}, "offset": {strconv.Itoa(offset)},
	}.Encode()
}
