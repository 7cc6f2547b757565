package reroute

import (
	"net"
	"slices"
	"time"
)

// maxAddresses bounds what is remembered of a name whose addresses keep changing.
const maxAddresses = 64

// addresses ranks the IP addresses of one name: the one that was avoided longest ago comes first.
type addresses struct {
	single   bool // there is known to be no choice
	resolved []string
	avoided  map[string]time.Time
	// avoidFirst is set when the base's address is to be avoided and is not known. It is then taken
	// to be the dialer's first choice, which is a guess, since DNS servers rotate their answers.
	avoidFirst bool
	guessed    string
}

// avoid ranks addr as if it had failed at the given time. "" is the base's address.
func (a *addresses) avoid(addr string, at time.Time) {
	if addr == "" {
		a.avoidFirst = true
		return
	}
	if a.avoided == nil || len(a.avoided) >= maxAddresses {
		a.avoided = map[string]time.Time{}
	}
	a.avoided[addr] = at
	if addr == a.guessed {
		a.guessed = ""
	}
}

func (a *addresses) untried() bool {
	return slices.ContainsFunc(a.resolved, func(addr string) bool { return addr == a.guessed || a.avoided[addr].IsZero() })
}

// rank orders the addresses from a look-up, of which the dialer chose one to try first.
func (a *addresses) rank(resolved []net.IPAddr, chosen string) []string {
	a.resolved = make([]string, len(resolved))
	for i, ip := range resolved {
		a.resolved[i] = ip.String()
	}
	a.single = len(resolved) == 1
	if a.avoidFirst {
		a.avoidFirst = false
		a.avoid(chosen, time.Now())
		a.guessed = chosen
	}
	ranked := slices.Clone(a.resolved)
	slices.SortStableFunc(ranked, func(x, y string) int { return a.avoided[x].Compare(a.avoided[y]) })
	return ranked
}
