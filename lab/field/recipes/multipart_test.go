package recipes

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/lab/field/internal/realtime"
)

// uploadSteps are the requests of a multipart upload, each known by its method and a parameter.
var uploadSteps = []uploadStep{
	{"create", http.MethodPost, "uploads"},
	{"part", http.MethodPut, "partNumber"},
	{"complete", http.MethodPost, "uploadId"},
}

type uploadStep struct{ name, method, parameter string }

// failOnce gives the step's first request to fault, and sets met.
func (s uploadStep) failOnce(next, fault http.Handler, met *atomic.Bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == s.method && r.URL.Query().Has(s.parameter) && met.CompareAndSwap(false, true) {
			fault.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func TestFigureMultipart(t *testing.T) {
	t.Parallel()
	realtime.Check(t, func() error { return failEachStep(t) })
}

func failEachStep(t *testing.T) (misses error) {
	server, checker := startS3(t)
	defer server.process.Kill()
	var mu sync.Mutex
	miss := func(format string, args ...any) {
		mu.Lock()
		defer mu.Unlock()
		misses = errors.Join(misses, fmt.Errorf(format, args...))
	}
	survivedSteps := func(v variant, fault http.Handler) (names []string) {
		for _, step := range uploadSteps {
			var met atomic.Bool
			upload := uploader(s3Client(siteOf(newFront(t, step.failOnce(server, fault, &met))), v), checker)
			if err := upload(t.Context(), multipartEvery); err == nil {
				names = append(names, step.name)
			}
			if !met.Load() {
				miss("%v: %s met no fault", v, step.name)
			}
		}
		return names
	}

	rows := [][]string{{"One fault", "Alone, retries off", "steady, retries off", "Alone, retries on", "steady, retries on"}}
	for _, fault := range []struct {
		name    string
		handler http.Handler
		// byStack are the steps that the stack must save with no help from the SDK.
		byStack []string
	}{
		{"503 `SlowDown`", slowDown, []string{"create", "part", "complete"}},
		{"400 `RequestTimeout`", requestTimeout, []string{"create", "part", "complete"}},
		{"500 `InternalError`", s3Error(http.StatusInternalServerError, "InternalError"), []string{"part"}},
		{"A lost reply", cut(server, 0), []string{"part"}},
	} {
		variants := s3Uploads.variants()
		survived := make([][]string, len(variants))
		var running sync.WaitGroup
		for i, v := range variants {
			running.Go(func() { survived[i] = survivedSteps(v, fault.handler) })
		}
		running.Wait()
		stackOnly, sdkOnly, both := survived[1], survived[2], survived[3]
		if !slices.Equal(stackOnly, fault.byStack) {
			miss("%s: the stack saved %v, want %v", fault.name, stackOnly, fault.byStack)
		}
		for _, step := range slices.Concat(stackOnly, sdkOnly) {
			if !slices.Contains(both, step) {
				miss("%s: the recipe lost the upload at %s", fault.name, step)
			}
		}
		row := []string{fault.name}
		for _, steps := range survived {
			cell := cmp.Or(strings.Join(steps, ", "), "None")
			if len(steps) == len(uploadSteps) {
				cell = fmt.Sprint("All ", len(steps))
			}
			row = append(row, cell)
		}
		rows = append(rows, row)
	}
	figure.Table(t, "multipart", rows)
	return misses
}
