package resume

import (
	"net/http"
	"strings"
)

// signsRange reports whether a signature on req covers Range or If-Range. Most list the headers that
// they cover, and others may be added. A server answers a scheme that is not known here with an error,
// which ends the download as well.
func signsRange(req *http.Request) bool {
	for _, name := range [...]string{"Authorization", "Signature", "Signature-Input"} {
		for _, value := range req.Header[name] {
			// Azure Storage's Shared Key covers Range even when there is none.
			if strings.HasPrefix(value, "SharedKey ") || namesRange(value) {
				return true
			}
		}
	}
	for name, values := range req.URL.Query() {
		if strings.HasSuffix(strings.ToLower(name), "signedheaders") && namesRange(strings.Join(values, ";")) {
			return true
		}
	}
	return false
}

func namesRange(list string) bool {
	isSeparator := func(r rune) bool { return strings.ContainsRune(` ;,="()`, r) }
	for name := range strings.FieldsFuncSeq(list, isSeparator) {
		if strings.EqualFold(name, "range") || strings.EqualFold(name, "if-range") {
			return true
		}
	}
	return false
}
