package statepage_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/steady/steady"
	"github.com/steady/steady/observe/statepage"
)

func ExampleHandler() {
	stack := steady.New(steady.Config{})
	admin := http.NewServeMux() // the one that serves pprof
	admin.Handle("/debug/steady", statepage.Handler(stack))

	w := httptest.NewRecorder()
	admin.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/debug/steady?format=json", nil))
	fmt.Print(w.Body)
	// Output: {"layers":[],"matched":0,"states":[]}
}
