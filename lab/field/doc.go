// Package field is the root of a module that nobody imports. It holds the tests that need heavy
// dependencies or real servers, and `make test-field` runs them.
package field
