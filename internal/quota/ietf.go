package quota

import (
	"cmp"
	"net/http"
	"strings"
	"time"
)

const (
	ietfHeader   = "Ratelimit"
	policyHeader = "Ratelimit-Policy"
)

// appendIETF reads the RateLimit field until dst holds most readings.
//
//	limit=100, remaining=50, reset=5     draft 07
//	"default";r=50;t=30                  drafts 08 to 11
//	"default";a=50;w=30                  draft 12
func appendIETF(dst []Reading, h http.Header, most int) []Reading {
	left := 2 * MaxReadings // each item starts a search of the policies
	for _, line := range h[ietfHeader] {
		if r, ok := readDictionary(line, h); ok && len(dst) < most {
			dst = append(dst, r)
			continue
		}
		for ; line != "" && len(dst) < most && left > 0; left-- {
			var item string
			item, line = cut(line, ',')
			if r, ok := readItem(item, h); ok {
				dst = append(dst, r)
			}
		}
	}
	return dst
}

func readDictionary(line string, h http.Header) (Reading, bool) {
	remaining, ok := Decimal(param(line, ',', "remaining"))
	if !ok {
		return Reading{}, false
	}
	r := Reading{Name: "ratelimit", Remaining: remaining}
	r.Limit, _ = Decimal(param(line, ',', "limit"))
	r.Period = periodOf(r.Limit, h[policyHeader]...)
	r.setReset(param(line, ',', "reset"), h)
	return r.Sound()
}

func readItem(item string, h http.Header) (Reading, bool) {
	name, params := cut(item, ';')
	remaining, ok := Decimal(cmp.Or(param(params, ';', "r"), param(params, ';', "a")))
	if !ok {
		return Reading{}, false
	}
	r := Reading{Name: strings.Trim(name, `"`), Remaining: remaining}
	r.setReset(cmp.Or(param(params, ';', "t"), param(params, ';', "w")), h)

	policy := findPolicy(h[policyHeader], func(id string) bool { return id == name })
	r.Limit, _ = Decimal(param(policy, ';', "q"))
	r.Period = seconds(param(policy, ';', "w"))
	switch strings.Trim(param(policy, ';', "qu"), `"`) {
	case "", "requests":
	case "concurrent-requests":
		return Reading{}, false // it comes back when calls end, not with time
	default:
		r.Unit = Other
	}
	if cost, _ := Decimal(param(params, ';', "c")); cost > 1 {
		r.Unit = Other
	}
	return r.Sound()
}

// periodOf finds the window of limit among policies such as "100;w=10, 5000;w=3600".
func periodOf(limit float64, policies ...string) time.Duration {
	return seconds(param(findPolicy(policies, func(id string) bool {
		count, ok := Decimal(id)
		return ok && count == limit
	}), ';', "w"))
}

// findPolicy returns the parameters of the first policy that matches.
func findPolicy(lines []string, matches func(id string) bool) string {
	for _, line := range lines {
		for line != "" {
			var policy string
			policy, line = cut(line, ',')
			if id, params := cut(policy, ';'); matches(id) {
				return params
			}
		}
	}
	return ""
}

func seconds(text string) time.Duration {
	count, _ := Decimal(text)
	return Duration(count, time.Second)
}

// param returns the value of key in a list of key=value, or "".
func param(list string, separator byte, key string) string {
	for list != "" {
		var pair string
		pair, list = cut(list, separator)
		if name, value, _ := strings.Cut(pair, "="); name == key {
			return value
		}
	}
	return ""
}

// cut splits text at the first separator outside quotes, and trims the first part.
func cut(text string, separator byte) (before, after string) {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quoted:
			i++
		case c == '"':
			quoted = !quoted
		case c == separator && !quoted:
			return strings.TrimSpace(text[:i]), text[i+1:]
		}
	}
	return strings.TrimSpace(text), ""
}
