package idem

import "sync"

// flight gathers a process's identical calls, so that only the one that leads it talks to the store.
type flight struct {
	payload   digest
	followers int // guarded by the lock of flights
	landed    chan struct{}

	// What the leader last learnt, for reading once the flight has landed.
	record *record
	err    error
}

type flights struct {
	mu        sync.Mutex
	byPayload map[digest]*flight
	followers int
}

// join returns the flight for payload, and whether the caller is to lead it. A leader must land its
// flight, and a follower must leave it. If the flight has no room, join returns nil.
func (fs *flights) join(payload digest, room int) (f *flight, leads bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	switch f = fs.byPayload[payload]; {
	case f == nil:
		f = &flight{payload: payload, landed: make(chan struct{})}
		fs.byPayload[payload] = f
		return f, true
	case f.followers >= room:
		return nil, false
	}
	f.followers++
	fs.followers++
	return f, false
}

func (fs *flights) leave(f *flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.followers--
	fs.followers--
}

// land ends f, which may be nil, and hands its followers what the leader learnt.
func (fs *flights) land(f *flight, r *record, err error) {
	if f == nil {
		return
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	delete(fs.byPayload, f.payload)
	f.record, f.err = r, err
	close(f.landed)
}

func (fs *flights) count() (flights, followers int) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return len(fs.byPayload), fs.followers
}
