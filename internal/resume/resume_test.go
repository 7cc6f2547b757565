package resume

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func ranged(contentRange string) *http.Response {
	return &http.Response{ContentLength: -1, Header: http.Header{"Content-Range": {contentRange}}}
}

func TestContentRange(t *testing.T) {
	for text, want := range map[string]span{
		"bytes 0-499/1234": {0, 500, 1234}, "bytes 7-7/*": {7, 8, unknown},
		"": {}, "bytes */10": {}, "bytes 5-4/10": {}, "bytes 0-10/10": {}, "bytes -1-5/10": {}, "bytes +1-5/10": {},
		"items 0-4/10": {}, "bytes 0-4": {}, "bytes 0-9223372036854775807/*": {},
	} {
		if got, ok := spanOf(ranged(text)); ok != (want != span{}) || ok && got != want {
			t.Errorf("%q: got %v, %v", text, got, ok)
		}
	}
}

func FuzzContentRange(f *testing.F) {
	f.Add("bytes 0-499/1234")
	f.Fuzz(func(t *testing.T, text string) {
		if s, ok := spanOf(ranged(text)); ok && (s.start < 0 || s.end <= s.start || s.size != unknown && s.size < s.end) {
			t.Errorf("%q gave %v", text, s)
		}
	})
}

func TestPresignedURLs(t *testing.T) {
	for query, want := range map[string]bool{
		"X-Amz-SignedHeaders=host":             false,
		"X-Amz-SignedHeaders=host%3Brange":     true,
		"X-Goog-SignedHeaders=host%3Bif-range": true,
		"sort=range":                           false,
	} {
		if got := signsRange(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/object?"+query, nil)); got != want {
			t.Errorf("%s: got %v", query, got)
		}
	}
}
