package idem

import "errors"

// The reasons for which a call is not sent. Each comes inside a [transport.Refusal].
var (
	// ErrOutcomeUnknown means that an earlier call with this key may have run, and left no answer
	// that this call may be given. Ask the server what happened before you try again under a new operation id.
	ErrOutcomeUnknown = errors.New("an earlier call with this key may have run")
	// ErrInProgress means that a call with this key is still running, and that this one cannot wait
	// for it any longer. It is safe to come back with the same key.
	ErrInProgress = errors.New("a call with this key is still running")
	// ErrKeyReused means that an earlier call had this key and another query or body.
	ErrKeyReused = errors.New("this key was used with a different payload")
	// ErrStoreDown means that the store failed or is full, so a duplicate cannot be ruled out.
	// It is safe to come back with the same key.
	ErrStoreDown = errors.New("the store is unavailable")
	// ErrBadRecord means that what is stored for this key is corrupt, or from a later release.
	ErrBadRecord = errors.New("the stored record cannot be read")
	// ErrBodyTooLarge means that a body has to be hashed, is longer than MaxBody, and has no GetBody.
	ErrBodyTooLarge = errors.New("the request body is longer than MaxBody and has no GetBody")
)
