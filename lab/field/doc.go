// Package field is the root of a module that nobody imports. It holds the tests that need heavy
// dependencies or real servers, and `make test-slow` runs them.
package field
