package idem

import (
	"context"
	"time"
)

// Store holds the records of duplicate suppression: byte strings that expire. [NewMemoryStore] serves
// one process, and package redisstore a fleet. This interface will never gain a method.
//
// A key is 64 lower-case hex digits. A value is opaque and never empty, and neither side changes a
// slice that it has passed or returned. A store must:
//
//   - be safe for concurrent use, and make each call atomic;
//   - count time on one clock for all its users, to the millisecond or better;
//   - keep a value until it expires, since a value that is lost lets a duplicate through;
//   - return when ctx ends, and otherwise within a short time limit of its own.
type Store interface {
	// Load returns the value of key and the time until it expires. If there is none, it returns an
	// empty value and a nil error.
	Load(ctx context.Context, key string) (value []byte, left time.Duration, err error)

	// Swap makes key hold next for ttl from now, provided that it holds either old or next, and
	// reports whether it did. Accepting next makes a repeated Swap harmless. An empty old or next
	// stands for no value, so Swap also creates and deletes. After an error it may have taken effect.
	Swap(ctx context.Context, key string, old, next []byte, ttl time.Duration) (swapped bool, err error)
}
