package layer

import "net/http"

// The fallback layer names the source of a response in TargetHeader, as LastResort if no server sent it.
const (
	TargetHeader = "Steady-Target"
	LastResort   = "last-resort"
)

// IsLastResort reports whether resp was made up during an outage, and so must not outlast it.
func IsLastResort(resp *http.Response) bool { return resp.Header.Get(TargetHeader) == LastResort }
