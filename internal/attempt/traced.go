package attempt

import (
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/conntrace"
)

// tracedWrite is a write and what net/http has reported of its progress, in one allocation.
type tracedWrite struct {
	conntrace.Trace
	req     http.Request
	writing atomic.Int32
}

// The states of tracedWrite.writing.
const (
	unfinished int32 = iota
	writtenWhole
	writeFailed
)

func traceWrite(req *http.Request) *tracedWrite {
	w := new(tracedWrite)
	if req.Body == nil || req.Body == http.NoBody {
		w.writing.Store(writtenWhole)
		w.Start(req.Context(), nil)
	} else {
		w.Start(req.Context(), w.wrote)
	}
	w.req = *req.WithContext(&w.Trace)
	return w
}

func (w *tracedWrite) wrote(info httptrace.WroteRequestInfo) {
	if info.Err == nil {
		w.writing.Store(writtenWhole)
	} else {
		w.writing.CompareAndSwap(unfinished, writeFailed)
	}
}

// wasResent reports whether net/http sent the request again by itself. An answer speaks only for the last copy.
func (w *tracedWrite) wasResent() bool { return w != nil && w.Connections() > 1 }

// wasCutShort reports whether the server answered before the request had been sent whole. net/http reports
// a write only after it, so a fast answer can come before that report. A write that is still unfinished
// after a pause is waiting for its body or for the server.
func (w *tracedWrite) wasCutShort() bool {
	const pause, step = 200 * time.Millisecond, 5 * time.Millisecond
	if w == nil || w.Connections() != 1 {
		return false // a transport that calls no hook has proved nothing
	}
	for waited := time.Duration(0); waited < pause && w.writing.Load() == unfinished; waited += step {
		time.Sleep(step)
	}
	return w.writing.Load() != writtenWhole
}

// mayHaveRun revises what is believed of an attempt that ended in err.
func (w *tracedWrite) mayHaveRun(believed bool, err error) bool {
	connections := w.Connections()
	if connections == 0 {
		return believed && !w.NeverConnected()
	}
	// net/http resends some requests by itself, and the error tells of the last connection only.
	return connections > 1 || w.SoughtAgain() || believed && !unprocessed(err)
}
