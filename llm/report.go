package llm

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
)

// Report is what was used and spent.
type Report struct {
	// Rows are in order of model, and then of tenant.
	Rows []Row `json:"rows"`
	// Total sums the rows. Its Cost is summed before any rounding.
	Total Row `json:"total"`
}

// Row is the attempts at one model for one tenant. Each retry, hedge and fallback is an attempt. A
// local refusal, a replayed answer and a last resort are not.
type Row struct {
	// Model is the name that was sent. It is empty for requests that could not be read.
	Model string `json:"model"`
	// Tenant is from [transport.WithTenant].
	Tenant string `json:"tenant"`

	// Requests counts attempts. Errors counts those that got no answer, a status of 400 or more, an
	// error in a stream, or a body that broke off. One that the caller cancelled is not an error.
	Requests int64 `json:"requests"`
	Errors   int64 `json:"errors"`

	// Input and Output are tokens, as the provider reported them. For every provider, Cached and
	// CacheWrite are parts of Input, and Reasoning is a part of Output.
	Input      int64 `json:"input"`
	Cached     int64 `json:"cached"`
	CacheWrite int64 `json:"cache_write"`
	Output     int64 `json:"output"`
	Reasoning  int64 `json:"reasoning"`

	// Cost is the price of the tokens that were reported, and of an estimate for each stream that ended
	// without its usage. Estimated is the part of Cost that those streams make up. Cost is the exact
	// bill only if Unknown is zero.
	Cost      Money `json:"cost_nano"`
	Estimated Money `json:"estimated_nano,omitempty"`
	// Unknown counts the attempts that may have cost more than Cost shows. Unpriced are those of them
	// whose model has no price, and Unmetered those whose endpoint, request or answer was not
	// understood. The usage of the rest never arrived in full.
	Unknown   int64 `json:"unknown"`
	Unpriced  int64 `json:"unpriced"`
	Unmetered int64 `json:"unmetered"`
}

// addCounts leaves money alone, which is summed exactly elsewhere.
func (r *Row) addCounts(more Row) {
	r.Requests += more.Requests
	r.Errors += more.Errors
	r.Input += more.Input
	r.Cached += more.Cached
	r.CacheWrite += more.CacheWrite
	r.Output += more.Output
	r.Reasoning += more.Reasoning
	r.Unknown += more.Unknown
	r.Unpriced += more.Unpriced
	r.Unmetered += more.Unmetered
}

// String is the report as a table. A cost that may be short ends in "+?".
func (r Report) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "model\ttenant\trequests\terrors\tinput\tcached\toutput\treasoning\tunknown\tcost")
	total := r.Total
	total.Model = "total"
	for _, row := range append(r.Rows[:len(r.Rows):len(r.Rows)], total) {
		cost := row.Cost.String()
		if row.Unknown > 0 {
			cost += "+?"
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%s\n", cell(row.Model), cell(row.Tenant),
			row.Requests, row.Errors, row.Input, row.Cached, row.Output, row.Reasoning, row.Unknown, cost)
	}
	_ = table.Flush() // a Builder takes every write
	return text.String()
}

func cell(name string) string {
	switch {
	case name == "":
		return "-"
	case strings.ContainsFunc(name, isUnprintable):
		return strconv.Quote(name)
	}
	return name
}
