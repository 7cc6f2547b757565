package reqbody

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestStandardBodyIsSentAsItIsAtNoCost(t *testing.T) {
	for _, body := range []io.Reader{bytes.NewReader([]byte("body")), bytes.NewBufferString("body"), strings.NewReader("body")} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://provider.test", body)
		if err != nil {
			t.Fatal(err)
		}
		var first *http.Request
		if allocs := testing.AllocsPerRun(10, func() { first = new(Replay).Start(req, 0) }); allocs != 0 || first != req {
			t.Errorf("%T: %v allocations, sent as it is: %v", body, allocs, first == req)
		}
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(body), nil }
		if first = new(Replay).Start(req, 0); first == req {
			t.Errorf("%T: a body that shares its reader with GetBody was not wrapped", body)
		}
	}
}
