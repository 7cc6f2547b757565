// Package sdks holds the recipes of docs/recipes.md. Its tests run each one, with the vendor's SDK
// unmodified, against a server on a loopback socket.
package sdks
