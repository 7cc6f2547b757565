// Package steadytest helps to test code that calls an HTTP API, in the way that net/http/httptest does.
//
//   - [Provider] is a fake API with a quota, faults, streams and a ledger of what it did. It speaks the
//     formats of OpenAI, Anthropic, Gemini and Stripe, or stands in front of a handler of your own.
//   - [InMemory] connects a client to a handler with no socket, so that under testing/synctest a test
//     of an hour's waiting takes milliseconds.
//   - [Inject] and [InjectFunc] add faults to calls on their way to any server.
//   - [TestLayer], [TestLimiterStore] and [TestDedupeStore] check a layer or a store of your own.
package steadytest
