// Package idem keeps a write from taking effect twice. It has two layers:
//
//   - [New] gives each write an idempotency key, for a server that honours keys. The key makes the
//     write safe to retry.
//   - [NewDedupe] lets calls with the same key share one upstream call, for any server.
//
// Both find a call's key by the same rules. In order of precedence it is derived from the id given
// to [WithOperation]; derived from the request's content, if configured; or the request's own
// header. Failing those, [New] makes a random one.
package idem
