package steadytest

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"time"
)

// object is a JSON object of an answer.
type object = map[string]any

func encode(body object) []byte {
	data, err := json.Marshal(body)
	if err != nil {
		panic(err) // an object holds only strings, numbers and more objects
	}
	return data
}

// answer is a whole response, which can be stored and sent again.
type answer struct {
	status int
	header http.Header
	body   []byte
}

func jsonAnswer(status int, body object) answer {
	return answer{status, http.Header{"Content-Type": {"application/json"}}, encode(body)}
}

func (x *exchange) write(a answer) {
	maps.Copy(x.w.Header(), a.header.Clone())
	if x.r.Method != http.MethodHead {
		x.w.Header().Set("Content-Length", strconv.Itoa(len(a.body)))
	}
	if x.fault == CutShort && len(a.body) == 0 {
		dropConnection() // there is no body to cut, and the headers alone would be a whole answer
	}
	x.w.WriteHeader(a.status)
	if x.fault == CutShort {
		_, _ = x.w.Write(a.body[:len(a.body)/2])
		x.flush()
		dropConnection()
	}
	_, _ = x.w.Write(a.body) // an error means that the client has gone
}

func (x *exchange) flush() { _ = http.NewResponseController(x.w).Flush() }

// fail answers with the vendor's error for fault.
func (x *exchange) fail(fault Fault) { x.write(jsonAnswer(x.vendor.failure(fault))) }

// spoiled applies a fault that comes after the work, and reports whether that was the answer.
func (x *exchange) spoiled() bool {
	switch x.fault {
	case LostReply:
		dropConnection()
	case ErrorAfterWork:
		x.fail(ServerError)
		return true
	}
	return false
}

// reply sends the result of work that is done.
func (x *exchange) reply(a answer) {
	if !x.spoiled() {
		x.write(a)
	}
}

// event is one server-sent event. Its name may be empty.
type event struct {
	name string
	data []byte
}

// typed is an event that gives its name both as the event's and as the type of its data.
func typed(name string, data object) event {
	data["type"] = name
	return event{name, encode(data)}
}

func (x *exchange) stream(events []event, pause time.Duration) {
	if x.spoiled() {
		return
	}
	x.w.Header().Set("Content-Type", "text/event-stream")
	for i, e := range events {
		if x.fault == CutShort && i == len(events)/2 {
			dropConnection()
		}
		if i > 0 {
			time.Sleep(pause)
		}
		if e.name != "" {
			fmt.Fprintf(x.w, "event: %s\n", e.name)
		}
		fmt.Fprintf(x.w, "data: %s\n\n", e.data)
		x.flush()
	}
}
