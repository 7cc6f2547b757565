package reroute

import (
	"net"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestRoutesAreBoundedAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := New(new(http.Transport))
		for i := range 2 * maxOrigins {
			rt.add(origin{host: strconv.Itoa(i)}, "provider.test")
		}
		if n := len(rt.all()); n != maxOrigins {
			t.Errorf("%d routes, want %d", n, maxOrigins)
		}
		time.Sleep(routeLife + time.Second)
		if rt.find(origin{host: "0"}) != nil || rt.routes.Load() != nil {
			t.Error("a route outlived its use")
		}
	})
}

func TestAPoolThatStillAnswersStaysCurrent(t *testing.T) {
	r := newRoute(new(http.Transport), "provider.test")
	r.report(r.base, "", timedOut)
	spare := r.pick(retry)
	r.report(r.base, "", answered)
	r.report(spare, "", answered)
	if spare == r.base || r.pick(first) != r.base {
		t.Error("want the retry on the spare pool, and first attempts on the base")
	}
}

func TestACloneOfAZeroTransportSpeaksHTTP2(t *testing.T) {
	// Clone alone gives a transport that offers HTTP/2 in its handshake and cannot speak it.
	if c := newRoute(new(http.Transport), "provider.test").clone(); c.Clone() != nil && c.TLSNextProto["h2"] == nil {
		t.Error("HTTP/2 is off")
	}
}

func TestAWrongGuessAtTheBasesAddressIsCorrected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const bad, good = "127.0.0.1", "127.0.0.2"
		rotated := []net.IPAddr{{IP: net.ParseIP(good)}, {IP: net.ParseIP(bad)}}
		r := newRoute(new(http.Transport), "provider.test")
		r.report(r.base, "", failed)
		second := r.pick(retry)
		dialled := r.addresses.rank(rotated, good)[0]
		time.Sleep(time.Millisecond)
		r.report(second, dialled, failed)
		if third := r.pick(retry); dialled != bad || third == second || r.addresses.rank(rotated, good)[0] != good {
			t.Error("the third attempt does not reach the good address")
		}
	})
}
