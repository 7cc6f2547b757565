package idem

import "sync"

// flight queues a process's identical calls, as in singleflight, so that only its leader talks to the store.
// The lead passes from call to call in order of arrival. So the end of a call wakes one waiter, and the
// work is linear even if each in turn is declined.
type flight struct {
	payload digest
	lead    chan struct{} // holds a token while no call leads

	// These are guarded by the lock of flights.
	calls   int
	report  report // the latest
	reports int
}

// report is what a leader found in the store, for the calls that were waiting meanwhile.
type report struct {
	keyView
	err error // a failure of the store
}

type flights struct {
	mu        sync.Mutex
	byPayload map[digest]*flight
	calls     int
}

// join returns the flight for payload, and how many reports it has had. The caller leads it at once if
// it is new, and otherwise on taking its token. If the flight has no room, join returns nil.
func (fs *flights) join(payload digest, room int) (f *flight, reports int, isNew bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	switch f = fs.byPayload[payload]; {
	case f == nil:
		f, isNew = &flight{payload: payload, lead: make(chan struct{}, 1)}, true
		fs.byPayload[payload] = f
	case f.calls > room:
		return nil, 0, false
	}
	f.calls++
	fs.calls++
	return f, f.reports, isNew
}

// reportSince returns the latest report, unless the caller joined after it. A report of a running call
// is never too old, since the store may have lost that call's record since.
func (fs *flights) reportSince(f *flight, reports int) report {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f.reports == reports && f.report.awaited == nil {
		return report{}
	}
	return f.report
}

// leave takes a call out of f.
func (fs *flights) leave(f *flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.calls--
	if f.calls--; f.calls == 0 {
		delete(fs.byPayload, f.payload)
	}
}

// passLead takes the leader out of f, and passes the lead to the next call.
func (fs *flights) passLead(f *flight) {
	fs.leave(f)
	f.lead <- struct{}{}
}

// finish is passLead for a leader that has consulted the store, and has a report to leave. f may be nil.
func (fs *flights) finish(f *flight, r report) {
	if f == nil {
		return
	}
	fs.mu.Lock()
	f.report = r
	f.reports++
	fs.mu.Unlock()
	fs.passLead(f)
}

func (fs *flights) count() (flights, followers int) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return len(fs.byPayload), fs.calls - len(fs.byPayload)
}
