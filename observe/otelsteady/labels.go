package otelsteady

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/transport"
)

// other is the semantic conventions' word for a value outside the known set.
const other = "_OTHER"

// maxNames bounds the names of layers, reasons and states, of which a user's own layer may make any number.
const maxNames = 128

// series is the labels of one measurement. Those left empty are omitted.
type series struct {
	host, scope, target, layer, reason, breaker string
	method, errorType, outcome                  string // bounded by the functions that make them
	status, defaultPort                         int
}

// labels is a series in the forms that instruments take, built once so that recording allocates nothing.
type labels struct {
	add     []metric.AddOption
	record  []metric.RecordOption
	observe []metric.ObserveOption
}

// labeller turns series into labels. The first values to be seen keep their names for good, because an exporter
// never forgets a series either. Later ones become "_OTHER".
type labeller struct {
	stack string

	mu                            sync.RWMutex
	hosts, scopes, targets, names valueSet
	known                         map[series]*labels
}

func newLabeller(stack string, maxKeys int) *labeller {
	return &labeller{
		stack: stack, known: map[series]*labels{},
		hosts: newValueSet(maxKeys), scopes: newValueSet(maxKeys), targets: newValueSet(maxKeys), names: newValueSet(maxNames),
	}
}

func (l *labeller) of(s series) *labels {
	l.mu.RLock()
	found := l.known[s]
	l.mu.RUnlock()
	if found != nil {
		return found
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if s.host = l.hosts.intern(strings.ToLower(s.host)); s.host == other {
		s.scope = "" // so that unlabelled hosts do not use up the scopes
	}
	s.scope, s.target = l.scopes.intern(s.scope), l.targets.intern(s.target)
	s.layer, s.reason, s.breaker = l.names.intern(s.layer), l.names.intern(s.reason), l.names.intern(s.breaker)
	if l.known[s] == nil {
		set := metric.WithAttributes(append(s.attributes(), texts(attribute.String("steady.stack", l.stack))...)...)
		l.known[s] = &labels{[]metric.AddOption{set}, []metric.RecordOption{set}, []metric.ObserveOption{set}}
	}
	return l.known[s]
}

func (s series) attributes() []attribute.KeyValue {
	server := url.URL{Host: s.host}
	attributes := texts(
		attribute.String("server.address", server.Hostname()),
		attribute.String("http.request.method", s.method),
		attribute.String("error.type", s.errorType),
		attribute.String("steady.scope", s.scope),
		attribute.String("steady.target", s.target),
		attribute.String("steady.layer", s.layer),
		attribute.String("steady.reason", s.reason),
		attribute.String("steady.breaker.state", s.breaker),
		attribute.String("steady.outcome", s.outcome),
	)
	if port, err := strconv.Atoi(server.Port()); err == nil {
		attributes = append(attributes, attribute.Int("server.port", port))
	} else if s.defaultPort != 0 {
		attributes = append(attributes, attribute.Int("server.port", s.defaultPort))
	}
	if s.status != 0 {
		attributes = append(attributes, attribute.Int("http.response.status_code", s.status))
	}
	return attributes
}

// texts drops the attributes that are empty.
func texts(attributes ...attribute.KeyValue) []attribute.KeyValue {
	return slices.DeleteFunc(attributes, func(a attribute.KeyValue) bool { return a.Value.AsString() == "" })
}

// clean makes text short and valid. One invalid byte would make an exporter fail the whole batch.
func clean(text string) string { return keyed.Shorten(strings.ToValidUTF8(text, "\uFFFD")) }

// valueSet is the bounded set of values that one label has taken.
type valueSet struct {
	max    int
	values map[string]string
}

func newValueSet(limit int) valueSet { return valueSet{limit, map[string]string{}} }

// intern returns the set's copy of value, or other if the set is full. It copies because a host is a slice of
// its URL, which must not be kept.
func (v valueSet) intern(value string) string {
	if value == "" {
		return ""
	}
	value = clean(value)
	if own, ok := v.values[value]; ok {
		return own
	}
	if len(v.values) == v.max {
		return other
	}
	value = strings.Clone(value)
	v.values[value] = value
	return value
}

var knownMethods = []string{
	http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
	http.MethodHead, http.MethodOptions, http.MethodConnect, http.MethodTrace, "QUERY",
}

func methodLabel(method string) string {
	if i := slices.Index(knownMethods, method); i >= 0 {
		return knownMethods[i]
	}
	return other
}

// statusLabel omits a status outside the range of HTTP, which net/http would pass on.
func statusLabel(status int) int {
	if status < 100 || status > 599 {
		return 0
	}
	return status
}

// errorType is the class of an error, or the status of a failed response, or "".
func errorType(e *transport.Event) string {
	switch {
	case e.Err != nil:
		return observe.Classify(e.Err)
	case e.Status < http.StatusBadRequest:
		return ""
	case statusLabel(e.Status) == 0:
		return other
	}
	return strconv.Itoa(e.Status)
}
